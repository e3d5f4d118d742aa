"""Intervals and tests, from SciPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

Interval = tuple[float, float]

# With fewer pairs, the smallest two-sided p-value, 2 / 2^pairs, is above 0.05.
LEAST_WILCOXON_PAIRS = 6
SCORE_REACH = (0.0, 1.0)
DIFFERENCE_REACH = (-1.0, 1.0)
_BINS = 10


def mean_interval(values: Sequence[float], reach: Interval = (-np.inf, np.inf)) -> Interval | None:
    """Return Student's 95% interval for the mean, cut to the range that the values can reach."""
    if len(values) < 2:
        return None
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    low, high = np.clip([np.mean(values) - half, np.mean(values) + half], *reach)
    return float(low), float(high)


def paired_p(differences: Sequence[float]) -> float | None:
    """Return the two-sided p-value of a paired t-test, or None if the pairs cannot give one."""
    if len(differences) < 2:
        return None
    if np.ptp(differences) < 1e-12:
        return 1.0 if abs(differences[0]) < 1e-12 else None
    return float(stats.ttest_1samp(differences, 0).pvalue)


def holm(ps: Sequence[float | None]) -> list[float | None]:
    """Correct p-values for their number, by Holm's method (1979). An unknown one still counts."""
    corrected, least = list(ps), 0.0
    for rank, (p, at) in enumerate(sorted((p, at) for at, p in enumerate(ps) if p is not None)):
        corrected[at] = least = max(least, min(1.0, (len(ps) - rank) * p))
    return corrected


def equivalence_p(differences: Sequence[float], margin: float) -> float | None:
    """Return the larger p-value of two one-sided t-tests that the mean is beyond the margin."""
    if len(differences) < 2:
        return None
    if np.ptp(differences) < 1e-12:
        return float(abs(differences[0]) >= margin)
    sides = ((-margin, "greater"), (margin, "less"))
    return max(
        float(stats.ttest_1samp(differences, at, alternative=side).pvalue) for at, side in sides
    )


def wilcoxon_p(differences: Sequence[float]) -> float:
    """Return the two-sided p-value of Wilcoxon's signed-rank test, as the FedMental paper uses."""
    return float(stats.wilcoxon(differences).pvalue) if any(differences) else 1.0


def binned_error(claimed: Any, happened: Any) -> float:
    """Compute the expected calibration error in ten equal bins (Guo et al. 2017, section 2)."""
    bins = np.searchsorted(np.linspace(0, 1, _BINS + 1)[1:-1], claimed)
    gaps = np.bincount(bins, claimed) - np.bincount(bins, happened)
    return float(np.abs(gaps).sum() / len(claimed))
