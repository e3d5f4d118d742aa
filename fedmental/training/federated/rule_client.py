"""Run a client rule on one client at a time, and keep each client's state on disk.

A file is named for the round that wrote it. The one before stays, in case that round is lost.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.fabric.utilities.apply_func import apply_to_collection
from numpy.typing import NDArray
from safetensors.numpy import load, save

from fedmental.errors import InputError
from fedmental.features.examples import Examples
from fedmental.system.cache import replacing
from fedmental.training.federated.factored_updates import Products
from fedmental.training.federated.local import LocalTrainer, Round
from fedmental.training.federated.own_weights import OWN, own_in
from fedmental.training.federated.running_sum import Updates
from strategies.client_rules import Client, Rule, Training
from strategies.logistic_rules import OWN_RULES, Samples
from strategies.randomness import Vector
from strategies.weights import NDArrays, flatten, unflatten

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

    def clients(self) -> list[int]:
        """List the clients who have any state."""
        return sorted(int(path.name) for path in self._folder.glob("[0-9]*"))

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
    weights: NDArrays
    broadcast: NDArrays
    state: State
    _batches: list[Any]
    _trainer: LocalTrainer
    _round: Round
    _seed: int

    def __post_init__(self) -> None:
        self.round_number = self._round.asked.round_number
        # Apart from `state`, which a rule may clear or replace.
        self.own = {key: self.state.pop(key) for key in list(self.state) if key.startswith(OWN)}
        self._staying = {k: v for k, v in own_in(self.own).items() if k in self._trainer.staying}
        self._assigned: Vector | None = None

    @property
    def own_weights(self) -> Vector:
        if self._assigned is not None:
            return self._assigned
        named = zip(self._trainer.names, self.weights, strict=True)
        return flatten([self.own.get(OWN + name, shared) for name, shared in named])

    @own_weights.setter
    def own_weights(self, weights: Vector) -> None:
        self._assigned = np.array(weights, dtype=np.float64)

    def state_to_keep(self) -> State:
        assigned = {} if self._assigned is None else self._named(self._assigned)
        travelling = {OWN + k: v for k, v in assigned.items() if k not in self._trainer.staying}
        return self.state | self.own | travelling

    def train(
        self, correction: Vector | None = None, start: Vector | None = None, mu: float | None = None
    ) -> Training:
        shared, trainer = flatten(self.weights), self._trainer
        named = {} if start is None else self._named(start)
        own = {k: torch.tensor(v) for k, v in named.items() if k not in trainer.staying}
        correction = np.zeros_like(shared) if correction is None else correction
        training = trainer.corrected(
            self._round, self._batches, self._seed, correction, own | self._staying, mu
        )
        self.own |= {OWN + name: value for name, value in trainer.staying_values().items()}
        if not own:
            return training
        begun = [named[k] if k in own else v for k, v in zip(named, self.weights, strict=True)]
        return replace(training, update=training.update - (flatten(begun) - shared))

    def batches(self) -> list[tuple[Any, Any]]:
        return apply_to_collection(self._batches, torch.Tensor, torch.Tensor.numpy)

    def _named(self, vector: Vector) -> State:
        return dict(zip(self._trainer.names, unflatten(vector, self.weights), strict=True))


class PlainTraining:
    """The rule of a client that only has weights of its own to keep."""

    def update(self, client: Client) -> Vector:
        """Train as usual."""
        return client.train().update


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
        try:
            state = states.load(user, number) if states else {}
            batches = examples.local_batches(user, seed)
            client = _Client(list(weights), list(broadcast), state, batches, trainer, round_, seed)
            update = np.array(rule.build().update(client), dtype=np.float64).reshape(1, -1)
            if update.size != size:
                raise ValueError(
                    f"{rule.class_path} sent {update.size} numbers, and the strategy's "
                    f"`update_size` is {size}"
                )
            if states:
                states.save(user, number, client.state_to_keep())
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
        arrays = apply_to_collection(inputs, torch.Tensor, torch.Tensor.numpy)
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
