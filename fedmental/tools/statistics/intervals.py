"""Shares and means from sums over people, with 95% intervals that include any noise.

An interval holds the values that a test would not reject, each with the variance that it would
have if it were true. That is Wilson's (1927) interval for a share, and Fieller's (1954) for a sum
over a noisy count.
"""

import numpy as np
from scipy.special import ndtri, stdtrit

from fedmental.metrics.decision import Array
from fedmental.metrics.groups import FEWEST_IN_A_GROUP

Z = float(ndtri(0.975))
NOISES_IN_A_COUNT = 4.5  # A count of fewer deviations of its noise is too unsure to divide by.
_MOST_SKEWNESS = 0.2  # Of an estimate that is near enough to normal, by Cochran's rule.
_SKEWNESS_MARGIN = 2  # A sample that missed the long tail also understates how long it is.

Interval = tuple[float | None, ...]


def is_enough(count: float, noise: float) -> bool:
    """Whether a noisy count of people is large enough to report a figure for."""
    return round(count, 6) >= max(FEWEST_IN_A_GROUP, NOISES_IN_A_COUNT * noise)


def share_of(counts: Array, noises: Array, at: int, square: float | None) -> Interval | None:
    """Return one count's share of them all, and its interval.

    `square` is the sum of each person's own share squared. It gives the effective number of people
    (Kish 1965), which is larger than theirs if their rows differ.
    """
    people = total = counts.sum()
    if not is_enough(total, float(np.linalg.norm(noises))):
        return None
    share = float(np.clip(counts[at] / total, 0, 1))
    most = share * (1 - share)
    if square is not None and most > 1e-9:
        people /= np.clip((square / total - share**2) / most, 1 / total, 1)
    variance = np.array([most, 1 - 2 * share, -1]) / people
    variance += _from_noise(share, total, *_noise_of_counts(noises, np.eye(len(counts))[at]))
    return share, *(share + _accepted(variance, Z)).clip(0, 1).tolist()


def mean_of_counts(counts: Array, noises: Array, values: Array) -> Interval | None:
    """Return a rating's mean and its interval, from noisy counts of its answers."""
    total = counts.sum()
    if not is_enough(total, float(np.linalg.norm(noises))):
        return None
    mean, bounds = counts @ values / total, (values.min(), values.max())
    spread = (counts.clip(min=0) + noises / len(counts)) @ np.square(values - mean) / total
    return noisy_mean(mean, spread, total, _noise_of_counts(noises, values), bounds)


def noisy_mean(
    mean: float, spread: float, count: float, noise: tuple[float, ...], bounds: tuple[float, float]
) -> Interval:
    """Return a mean and its interval. `noise` is as `_from_noise` takes it."""
    mean = float(np.clip(mean, *bounds))
    variance = _from_noise(mean, count, *noise)
    variance[0] += spread / (count - 1)
    return mean, *(mean + _accepted(variance, stdtrit(count - 1, 0.975))).clip(*bounds).tolist()


def exact_mean(powers: Array, count: float, bounds: tuple[float, float]) -> Interval:
    """Return a mean and its interval, from the sums of people's values, squares and cubes."""
    mean, square, cube = (powers / count).tolist()
    spread = square - mean**2
    if spread <= 1e-13 * square:
        # Everybody gave one value, so only the range says how far the next person's could be.
        ends = mean + (np.array(bounds) - mean) * Z**2 / (count + Z**2)
        return mean, *(ends.tolist() if np.isfinite(ends).all() else (None, None))
    skewness = (cube - 3 * mean * spread - mean**3) / spread**1.5 / count**0.5
    return mean, *(mean + student(spread / (count - 1), skewness, count - 1)).tolist()


def student(variance: float, skewness: float, freedom: float) -> Array:
    """Return the distances to the ends of Student's interval, longer on a skewed estimate's tail.

    There the variance grows with the true value, so a low estimate also seems too sure.
    """
    quantile = stdtrit(freedom, 0.975)
    ends = quantile * variance**0.5 * np.array([-1, 1])
    if abs(skewness) > _MOST_SKEWNESS:
        slope = _SKEWNESS_MARGIN * np.clip(skewness, -1, 1) * variance**0.5
        side = int(skewness > 0)
        ends[side] += _accepted(np.array([variance, slope, 0]), Z)[side] - ends[side] * Z / quantile
    return ends


def _accepted(variance: Array, quantile: float) -> Array:
    """Return the least and greatest distance from an estimate that a test would accept.

    `variance` is a polynomial in that distance, from its constant to its square.
    """
    constant, slope, curve = quantile**2 * variance
    rest = max(1 - curve, 0.1)
    return (slope + np.sqrt(slope**2 + 4 * constant * rest) * np.array([-1, 1])) / (2 * rest)


def _noise_of_counts(noises: Array, values: Array) -> tuple[float, ...]:
    """Return the noise in a mean over counts of these values, as `_from_noise` takes it."""
    centre = np.average(values, weights=noises**2) if noises.any() else 0.0
    return centre, float(np.linalg.norm(noises * (values - centre))), float(np.linalg.norm(noises))


def _from_noise(mean: float, count: float, centre: float, in_sum: float, in_count: float) -> Array:
    """Return the variance that noise gives a mean, as a polynomial in the distance from it.

    The sum is of distances from `centre`. `in_sum` and `in_count` are the two noises' deviations.
    """
    if in_count:
        # A count that only just passed was probably lifted by its noise, and by more than usual.
        margin = (count - max(FEWEST_IN_A_GROUP, NOISES_IN_A_COUNT * in_count)) / in_count
        in_count *= 1 + 1.1 * np.exp(-max(margin, 0))
    away = mean - centre
    variance = [in_sum**2 + (in_count * away) ** 2, 2 * in_count**2 * away, in_count**2]
    return np.array(variance) / count**2
