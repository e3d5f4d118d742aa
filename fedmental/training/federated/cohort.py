"""Global weights and a cohort of users -> the sum of their updates. Every runtime calls this.

Clients' clipping and noise follow the FedMental paper, section 3.5.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from fedmental.errors import OUT_OF_MEMORY, is_out_of_memory
from fedmental.features.examples import Examples
from fedmental.training.federated.local import LocalTrainer, Round
from fedmental.training.federated.rule_client import ClientStates, PlainTraining, rule_updates
from fedmental.training.federated.running_sum import RunningSum, Updates
from fedmental.training.trainers import PROGRESS_DELAY
from strategies import FedAvg, Instructions, Randomness, Rule, UpdateSum
from strategies.fedavg import stepped_weights
from strategies.randomness import Purpose, derived_seed
from strategies.weights import NDArrays

log = logging.getLogger(__name__)

_NOT_FINITE = "a user's update is not finite. Lower the model's learning rate."


def sum_updates(
    arrays: NDArrays,
    instructions: Instructions,
    *,
    examples: Examples,
    trainer: LocalTrainer,
    seed: int,
    noise: Randomness,
    states: ClientStates | None = None,
) -> UpdateSum:
    """Train the round's users and sum their updates, each clipped if the round is private.

    `arrays` are the global weights, then any that the strategy broadcasts to its client rule.
    """
    weights = arrays[: len(arrays) - instructions.extras]
    size = instructions.size or sum(array.size for array in weights)

    def seed_of(user: int) -> int:
        key = examples.seed_key(user)
        return derived_seed(seed, Purpose.TRAINING, instructions.round_number, key)

    asked, private = instructions, instructions.clip_norm is not None
    sizes = examples.sizes if private else ()
    silent = [user for user in instructions.users if private and not sizes[user]]
    if silent:
        speaking = tuple(user for user in instructions.users if examples.sizes[user])
        instructions = replace(instructions, users=speaking)
    round_ = Round([torch.tensor(array) for array in weights], instructions, seed_of)
    rule = instructions.client_rule
    if states and not rule and trainer.staying:
        rule = Rule.of(PlainTraining)
    blocks: Iterator[Updates | Exception]
    if rule:
        broadcast = arrays[len(weights) :]
        blocks = rule_updates(rule, size, weights, broadcast, examples, trainer, round_, states)
    else:
        blocks = trainer.updates(round_, examples, instructions.users)

    total = RunningSum(size)
    total_weight = len(silent)  # Those with no data count like anyone else, and add their noise.
    causes: list[str] = []
    waiting = iter(instructions.users)
    for updates in _with_progress(blocks, len(instructions.users)):
        if isinstance(updates, Exception):
            causes.append(_cause(updates, private, first=not causes))
            next(waiting)
            continue
        block = list(islice(waiting, len(updates)))
        if instructions.clip_norm is not None:
            total.add_clipped(updates, instructions.clip_norm)
            total_weight += len(block)
            continue
        shares = np.ones(len(block))
        if instructions.weigh_by_examples:
            shares *= [examples.sizes[user] for user in block]
        finite = total.add_weighted(updates, shares)
        total_weight += int(shares[finite].sum())
        causes += [_NOT_FINITE] * int((~finite).sum())
    summed = asked.noised(total.vector(), noise)
    logged = {} if private else dict(round_.logged)
    return UpdateSum(summed, total_weight, len(causes), causes[0] if causes else "", logged)


def run_rounds(
    strategy: FedAvg,
    numbers: Iterable[int],
    sum_of: Callable[[int], UpdateSum],
    noised: bool = True,
) -> Iterator[UpdateSum]:
    """Run these rounds in this process, without Flower, and yield each one's sum before noise.

    `sum_of(number)` gives the clients' sum. The strategy then releases its mean, and steps.
    """
    for number in numbers:
        summed = sum_of(number)
        mean = strategy.release(summed, number) if noised else summed.total / summed.weight
        strategy.weights = stepped_weights(strategy, mean)
        strategy.rounds_done = number
        yield summed


def _with_progress(blocks: Iterator[Any], users: int) -> Iterator[Any]:
    """Pass the blocks on, and show the time left once a node's round has taken a while."""
    started, done = time.monotonic(), 0
    for block in blocks:
        yield block
        done += 1 if isinstance(block, Exception) else len(block)
        if time.monotonic() - started > PROGRESS_DELAY:
            break
    else:
        return
    with tqdm(desc="This round", total=users, initial=done, unit="client", leave=False) as bar:
        for block in blocks:
            yield block
            bar.update(1 if isinstance(block, Exception) else len(block))


def _cause(error: Exception, private: bool, first: bool) -> str:
    """Describe a user's failure for the server, without its message if the run is private."""
    if is_out_of_memory(error):
        return OUT_OF_MEMORY
    cause = f"{type(error).__name__}: {error}"
    if not private:
        return cause
    # The message may hold a label, so it stays on this node.
    if first:
        log.error("A user's training failed on this node. %s", cause)
    return f"{type(error).__name__} (the node's log has the message)"
