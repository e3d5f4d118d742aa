"""Read users' labels from what the server sees: single updates, or secure sums.

Each coordinate of a round's sum is one equation in the users' updates. Least squares gives a blur
of each user's update, since there are fewer rounds than users. But a rare n-gram's coordinate is
moved by few users, so it stands out of the blur, and its sign is that of the label.

The server trains its own validation users under each label in turn, and matches what it receives
against those templates. Of training users it knows only who took part in which round.
"""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedmental.config.settings import Config
from fedmental.features.examples import Examples
from fedmental.tools.auditing.replay import PlannedTask, Replay
from strategies import FedAvg
from strategies.randomness import Vector

_MOST_TRENDS = 6
_ROUNDS_A_TREND = 10
_RIDGE = 0.01
_DEVIATIONS = 2.8  # A coordinate stands out beyond this, which the blur reaches 1 time in 200.


def guess_labels(
    sums: Vector, takes_part: NDArray[np.bool_], templates: Vector, users: list[int]
) -> NDArray[np.int64]:
    """`sums` is (rounds, coordinates), `takes_part` (rounds, users), `templates` a row a class."""
    updates = _separated(sums, takes_part, users)
    contrasts = templates - templates.mean(axis=0)
    alike = updates @ contrasts.T
    # The whole update's direction tells less, the more users there are to each round.
    rounds, everyone = takes_part.shape
    alike *= min(rounds / everyone, 1) ** 0.5 / (alike.std() or 1.0)

    updates /= np.maximum(np.sqrt(np.square(updates).mean(axis=0)), 1e-30)
    peaks = updates - updates.clip(-_DEVIATIONS, _DEVIATIONS)
    signs = np.sign(contrasts)
    spread = np.sqrt(np.square(peaks) @ np.abs(signs).T)
    votes = peaks @ signs.T / np.maximum(spread, 1e-30)
    return np.argmax(alike + votes, axis=1)


def _separated(sums: Vector, takes_part: NDArray[np.bool_], users: list[int]) -> Vector:
    """Ridge regression's estimate of these users' updates, less the mean user's."""
    rounds = len(sums)
    # The sums drift as the model learns, whoever takes part.
    degree = min(rounds // _ROUNDS_A_TREND, _MOST_TRENDS)
    trends, _ = np.linalg.qr(np.vander(np.log(np.arange(rounds) + 3.0), degree + 1))
    design = takes_part - trends @ (trends.T @ takes_part)
    gram = design @ design.T
    ridge = _RIDGE * np.trace(gram) / rounds * np.eye(rounds)
    return np.linalg.solve(gram + ridge, design[:, users]).T @ sums


MOST_USERS = 500
_SHADOWS, _SHADOWS_FOR_SUMS = 20, 200
_MOST_COORDINATES = 2**15


def not_attacked(reason: str) -> dict[str, Any]:
    """Return the audit's entries for an attack that cannot apply, with the reason."""
    return {
        "label_recovery": None,
        "label_baseline": None,
        "label_attack": None,
        "label_not_attacked": reason,
    }


def label_recovery(task: PlannedTask, config: Config, rounds: int | None = None) -> dict[str, Any]:
    """Attacks the first `rounds`, which are those that the run did, or else all it planned."""
    strategy, train = task.strategy, task.train
    assert strategy is not None
    replay = Replay(task, config)
    cohorts = replay.cohorts(rounds)
    # Only rounds that ask users the same thing can be compared or averaged.
    asked = [strategy.instructions(row + 1, []).client_rule for row in range(len(cohorts))]
    alike = [row for row, rule in enumerate(asked) if rule == asked[0]]
    takes_part = np.zeros((len(cohorts), len(train)), dtype=bool)
    for row in alike:
        takes_part[row, cohorts[row]] = True

    exposed = takes_part.any(axis=0) & np.array(train.sizes, dtype=bool)
    if strategy.secure_sum:
        exposed &= ~takes_part[alike].all(axis=0)
    if not exposed.any():
        masked = "no two rounds ask different users the same thing, so no sums can be compared"
        return not_attacked(masked if strategy.secure_sum else "nobody took part in those rounds")
    users = np.flatnonzero(exposed).tolist()
    users = sorted(random.Random(config.seed).sample(users, min(len(users), MOST_USERS)))

    def seen(examples: Examples, users: Sequence[int], noise_std: float = 0.0) -> Vector:
        instructions = replace(strategy.instructions(1, users), noise_std=noise_std)
        return replay.send(strategy.weights, instructions, examples).total

    most_shadows = _SHADOWS_FOR_SUMS if strategy.secure_sum else _SHADOWS
    shadows = range(min(most_shadows, len(task.validation)))
    totals = []
    for label in range(len(task.data.records.classes)):
        labels = torch.full_like(task.validation.labels, label)
        total = seen(replace(task.validation, labels=labels), shadows)
        totals.append(total / (np.linalg.norm(total) or 1.0))
    templates = np.array(totals)
    telling = np.flatnonzero(np.ptp(templates, axis=0))
    if not len(telling):
        return not_attacked("the first round's updates do not depend on the label")

    if strategy.secure_sum:
        kept = np.random.default_rng(config.seed).permutation(telling)[:_MOST_COORDINATES]
        replayed = enumerate(replay.secure_sums(cohorts[: alike[-1] + 1]))
        sums = np.array([total[kept] for row, total in replayed if row in alike])
        guesses = guess_labels(sums, takes_part[alike], templates[:, kept], users)
    else:
        noises = _noise_after_averaging(strategy, takes_part)
        guesses = np.array(
            [np.argmax(templates @ seen(train, [user], noises[user])) for user in users]
        )
    truth = train.labels[users].numpy()
    return {
        "label_recovery": float(np.mean(truth == guesses)),
        "label_baseline": float(np.bincount(truth).max() / len(truth)),
        "label_attack": "sums" if strategy.secure_sum else "updates",
        "label_not_attacked": None,
        "label_users": len(users),
        "label_rounds": len(alike),
    }


def _noise_after_averaging(strategy: FedAvg, takes_part: NDArray[np.bool_]) -> Vector:
    """Under local trust, the server averages each user's rounds."""
    plan = strategy.plan
    if not plan or plan.trust != "local":
        return np.zeros(takes_part.shape[1])
    stds = np.array([plan.user_noise_std(row + 1) for row in range(len(takes_part))])
    return np.maximum(stds**-2 @ takes_part, 1e-12) ** -0.5
