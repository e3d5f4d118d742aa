"""Weights and buffers that stay with a client, as in FedBN (Li et al. 2021) and Ditto.

They are kept in the client's state, under `OWN` and their names in the model.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

import torch

from fedmental.config.settings import Config, as_list
from fedmental.data.corpus import first_few
from fedmental.errors import InputError
from fedmental.privacy.mechanism import mechanism_of

OWN = "own/"
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")

Own = dict[str, torch.Tensor]


def staying_names(model: torch.nn.Module, config: Config) -> list[str]:
    """Name what `--federation.local_weights` matches, and a site's running statistics.

    A buffer has no gradient, so it cannot travel as part of an update.
    """
    if not mechanism_of(config).sites_train_batches:
        return []
    state = model.state_dict(keep_vars=True)
    names = [
        name
        for name, one in state.items()
        if not isinstance(one, torch.nn.Parameter) or one.requires_grad
    ]
    staying = {name for name in names if name.endswith(_STATISTICS)}
    for pattern in as_list(config.federation.local_weights):
        found = {one for one in names if fnmatchcase(f"{one}.", f"{pattern}.*")}
        if not found:
            raise InputError(
                f"--federation.local_weights: no trained weight is called {pattern}. The model "
                f"has: {first_few(names)}."
            )
        staying |= found
    return [name for name in names if name in staying]


def own_in(state: Mapping[str, Any]) -> Own:
    """Return the weights and buffers in a client's state, by their names in the model."""
    return {k.removeprefix(OWN): torch.tensor(v) for k, v in state.items() if k.startswith(OWN)}


@contextmanager
def with_own_weights(model: torch.nn.Module, own: Own) -> Iterator[None]:
    """Put a client's own weights in the model, for the length of a block."""
    before = {name: one.clone() for name, one in model.state_dict().items() if name in own}
    model.load_state_dict(own, strict=False)
    try:
        yield
    finally:
        model.load_state_dict(before, strict=False)
