"""Shares and means from sums over people, with 95% intervals that include any noise."""

import numpy as np
from scipy import stats

from fedmental.metrics.decision import Array
from fedmental.metrics.groups import FEWEST_IN_A_GROUP, wilson_interval

NOISES_IN_A_COUNT = 4  # A count of fewer deviations of its noise is too unsure to divide by.


def is_enough(count: float, noise: float) -> bool:
    """Whether a noisy count of people is large enough to report a figure for."""
    return round(count, 6) >= max(FEWEST_IN_A_GROUP, NOISES_IN_A_COUNT * noise)


def share_of(
    counts: Array, noises: Array, at: int, square: float | None
) -> tuple[float, ...] | None:
    """Return one count's share of them all, with Wilson's interval widened by the noise.

    `square` is the sum of each person's own share squared. It gives the effective number of people
    (Kish 1965), which is larger than theirs if their rows differ.
    """
    total = counts.sum()
    if not is_enough(total, float(np.linalg.norm(noises))):
        return None
    share = counts[at] / total
    bounded = float(np.clip(share, 0, 1))
    from_noise = np.square(noises * (np.eye(len(counts))[at] - bounded)).sum() / total**2
    if square is not None and (most := share * (1 - share)) > 1e-9:
        total /= np.clip((square / total - share**2) / most, 1 / total, 1)
    return bounded, *wilson_interval(share, total, from_noise)


def mean_of_counts(
    counts: Array, noises: Array, values: Array, square: float | None
) -> tuple[float, ...] | None:
    """Return a rating's mean. `square` is the sum of each person's own mean squared."""
    total = counts.sum()
    if not is_enough(total, float(np.linalg.norm(noises))):
        return None
    mean = counts @ values / total
    variance = counts.clip(min=0) @ np.square(values - mean) / total
    if square is not None:
        variance = max(square / total - mean**2, 0)
    from_noise = np.square(noises * (values - mean)).sum() / total**2
    return mean_interval(mean, variance, total, from_noise, (values.min(), values.max()))


def mean_interval(
    mean: float,
    variance: float,
    count: float,
    from_noise: float,
    bounds: tuple[float, float] | None,
) -> tuple[float, ...]:
    """Return a mean with Student's interval, widened by the noise."""
    half = stats.t.ppf(0.975, count - 1) * np.sqrt(variance / (count - 1) + from_noise)
    estimate = np.array([mean, mean - half, mean + half])
    return tuple((estimate.clip(*bounds) if from_noise and bounds else estimate).tolist())
