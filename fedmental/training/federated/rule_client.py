"""Run a client rule on one client at a time, and keep each client's state on disk.

A file is named for the round that wrote it. The one before stays, in case that round is lost.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from flwr.common import NDArrays
from numpy.typing import NDArray
from safetensors.numpy import load, save
from torch.utils._pytree import tree_map_only

from fedmental.errors import InputError
from fedmental.features.examples import Examples
from fedmental.system.cache import replacing
from fedmental.training.federated.factored_updates import Products
from fedmental.training.federated.local import LocalTrainer, Round
from fedmental.training.federated.running_sum import Updates
from strategies.client_rules import Rule, Training
from strategies.logistic_rules import OWN_RULES, Samples
from strategies.randomness import Vector

CLIENT_STATES = "checkpoints/clients"
"""Where, in a run folder, simulated clients keep theirs."""

State = dict[str, NDArray[Any]]


class ClientStates:
    """The arrays that each client's rule keeps between rounds, in checksummed files."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def load(self, client: int, round_number: int) -> State:
        """Return the state that the client left before this round."""
        earlier = [number for number in self._rounds(client) if number < round_number]
        if not earlier:
            return {}
        path = self._folder / str(client) / str(max(earlier))
        return load(_checked(path))

    def check(self) -> None:
        """Raise InputError if any file is damaged.

        Call it before a run resumes. In a round, a damaged file would be one client's failure.
        """
        for path in self._folder.glob("*/[0-9]*"):
            _checked(path)

    def save(self, client: int, round_number: int, state: State) -> None:
        """Store the client's state after this round, and keep one earlier state."""
        earlier = [number for number in self._rounds(client) if number < round_number]
        if not (state or earlier):
            return
        own = self._folder / str(client)
        own.mkdir(mode=0o700, parents=True, exist_ok=True)
        data = save({name: np.array(array, order="C") for name, array in state.items()})
        with replacing(own / str(round_number)) as file:
            file.write(hashlib.sha256(data).digest() + data)
        for number in sorted(earlier)[:-1]:
            (own / str(number)).unlink()

    def forget_after(self, round_number: int) -> None:
        """Delete later rounds' states: those may run again with other clients."""
        for path in self._folder.glob("*/[0-9]*"):
            if int(path.name) > round_number:
                path.unlink()

    def _rounds(self, client: int) -> list[int]:
        return [int(path.name) for path in (self._folder / str(client)).glob("[0-9]*")]


def _checked(path: Path) -> bytes:
    stored = path.read_bytes()
    digest, data = stored[:32], stored[32:]
    if hashlib.sha256(data).digest() != digest:
        raise InputError(f"{path}: damaged. Restore it, or change --out.")
    return data


_NUMBERS_IN_A_BLOCK = 2**18


@dataclass
class _Client:
    round_number: int
    weights: NDArrays
    broadcast: NDArrays
    state: State
    _batches: list[Any]
    _train: Callable[[list[Any], Vector], Training]

    def train(self, correction: Vector | None = None) -> Training:
        size = sum(array.size for array in self.weights)
        return self._train(self._batches, np.zeros(size) if correction is None else correction)

    def batches(self) -> list[tuple[Any, Any]]:
        return tree_map_only(torch.Tensor, torch.Tensor.numpy, self._batches)


def rule_updates(
    rule: Rule,
    size: int,
    weights: NDArrays,
    broadcast: NDArrays,
    examples: Examples,
    trainer: LocalTrainer,
    round_: Round,
    states: ClientStates | None,
) -> Iterator[Updates | Exception]:
    """Yield each user's update under a client rule, or the error that it raised."""
    # Only our own rules are trusted to keep a block's users apart.
    if rule.class_path in OWN_RULES and examples.batch_size is None:
        yield from _products(rule, size, weights, broadcast, examples, round_.asked.users)
        return
    number = round_.asked.round_number
    weights = list(map(_read_only, weights))
    broadcast = list(map(_read_only, broadcast))
    for user in round_.asked.users:
        seed = round_.seed_of(user)

        def train(batches: list[Any], correction: Vector, seed: int = seed) -> Training:
            return trainer.corrected(round_, batches, seed, correction)

        try:
            state = states.load(user, number) if states else {}
            batches = examples.local_batches(user, seed)
            client = _Client(number, list(weights), list(broadcast), state, batches, train)
            update = np.array(rule.build().update(client), dtype=np.float64).reshape(1, -1)
            if update.size != size:
                raise ValueError(
                    f"{rule.class_path} sent {update.size} numbers, and the strategy's "
                    f"`update_size` is {size}"
                )
            if states:
                states.save(user, number, client.state)
        except Exception as error:  # The rule may be anyone's code.
            yield error
        else:
            yield torch.from_numpy(update)


def _products(
    rule: Rule,
    size: int,
    weights: NDArrays,
    broadcast: NDArrays,
    examples: Examples,
    users: Sequence[int],
) -> Iterator[Products]:
    """Yield blocks of factored updates, for a rule that is a `SumOfProducts`."""
    built: Any = rule.build()
    if built.size(*weights[1].shape) != size:
        raise ValueError(f"{rule.class_path} does not send {size} numbers")
    block_size = max(_NUMBERS_IN_A_BLOCK // weights[0].size, 1)
    for first in range(0, len(users), block_size):
        block = users[first : first + block_size]
        inputs, labels, owners = examples.samples_of(block)
        arrays = tree_map_only(torch.Tensor, torch.Tensor.numpy, inputs)
        samples = Samples(arrays, labels.numpy(), np.array(owners, dtype=np.int64))
        left, right = built.factors(weights, broadcast, samples)
        yield Products(
            left.astype(np.float64), right.astype(np.float64), samples.owners, len(block)
        )


def _read_only(array: Any) -> Any:
    """Return a read-only view, since every client gets the same array."""
    view = array.view()
    view.flags.writeable = False
    return view
