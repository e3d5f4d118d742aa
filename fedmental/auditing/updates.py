"""Read users' labels from what the server sees, as if each user were a device of their own.

The server trains its own validation users under each label in turn, and matches what it receives
against those templates.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from fedmental.config.settings import Config
from fedmental.features.examples import Examples
from fedmental.tasks.posts import PostsTask
from fedmental.training.cohort import sum_updates
from fedmental.training.local import LocalTrainer
from fedmental.training.planning import noise_source
from strategies import FedAvg, Instructions
from strategies.randomness import Vector

MOST_USERS, _SHADOWS = 500, 20


def label_recovery(task: PostsTask, config: Config) -> dict[str, float]:
    """Call before the trained weights are loaded: the attack is on the first round's."""
    strategy, train = task.strategy, task.train
    assert strategy is not None
    trainer = LocalTrainer(task.build_model(), config)
    send = partial(sum_updates, strategy.weights, trainer=trainer, seed=config.seed)

    def seen(examples: Examples, users: Sequence[int], noise_std: float = 0.0) -> Vector:
        asked: Instructions = replace(strategy.instructions(1, users), noise_std=noise_std)
        return send(asked, examples=examples, noise=noise_source(config)).total

    shadows, templates = range(min(_SHADOWS, len(task.validation))), []
    for label in range(len(task.corpus.classes)):
        labels = torch.full_like(task.validation.labels, label)
        total = seen(replace(task.validation, labels=labels), shadows)
        templates.append(total / (np.linalg.norm(total) or 1.0))

    def guess(update: Vector) -> int:
        return int(np.argmax([template @ update for template in templates]))

    users = range(min(MOST_USERS, len(train)))
    if strategy.secure_sum:
        guesses = [guess(seen(train, users))] * len(users)
    else:
        noises = _noise_after_averaging(strategy, len(train))
        guesses = [guess(seen(train, [user], noises[user])) for user in users]
    truth = train.labels[: len(users)].numpy()
    return {
        "label_recovery": float(np.mean(truth == guesses)),
        "label_baseline": float(np.bincount(truth).max() / len(truth)),
    }


def _noise_after_averaging(strategy: FedAvg, users: int) -> Vector:
    """Under local trust, the server averages the rounds that ask a user the same thing."""
    if not (plan := strategy.plan) or plan.trust != "local":
        return np.zeros(users)
    precision = np.full(users, 1e-12)
    for number in range(1, plan.rounds + 1):
        if strategy.instructions(number, []).statistic == strategy.instructions(1, []).statistic:
            precision[plan.sampler.cohort(number)] += plan.user_noise_std(number) ** -2
    return precision**-0.5
