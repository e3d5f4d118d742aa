"""Global weights and a cohort of users -> the sum of their updates. Every runtime calls this."""

import logging
from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from flwr.common import NDArrays

from fedmental.features.examples import Clients
from fedmental.training.federated.client_states import ClientStates
from fedmental.training.federated.directions import AlongDirections
from fedmental.training.federated.local import LocalTrainer, Round, Rows
from fedmental.training.federated.rule_client import rule_updates
from strategies import Instructions, Randomness, UpdateSum
from strategies.clipping import clip
from strategies.randomness import Purpose, Vector, derived_seed

log = logging.getLogger(__name__)

_NOT_FINITE = "a user's update is not finite. Lower the model's learning rate."


def sum_updates(
    arrays: NDArrays,
    instructions: Instructions,
    *,
    examples: Clients,
    trainer: LocalTrainer,
    seed: int,
    noise: Randomness,
    states: ClientStates | None = None,
) -> UpdateSum:
    """`arrays` are the global weights, then any that the strategy broadcasts to its client rule."""
    weights = arrays[: len(arrays) - instructions.extras]
    size = instructions.size or sum(array.size for array in weights)

    def seed_of(user: int) -> int:
        key = examples.seed_key(user)
        return derived_seed(seed, Purpose.TRAINING, instructions.round_number, key)

    round_ = Round([torch.tensor(array) for array in weights], instructions, seed_of)
    rule = instructions.client_rule
    blocks: Iterator[Rows | AlongDirections | Exception]
    if rule:
        broadcast = arrays[len(weights) :]
        blocks = rule_updates(rule, size, weights, broadcast, examples, trainer, round_, states)
    else:
        blocks = trainer.updates(round_, examples, instructions.users)

    total = np.zeros(size)
    total_weight = 0
    causes: list[str] = []
    waiting = iter(instructions.users)
    private = instructions.clip_norm is not None
    for updates in blocks:
        if isinstance(updates, Exception):
            causes.append(_cause(updates, private, first=not causes))
            next(waiting)
            continue
        rows = updates.rows if isinstance(updates, AlongDirections) else updates
        block = list(islice(waiting, len(rows)))
        if private:
            total += _private_sum(updates, block, instructions, noise)
            total_weight += len(block)
            continue
        by_examples = instructions.weigh_by_examples
        shares = np.array([examples.sizes[user] if by_examples else 1 for user in block])
        finite = torch.from_numpy(rows).sum(dim=1).isfinite().numpy()
        if not finite.all():
            causes += [_NOT_FINITE] * int((~finite).sum())
            rows = np.where(finite[:, None], rows, 0)
            shares = shares * finite
        if isinstance(updates, AlongDirections):
            total += updates.total(shares[:, None] * rows)
        else:
            total += rows[0] if shares.tolist() == [1] else shares.astype(rows.dtype) @ rows
        total_weight += int(shares.sum())
    logged = {} if private else dict(round_.logged)
    return UpdateSum(total, total_weight, len(causes), causes[0] if causes else "", logged)


def _private_sum(
    updates: Rows | AlongDirections, users: list[int], asked: Instructions, noise: Randomness
) -> Vector:
    assert asked.clip_norm is not None
    # A non-finite update becomes zero and is not reported: that would leak.
    if isinstance(updates, AlongDirections):
        total = updates.total(clip(updates.rows, asked.clip_norm))
    else:
        total = clip(updates, asked.clip_norm).sum(axis=0)
    for user in users if asked.noise_std else ():
        draws = noise.gaussian(len(total), Purpose.USER_NOISE, asked.round_number, user)
        total += asked.noise_std * draws
    return total


def _cause(error: Exception, private: bool, first: bool) -> str:
    cause = f"{type(error).__name__}: {error}"
    if not private:
        return cause
    # The message may hold a label, so it stays on this node.
    if first:
        log.error("A user's training failed on this node. %s", cause)
    return f"{type(error).__name__} (the node's log has the message)"
