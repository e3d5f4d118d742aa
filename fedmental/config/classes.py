"""The options that name classes, and which of a model's arguments the data supplies."""

import inspect
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser

from fedmental.config.files import given_options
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

PLUGIN_LISTS = ("callbacks", "logger")
_SUPPLIED_TO_STRATEGIES = {
    "feature_groups",
    "feature_blocks",
    "answer_groups",
    "class_groups",
    "shown_groups",
    "initial_parameters",
}


def add_class_options(parser: ArgumentParser, skipped: set[str], stock: bool) -> None:
    """Add `--model`, `--strategy`, `--trainer.callbacks` and `--trainer.logger` to a parser.

    `stock` admits any Flower strategy, at the price of making `FedAvg` an ambiguous name.
    """
    from flwr.server.strategy import Strategy as LegacyStrategy
    from flwr.serverapp.strategy import Strategy
    from lightning import Callback, LightningModule
    from lightning.pytorch.loggers import Logger

    import lightning_modules  # noqa: F401 - lets `--model LinearClassifier` find its class
    from strategies import FedAvg

    parser.add_subclass_arguments(
        LightningModule,
        "model",
        skip=skipped,
        fail_untyped=False,
        default={"class_path": "lightning_modules.LinearClassifier"},
    )
    parser.add_subclass_arguments(
        (LegacyStrategy, Strategy) if stock else FedAvg,
        "strategy",
        skip=_SUPPLIED_TO_STRATEGIES,
        fail_untyped=False,
        default={"class_path": "strategies.FedAvg"},
    )
    _add_plugins(parser, "--trainer.callbacks", list[Callback] | Callback | None)
    _add_plugins(parser, "--trainer.logger", list[Logger] | Logger | bool | None)


def _add_plugins(parser: ArgumentParser, option: str, kind: Any) -> None:
    action: Any = parser.add_argument(option, type=kind)
    action.sub_add_kwargs = {"fail_untyped": False}


def instantiate(components: Sequence[Any], base: type, option: str) -> list[Any]:
    """Build subclasses of `base` from `class_path` and `init_args`, as LightningCLI does.

    An argument may itself be a `class_path`.
    """
    if not components:
        return []
    parser = ArgumentParser(exit_on_error=False)
    _add_plugins(parser, "--all", list[base])  # type: ignore[valid-type]
    try:
        return parser.instantiate(parser.parse_object({"all": list(components)})).all
    except Exception as error:  # The class may be anyone's code.
        cause = " ".join(str(error).split())
        raise InputError(f"--{option}: {cause}. Check its init_args.") from error


def explain_refusal(error: ArgumentError) -> str | None:
    """Return a clearer message if a class was refused for being built on `pytorch_lightning`.

    The parser would say only that it is not a subclass.
    """
    for path in re.findall(r"[Ii]mport path (?:'|\")?([\w.]+\w)", str(error)):
        try:
            ancestors = resolve_name(path).__mro__
        except (ImportError, AttributeError, ValueError):
            continue
        if any(one.__module__.startswith("pytorch_lightning") for one in ancestors):
            return (
                f"{path}: is built on `pytorch_lightning`, which cannot be mixed with `lightning`. "
                "Import from `lightning` instead: `import lightning.pytorch as pl`."
            )
    return None


def left_to_the_data(files: Sequence[Path], arguments: Sequence[str]) -> set[str]:
    """Return the model arguments that the data may supply, which the parser must not ask for."""
    given = given_options(files, arguments)

    def names_under(option: str) -> set[str]:
        # A name that ends in `+` appends to a list.
        paths = (name.removesuffix("+").split(".") for name in given)
        return {part for section, *parts in paths if section == option for part in parts}

    return {*SUPPLIED, *ALIASES, *names_under("supply")} - names_under("model")


def supplied_to(model: type, config: Config, offered: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of `model` that the data supplies, out of those `offered`.

    An argument that the config sets keeps that value, whatever it is called. For a shipped model, a
    value that contradicts the data raises InputError.
    """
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
    """List the class's required arguments that `arguments` lacks."""
    return [
        name
        for name, one in inspect.signature(built).parameters.items()
        if one.default is one.empty
        and one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
        and name not in arguments
    ]
