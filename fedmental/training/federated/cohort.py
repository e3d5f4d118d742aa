"""Global weights and a cohort of users -> the sum of their updates. Every runtime calls this.

Clients' clipping and noise follow the FedMental paper, section 3.5.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from flwr.common import NDArrays
from tqdm import tqdm

from fedmental.errors import OUT_OF_MEMORY, is_out_of_memory
from fedmental.features.examples import Examples
from fedmental.training.federated.factored_updates import FactoredUpdates
from fedmental.training.federated.local import LocalTrainer, Round, Rows
from fedmental.training.federated.rule_client import ClientStates, rule_updates
from fedmental.training.trainers import PROGRESS_DELAY
from strategies import FedAvg, Instructions, Randomness, UpdateSum
from strategies.clipping import clip, clip_scales
from strategies.fedavg import stepped_weights
from strategies.randomness import Purpose, Vector, derived_seed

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

    private = instructions.clip_norm is not None
    sizes = examples.sizes if private else ()
    silent = [user for user in instructions.users if private and not sizes[user]]
    if silent:
        speaking = tuple(user for user in instructions.users if examples.sizes[user])
        instructions = replace(instructions, users=speaking)
    round_ = Round([torch.tensor(array) for array in weights], instructions, seed_of)
    rule = instructions.client_rule
    blocks: Iterator[Rows | FactoredUpdates | Exception]
    if rule:
        broadcast = arrays[len(weights) :]
        blocks = rule_updates(rule, size, weights, broadcast, examples, trainer, round_, states)
    else:
        blocks = trainer.updates(round_, examples, instructions.users)

    # Those with no data count like anyone else, and under local trust they add their noise.
    total = _users_noise(silent if instructions.noise_std else [], size, instructions, noise)
    total_weight = len(silent)
    causes: list[str] = []
    waiting = iter(instructions.users)
    for updates in _with_progress(blocks, len(instructions.users)):
        if isinstance(updates, Exception):
            causes.append(_cause(updates, private, first=not causes))
            next(waiting)
            continue
        block = list(islice(waiting, len(updates)))
        if private:
            add_privately(total, updates, block, instructions, noise)
            total_weight += len(block)
            continue
        by_examples = instructions.weigh_by_examples
        shares = np.array([examples.sizes[user] if by_examples else 1 for user in block])
        summed, finite = _weighted_sum(updates, shares)
        total += summed
        total_weight += int(shares[finite].sum())
        causes += [_NOT_FINITE] * int((~finite).sum())
    logged = {} if private else dict(round_.logged)
    return UpdateSum(total, total_weight, len(causes), causes[0] if causes else "", logged)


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


def _weighted_sum(updates: Rows | FactoredUpdates, shares: Rows) -> tuple[Rows, Rows]:
    """Return the weighted sum of the finite updates, and a mask of which those are."""
    if not isinstance(updates, np.ndarray):
        finite = np.isfinite(updates.lengths())
        return updates.total((shares * finite).astype(np.float64)), finite
    finite = torch.from_numpy(updates).sum(dim=1).isfinite().numpy()
    if not finite.all():
        updates = updates[finite]
        shares = shares[finite]
    summed = updates[0] if shares.tolist() == [1] else shares.astype(updates.dtype) @ updates
    return summed, finite


def add_privately(
    total: Vector,
    updates: Rows | FactoredUpdates,
    users: Sequence[int],
    asked: Instructions,
    noise: Randomness,
) -> None:
    """Add these users' clipped updates to `total`, and their noise under local trust.

    A non-finite update becomes zero and is not reported, since that would leak.
    """
    assert asked.clip_norm is not None
    if isinstance(updates, np.ndarray):
        total += clip(updates, asked.clip_norm).sum(axis=0)
    else:
        total += updates.total(clip_scales(updates.lengths(), asked.clip_norm))
    if asked.noise_std:
        total += _users_noise(users, len(total), asked, noise)


def _users_noise(users: Sequence[int], size: int, asked: Instructions, noise: Randomness) -> Vector:
    """Return the sum of the noise that these users add under local trust."""
    total = np.zeros(size)
    for user in users:
        draws = noise.gaussian(size, Purpose.USER_NOISE, asked.round_number, user)
        total += asked.noise_std * draws
    return total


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
