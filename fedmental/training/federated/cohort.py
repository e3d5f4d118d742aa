"""Global weights and a cohort of users -> the sum of their updates. Every runtime calls this."""

import logging
from collections.abc import Iterable
from itertools import islice

import numpy as np
import torch
from flwr.common import NDArrays

from fedmental.features.examples import Clients, Examples
from fedmental.training.federated.local import LocalTrainer, Rows
from strategies import Instructions, Randomness, UpdateSum
from strategies.clipping import clip
from strategies.randomness import Purpose, Vector, derived_seed
from strategies.statistics import user_statistics

log = logging.getLogger(__name__)

_NOT_FINITE = "a user's update is not finite. Lower the model's learning rate."


def sum_updates(
    weights: NDArrays,
    instructions: Instructions,
    *,
    examples: Clients,
    trainer: LocalTrainer,
    seed: int,
    noise: Randomness,
) -> UpdateSum:
    users, number = instructions.users, instructions.round_number
    size = sum(array.size for array in weights)
    blocks: Iterable[Rows | Exception]
    if instructions.statistic:
        assert isinstance(examples, Examples)
        features, labels = (part.numpy() for part in examples[users])
        size, statistics = user_statistics(instructions.statistic, weights, features, labels)
        blocks = (row[None] for row in statistics)
    else:
        start = [torch.tensor(array) for array in weights]

        def seed_of(user: int) -> int:
            return derived_seed(seed, Purpose.TRAINING, number, examples.seed_key(user))

        blocks = trainer.updates(start, examples, users, instructions.proximal_mu, seed_of)

    total, total_weight, causes, waiting = np.zeros(size), 0, list[str](), iter(users)
    private = instructions.clip_norm is not None
    for rows in blocks:
        if isinstance(rows, Exception):
            causes.append(_cause(rows, private, first=not causes))
            next(waiting)
            continue
        block = list(islice(waiting, len(rows)))
        if private:
            total += _private_sum(rows, block, instructions, noise)
            total_weight += len(block)
            continue
        by_examples = instructions.weigh_by_examples
        shares = np.array([examples.sizes[user] if by_examples else 1 for user in block])
        if not (finite := torch.from_numpy(rows).sum(dim=1).isfinite().numpy()).all():
            causes += [_NOT_FINITE] * int((~finite).sum())
            rows, shares = rows[finite], shares[finite]
        total += rows[0] if shares.tolist() == [1] else shares.astype(rows.dtype) @ rows
        total_weight += int(shares.sum())
    return UpdateSum(total, total_weight, len(causes), causes[0] if causes else "")


def _private_sum(rows: Rows, users: list[int], asked: Instructions, noise: Randomness) -> Vector:
    assert asked.clip_norm is not None
    # A non-finite update becomes zero and is not reported: that would leak.
    total = clip(rows, asked.clip_norm).sum(axis=0)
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
