"""Which of a model's arguments the data supplies, under the model's own names."""

import inspect
from collections.abc import Mapping
from typing import Any

from fedmental.config.settings import Config
from fedmental.errors import InputError

SUPPLIED = (
    "num_classes",
    "num_features",
    "feature_groups",
    "feature_blocks",
    "encoder",
    "cardinalities",
    "num_numbers",
    "checkpoint",
    "num_clients",
    "label_holder",
)

_OTHER_NAMES = {
    "num_features": "in_features n_features input_dim in_dim input_size n_inputs num_inputs d_in",
    "num_classes": "out_features n_classes output_dim out_dim output_size n_outputs num_outputs "
    "d_out num_labels n_labels",
}
ALIASES = {alias: name for name, aliases in _OTHER_NAMES.items() for alias in aliases.split()}
"""Usual names, which are supplied only where an argument has no default."""


def supplied_to(model: type, config: Config, offered: Mapping[str, Any]) -> dict[str, Any]:
    """An argument that the config sets is the model's own, whatever it is called."""
    named = inspect.signature(model).parameters
    given = config.model.init_args
    supplied = {}
    for name, parameter in named.items():
        source = name
        if parameter.default is parameter.empty and name in ALIASES:
            source = ALIASES[name]
        if source not in offered:
            continue
        if given.get(name) is None:
            supplied[name] = offered[source]
        elif model.__module__.startswith("lightning_modules.") and given[name] != offered[source]:
            raise InputError(
                f"--model.{name} is {given[name]}, but the data and the other options make it "
                f"{offered[source]}. Leave it out."
            )
    for name, source in config.supply.items():
        if source not in offered:
            raise InputError(
                f"--supply: the data gives no {source}. Choose from: {', '.join(offered)}."
            )
        supplied[name] = offered[source]
    return supplied


def unset_arguments(built: type, arguments: Mapping[str, Any]) -> list[str]:
    """Those with no default that `arguments` lacks."""
    return [
        name
        for name, one in inspect.signature(built).parameters.items()
        if one.default is one.empty
        and one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
        and name not in arguments
    ]
