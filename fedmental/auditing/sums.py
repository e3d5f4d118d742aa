"""Read labels from secure sums, by comparing rounds whose cohorts the server knows.

Each coordinate of a round's sum is one equation in the users' updates. Least squares gives a blur
of each user's update, since there are fewer rounds than users. But a rare n-gram's coordinate is
moved by few users, so it stands out of the blur, and its sign is that of the label.
"""

import numpy as np
from numpy.typing import NDArray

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
