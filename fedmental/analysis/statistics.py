"""Intervals and tests, from SciPy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from fedmental.scoring.confusion import confusion_matrix, macro_f1

Interval = tuple[float, float]
Rows = Sequence[dict[str, str]]

# With fewer pairs, the smallest two-sided p-value, 2 / 2^pairs, is above 0.05.
LEAST_WILCOXON_PAIRS = 6
_RESAMPLES, _BINS = 1000, 10


def mean_interval(values: Sequence[float]) -> Interval | None:
    """Student's, at 95%."""
    if len(values) < 2:
        return None
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return float(np.mean(values) - half), float(np.mean(values) + half)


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
    """Of the mean over seeds. People are resampled, and keep their rows in every seed."""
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
    """For each bin that has answers: their mean confidence, and the share that were right."""

    confidence: list[float]
    accuracy: list[float]
    error: float


def calibration(rows: Rows) -> Calibration | None:
    """Expected calibration error over ten equal bins. A generated answer has no confidence."""
    if not (
        columns := [
            name for name in (rows or [{}])[0] if name.startswith(("score_", "probability"))
        ]
    ):
        return None
    confidence = np.array([max(float(row[name]) for name in columns) for row in rows])
    right = np.array([row["label"] == row["prediction"] for row in rows], dtype=float)
    values = [confidence, right, np.ones(len(rows))]
    sums = stats.binned_statistic(confidence.clip(0, 1), values, "sum", _BINS, (0, 1)).statistic
    claimed, hits, counts = sums[:, sums[2] > 0]
    error = float(np.abs(claimed - hits).sum() / len(rows))
    return Calibration((claimed / counts).tolist(), (hits / counts).tolist(), error)
