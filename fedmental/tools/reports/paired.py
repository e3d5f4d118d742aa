"""The paired difference in one score between two models, on the same test people."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, harmonic_mean

import numpy as np

from fedmental.metrics.decision import Array
from fedmental.tools.reports import intervals
from fedmental.tools.reports.bootstrap import Draws, known_mean, percentile_interval
from fedmental.tools.reports.formatting import NOT_TESTABLE, has_spread, span
from fedmental.tools.reports.intervals import Interval

GAINS = "gains"
LOSES = "loses"
UNCLEAR = "unclear"
TOO_FEW = "too few people"
LEAST_CASES = 10
"""Resampling a handful of cases gives an interval that is far too narrow."""


@dataclass(frozen=True)
class Difference:
    """A score less its baseline's, each a mean over seeds.

    `gaps` has the difference in each resample of people, and is empty where that is not known.
    Where people are counted, `cases` is the size of the rarer class, or its effective size.
    """

    metric: str
    score: float
    baseline: float
    by_seed: dict[int, float]
    gaps: Array
    is_testable: bool = True
    people: int = 0
    cases: float = math.inf

    @property
    def value(self) -> float:
        """The score, less the baseline's."""
        return self.score - self.baseline

    @cached_property
    def interval(self) -> Interval | None:
        """The paired bootstrap's 95% interval over people, or None if it cannot be tested."""
        return percentile_interval(self.gaps) if self.is_testable else None

    @property
    def interval_text(self) -> str:
        """That interval, as a table shows it."""
        return span(self.interval) if self.is_testable else NOT_TESTABLE

    @property
    def seed_interval(self) -> Interval | None:
        """Student's 95% interval over seeds."""
        gaps = list(self.by_seed.values()) if self.is_testable else []
        return intervals.mean_interval(gaps, intervals.DIFFERENCE_REACH)

    @property
    def p(self) -> float | None:
        """The bootstrap's two-sided p-value against no difference."""
        if self.interval is None:
            return None
        return min(1.0, 2 * min(self._share(self.gaps <= 0), self._share(self.gaps >= 0)))

    def margin_p(self, margin: float) -> float:
        """Return the p-value against a true difference of `margin` or more, either way.

        It is the largest over people and over seeds, since training has its own luck.
        """
        over_seeds = intervals.equivalence_p(list(self.by_seed.values()), margin) or 0.0
        return max(self._share(self.gaps <= -margin), self._share(self.gaps >= margin), over_seeds)

    def _share(self, is_beyond: Array) -> float:
        """Return the share of resamples beyond a bound, plus one so that no p-value is zero."""
        return float((is_beyond.sum() + 1) / (np.isfinite(self.gaps).sum() + 1))

    @property
    def is_clear(self) -> bool:
        """Whether the interval over people leaves out zero."""
        return self.interval is not None and not self.interval[0] <= 0 <= self.interval[1]

    @property
    def verdict(self) -> str:
        """Whether the model gains or loses, or else why that cannot be told."""
        if not self.is_testable:
            return NOT_TESTABLE
        if self.cases < LEAST_CASES:
            return TOO_FEW
        if not (self.interval and self.is_clear and has_spread(self.interval)):
            return UNCLEAR
        return GAINS if self.interval[0] > 0 else LOSES

    @property
    def seeds_disagree(self) -> bool:
        """Whether the verdict is clear, though some seeds have the opposite sign."""
        gaps = self.by_seed.values()
        return self.verdict in (GAINS, LOSES) and min(gaps) < 0 < max(gaps)


def paired(
    metric: str,
    scores: Mapping[int, tuple[float, float]],
    draws: Sequence[Draws],
    is_testable: bool = True,
) -> Difference:
    """Compare a model with its baseline, from both scores at each seed and both sets of draws."""
    ours, theirs = draws
    gaps = ours[metric] - theirs[metric] if metric in ours and metric in theirs else np.empty(0)
    score, baseline = map(fmean, zip(*scores.values(), strict=True))
    by_seed = {seed: one - two for seed, (one, two) in scores.items()}
    return Difference(metric, score, baseline, by_seed, gaps, is_testable)


def mean_difference(each: Sequence[Difference]) -> Difference:
    """Average several sites' differences in the same score, with an equal weight for each."""
    seeds = {seed for one in each for seed in one.by_seed}
    return Difference(
        metric=each[0].metric,
        score=fmean(one.score for one in each),
        baseline=fmean(one.baseline for one in each),
        by_seed={at: fmean(one.by_seed[at] for one in each if at in one.by_seed) for at in seeds},
        gaps=known_mean([one.gaps for one in each]),
        is_testable=all(one.is_testable for one in each),
        people=sum(one.people for one in each),
        # Each site's variance goes as one over its cases, so the small ones count for most.
        cases=len(each) * harmonic_mean([one.cases for one in each]),
    )
