"""Intervals and tests, from SciPy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from fedmental.metrics.confusion import confusion_matrix, macro_f1

Interval = tuple[float, float]
Rows = Sequence[dict[str, str]]

# With fewer pairs, the smallest two-sided p-value, 2 / 2^pairs, is above 0.05.
LEAST_WILCOXON_PAIRS = 6
SCORE_REACH = (0.0, 1.0)
DIFFERENCE_REACH = (-1.0, 1.0)
_RESAMPLES, _BINS = 1000, 10


def mean_interval(values: Sequence[float], reach: Interval = (-np.inf, np.inf)) -> Interval | None:
    """Student's, at 95%, cut to what the values can reach."""
    if len(values) < 2:
        return None
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    low, high = np.clip([np.mean(values) - half, np.mean(values) + half], *reach)
    return float(low), float(high)


def wilson_interval(share: float, people: float) -> Interval:
    """At 95%. Unlike a bootstrap, it doubts ten hits in ten. `people` need not be whole."""
    extra = stats.norm.ppf(0.975) ** 2 / people
    centre = (share + extra / 2) / (1 + extra)
    half = np.sqrt(extra * share * (1 - share) + extra**2 / 4) / (1 + extra)
    return max(float(centre - half), 0.0), min(float(centre + half), 1.0)


def effective_people(seeds: Sequence[Any]) -> float:
    """How many people a mean over seeds is worth, if a person fares alike in every seed.

    Each seed is an array of its people's numbers. This is Kish's effective sample size.
    """
    weights = [np.full(len(people), 1 / len(people) / len(seeds)) for people in seeds]
    by_person = np.bincount(np.concatenate(seeds), np.concatenate(weights))
    return float(1 / (by_person**2).sum())


def equivalence_p(differences: Sequence[float], margin: float) -> float | None:
    """Two one-sided t-tests that the mean difference lies within the margin."""
    if len(differences) < 2:
        return None
    if np.ptp(differences) < 1e-12:
        return float(abs(differences[0]) >= margin)
    sides = ((-margin, "greater"), (margin, "less"))
    return max(
        float(stats.ttest_1samp(differences, at, alternative=side).pvalue) for at, side in sides
    )


def wilcoxon_p(differences: Sequence[float]) -> float:
    return float(stats.wilcoxon(differences).pvalue) if any(differences) else 1.0


def scorer(rows: Rows) -> Callable[[Any], float]:
    """ANLS for surveys and macro-F1 for posts, as a function of each row's weight."""
    if "anls" in rows[0]:
        scores = np.array([float(row["anls"]) for row in rows])
        return lambda weights: float(scores @ weights / max(weights.sum(), 1))
    pairs = [[row["label"], row["prediction"]] for row in rows]
    classes, codes = np.unique(pairs, return_inverse=True)
    truths, predictions = codes.T
    return lambda weights: macro_f1(confusion_matrix(truths, predictions, len(classes), weights))


def bootstrap_interval(seeds: Sequence[Rows]) -> Interval | None:
    """Of the mean over seeds of one score, from plain rows. People keep their rows in every seed.

    The report scores many runs under the same resamples, with `bootstrap.Bootstrap`.
    """
    people = sorted({row["id"] for rows in seeds for row in rows})
    if len(people) < 2:
        return None
    owners = [np.searchsorted(people, [row["id"] for row in rows]) for rows in seeds]
    scorers = list(map(scorer, seeds))

    def mean_score(drawn: Any) -> float:
        times = np.bincount(drawn.astype(int), minlength=len(people))
        return float(
            np.mean([score(times[own]) for score, own in zip(scorers, owners, strict=True)])
        )

    options = {"n_resamples": _RESAMPLES, "method": "percentile", "vectorized": False, "rng": 0}
    low, high = stats.bootstrap([np.arange(len(people))], mean_score, **options).confidence_interval
    return float(low), float(high)


@dataclass(frozen=True)
class Calibration:
    """For each bin that has people: the mean probability, and the share for whom it came true."""

    confidence: list[float]
    accuracy: list[float]
    error: float


def binned_calibration(claimed: Any, happened: Any) -> Calibration:
    """Expected calibration error over ten equal bins."""
    bins = np.searchsorted(np.linspace(0, 1, _BINS + 1)[1:-1], claimed)
    counts = np.bincount(bins)
    filled = counts > 0
    expected = np.bincount(bins, claimed)[filled]
    observed = np.bincount(bins, happened)[filled]
    error = float(np.abs(expected - observed).sum() / len(claimed))
    sizes = counts[filled]
    return Calibration((expected / sizes).tolist(), (observed / sizes).tolist(), error)


def calibration(rows: Rows) -> Calibration | None:
    """Of the confidence in each row's answer. A generated answer has none."""
    if not rows:
        return None
    claimed = [row.get("probability") or row.get(f"score_{row['prediction']}") for row in rows]
    if None in claimed:
        return None
    right = [row["label"] == row["prediction"] for row in rows]
    return binned_calibration(np.array(claimed, dtype=float), np.array(right))
