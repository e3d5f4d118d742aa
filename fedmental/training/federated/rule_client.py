"""Run a client rule: it gets one client at a time, and returns what that client sends."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from flwr.common import NDArrays
from torch.utils._pytree import tree_map_only

from fedmental.features.examples import Clients, Examples
from fedmental.features.survey_inputs import People
from fedmental.training.federated.client_states import ClientStates, State
from fedmental.training.federated.compact import Compact, Products
from fedmental.training.federated.local import LocalTrainer, Round, Rows
from strategies.client_rules import Rule, Training
from strategies.logistic_rules import OWN_RULES, Samples
from strategies.randomness import Vector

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
    examples: Clients,
    trainer: LocalTrainer,
    round_: Round,
    states: ClientStates | None,
) -> Iterator[Rows | Compact | Exception]:
    """Each user's update in turn, or what their rule raised."""
    # Only our own rules are trusted to keep a block's users apart.
    if rule.class_path in OWN_RULES and isinstance(examples, Examples | People):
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
            yield update


def _products(
    rule: Rule,
    size: int,
    weights: NDArrays,
    broadcast: NDArrays,
    examples: Examples | People,
    users: Sequence[int],
) -> Iterator[Products]:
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
    """Every client gets these, so none may write in them."""
    view = array.view()
    view.flags.writeable = False
    return view
