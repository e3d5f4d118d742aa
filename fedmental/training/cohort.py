"""Global weights and a cohort of users -> the sum of their updates. Every runtime calls this."""

import logging
from collections.abc import Iterable
from functools import partial

import numpy as np
import torch
from flwr.common import NDArrays

from fedmental.features.examples import Clients, Examples
from fedmental.training.local import LocalTrainer
from fedmental.training.trainers import quiet_lightning
from strategies import Instructions, Randomness, UpdateSum
from strategies.clipping import clip
from strategies.randomness import Purpose, Vector, derived_seed
from strategies.statistics import user_statistics

log = logging.getLogger(__name__)


def sum_updates(
    weights: NDArrays,
    instructions: Instructions,
    *,
    examples: Clients,
    trainer: LocalTrainer,
    seed: int,
    noise: Randomness,
) -> UpdateSum:
    start = [torch.tensor(array) for array in weights]
    number, clip_norm = instructions.round_number, instructions.clip_norm
    size = sum(array.size for array in weights)
    total_weight, causes = 0, list[str]()
    seed_of = partial(derived_seed, seed, Purpose.TRAINING, number)
    with quiet_lightning():
        users, mu = instructions.users, instructions.proximal_mu
        updates: Iterable[Vector | Exception]
        if instructions.statistic:
            assert isinstance(examples, Examples)
            features, labels = (part.numpy() for part in examples[users])
            size, updates = user_statistics(instructions.statistic, weights, features, labels)
        else:
            updates = trainer.updates(start, examples, users, mu, seed_of)
        total = np.zeros(size)
        for user, update in zip(users, updates, strict=True):
            if isinstance(update, Exception):
                causes.append(_cause(update, private=clip_norm is not None, first=not causes))
                continue

            if clip_norm is not None:
                # A non-finite update becomes zero and is not reported: that would leak.
                update = clip(update, clip_norm)
            elif not np.isfinite(update).all():
                causes.append("a user's update is not finite. Lower the model's learning rate.")
                continue
            if instructions.noise_std:
                draws = noise.gaussian(len(update), Purpose.USER_NOISE, number, user)
                update = update + instructions.noise_std * draws
            weight = examples.sizes[user] if instructions.weigh_by_examples else 1
            total += update if weight == 1 else weight * update
            total_weight += weight
    return UpdateSum(total, total_weight, len(causes), causes[0] if causes else "")


def _cause(error: Exception, private: bool, first: bool) -> str:
    cause = f"{type(error).__name__}: {error}"
    if not private:
        return cause
    # The message may hold a label, so it stays on this node.
    if first:
        log.error("A user's training failed on this node. %s", cause)
    return f"{type(error).__name__} (the node's log has the message)"
