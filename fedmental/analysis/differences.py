"""One cell's score less another's, on the seeds and folds that both have finished."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from fedmental.analysis import bootstrap, statistics
from fedmental.analysis.answers import Answers, Array
from fedmental.analysis.cells import Cell, Cohort
from fedmental.analysis.seeds import Seed
from fedmental.analysis.statistics import Interval
from fedmental.analysis.twins import open_twin, rare_class_options

LEVEL = 0.05
# What is never seen in a sample may still be expected three times in it, at 95% confidence.
_UNSEEN_PEOPLE = 3


@dataclass(frozen=True)
class Difference:
    """`ours` and `theirs` are the paired seeds of `cell` and `other`."""

    cell: Cell
    other: Cell
    cohort: Cohort
    ours: list[Seed]
    theirs: list[Seed]

    @property
    def metrics(self) -> list[str]:
        """ANLS hardly notices a rare answer, so surveys are compared on macro-F1 too."""
        return list(dict.fromkeys([self.cell.metric, "macro_f1"]))

    @property
    def is_testable(self) -> bool:
        return not (_is_constant(self.ours) or _is_constant(self.theirs))

    @property
    def has_weak_reference(self) -> bool:
        return self.cohort.is_near_chance(self.other)

    def by_seed(self, metric: str | None = None) -> list[float]:
        metric = metric or self.cell.metric
        pairs = zip(self.ours, self.theirs, strict=True)
        scores = [(one.score("test", metric), two.score("test", metric)) for one, two in pairs]
        return [one - two for one, two in scores if one is not None and two is not None]

    def mean(self, metric: str | None = None) -> float:
        return fmean(self.by_seed(metric))

    @cached_property
    def _gaps(self) -> dict[str, Array]:
        """In each resample of people. Empty where there is nothing to resample or to test."""
        if not self.is_testable:
            return {}
        ours = self.cohort.draws(self.ours)
        theirs = self.cohort.draws(self.theirs)
        if not (ours and theirs):
            return {}
        return {metric: ours[metric] - theirs[metric] for metric in self.metrics}

    def interval(self, metric: str | None = None) -> Interval | None:
        return bootstrap.percentile_interval(self._gaps.get(metric or self.cell.metric))

    def seed_interval(self) -> Interval | None:
        if not self.is_testable:
            return None
        return statistics.mean_interval(self.by_seed(), statistics.DIFFERENCE_REACH)

    def difference_p(self) -> float | None:
        return bootstrap.difference_p(self._gaps[self.cell.metric]) if self._gaps else None

    def is_within_reach(self, margin: float) -> bool:
        """Whether there are people enough to show equivalence.

        Two models that agree on a few people agree in every resample of them, and that shows
        nothing if a few more, on whom they differ, would carry the score past the margin.
        """
        steps = [_one_persons_worth(seed.answers) for seed in self.ours]
        people = [self._people(seed) for seed in self.ours]
        gain = statistics.effective_people(people) / fmean(map(len, people))
        return _UNSEEN_PEOPLE * fmean(steps) / gain < margin

    def _people(self, seed: Seed) -> Array:
        places = [self.cohort.bootstrap.places(answers) for answers in seed.answers]
        return np.unique(np.concatenate(places))

    def equivalence_p(self, margin: float) -> float | None:
        """The largest over people and over seeds: training has its own luck, above all in noise."""
        if not self._gaps or self.has_weak_reference or not self.is_within_reach(margin):
            return None
        found = [bootstrap.margin_p(self._gaps[metric], margin) for metric in self.metrics]
        over_seeds = [statistics.equivalence_p(self.by_seed(one), margin) for one in self.metrics]
        return max(found + [p for p in over_seeds if p is not None])

    def is_equivalent(self, margin: float) -> bool:
        p = self.equivalence_p(margin)
        return p is not None and p < LEVEL

    def is_clear(self, metric: str | None = None) -> bool:
        interval = self.interval(metric)
        return interval is not None and not interval[0] <= 0 <= interval[1]

    def caveats(self) -> Iterator[str]:
        """What a reader must know of any difference."""
        for cell, seeds in ((self.cell, self.ours), (self.other, self.theirs)):
            constant = sum(seed.constant_runs for seed in seeds)
            if _is_constant(seeds):
                yield f"{cell.label} gives everyone the same answer"
            elif constant:
                yield f"{cell.label} gives one answer for all in {constant} of {_runs(seeds)} runs"
        if self.is_testable and self.has_weak_reference:
            yield f"the answers of {self.other.label} are not clearly better than chance"
        if _runs(self.ours) < max(len(self.cell.runs), len(self.other.runs)):
            yield f"only the {_runs(self.ours)} runs that both have finished are compared"
        if self.is_clear() and min(self.by_seed()) < 0 < max(self.by_seed()):
            yield "the seeds disagree on its sign"

    def cost_caveats(self) -> Iterator[str]:
        """What else, besides the protection, may be behind the difference from a twin."""
        yield from self.caveats()
        if any(self.is_clear(metric) and self.mean(metric) > 0 for metric in self.metrics):
            yield "a gain points to luck in training or a poorly tuned twin, not to the protection"
        ours = _trained_on(self.ours)
        theirs = _trained_on(self.theirs)
        if ours and theirs and not math.isclose(ours, theirs, rel_tol=0.02):
            yield f"it trained on {ours:,.0f} examples, against {theirs:,.0f}"
        if rare_class_options(self.cell) != rare_class_options(self.other):
            yield "class weights or the decision rule differ too"
        if self.cell.setting == "split" and self.other.setting != "split":
            yield "split learning also adds layers at the clients"


def difference(cell: Cell, other: Cell | None, cohort: Cohort) -> Difference | None:
    """None where the two were never tested on the same people."""
    if other is None or other is cell:
        return None
    ours = []
    theirs = []
    for number in sorted(cell.seeds.keys() & other.seeds.keys()):
        folds = cell.seeds[number].folds & other.seeds[number].folds
        one = cell.seeds[number].only(folds)
        two = other.seeds[number].only(folds)
        if folds and _same_people(one.answers, two.answers):
            ours.append(one)
            theirs.append(two)
    return Difference(cell, other, cohort, ours, theirs) if ours else None


def cost(cell: Cell, cohort: Cohort) -> Difference | None:
    """Of its protection: the difference from its open twin."""
    return difference(cell, open_twin(cell, cohort), cohort)


def why_no_cost(cell: Cell, cohort: Cohort) -> str:
    twin = open_twin(cell, cohort)
    if twin:
        return f"{twin.label} was not tested on the same people"
    return "no run has the same model, features and people without the protection"


def _same_people(ours: Sequence[Answers], theirs: Sequence[Answers]) -> bool:
    if [answers.outcome for answers in ours] != [answers.outcome for answers in theirs]:
        return False
    return all(_same_ids(one, two) for one, two in zip(ours, theirs, strict=True))


def _same_ids(one: Answers, two: Answers) -> bool:
    ours = one.columns["id"]
    theirs = two.columns["id"]
    return np.array_equal(ours, theirs) or np.array_equal(np.sort(ours), np.sort(theirs))


def _one_persons_worth(tested: Sequence[Answers]) -> float:
    """About how far macro-F1 moves with the answer for one person of the rarest class."""
    worths = []
    for answers in tested:
        sizes = answers.matrix.sum(axis=1)
        sizes = sizes[sizes > 0]
        worths.append(1 / (len(tested) * len(sizes) * sizes.min()))
    return max(worths)


def _runs(seeds: Sequence[Seed]) -> int:
    return sum(len(seed.runs) for seed in seeds)


def _is_constant(seeds: Sequence[Seed]) -> bool:
    return sum(seed.constant_runs for seed in seeds) == _runs(seeds)


def _trained_on(seeds: Sequence[Seed]) -> float:
    return fmean(seed.score("counts", "train") or 0 for seed in seeds)
