"""What a site gains by joining: its score less its score alone, on the people whom both tested."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median

import numpy as np

from fedmental.metrics.predictions import Predictions, Target
from fedmental.metrics.withholding import FEWEST_SCORED
from fedmental.tools.reports.bootstrap import Bootstrap, Draws, mean_draws
from fedmental.tools.reports.cells import Cell
from fedmental.tools.reports.paired import Difference, paired
from fedmental.tools.reports.predictions import count_people
from fedmental.tools.reports.seeds import Seed, scores_of

METRICS = {"auroc": "AUROC", "macro_f1": "macro-F1"}


@dataclass(eq=False)
class _Tested:
    """One seed's answers at one site."""

    predictions: list[Predictions]
    is_constant: bool
    bootstrap: Bootstrap

    @cached_property
    def scores(self) -> dict[str, float]:
        """Its scores."""
        return scores_of(self.predictions)

    @cached_property
    def draws(self) -> Draws:
        """Its scores in each resample."""
        return self.bootstrap.draws(self.predictions)


class Baseline:
    """Training alone, against which each site's gains are measured.

    `bootstrap` must know its test people. With `is_ranked`, AUROC is used wherever it exists.
    """

    def __init__(self, cell: Cell, bootstrap: Bootstrap, is_ranked: bool) -> None:
        self.cell = cell
        self._bootstrap = bootstrap
        self._is_ranked = is_ranked
        self._whole_sites: dict[tuple[int, str], _Tested] = {}

    def gain(self, joined: Cell, site: str) -> Difference | None:
        """Return what a site gains by joining, or None if it is withheld."""
        is_withheld = any(site in cell.withheld["site"] for cell in (joined, self.cell))
        pairs = {} if is_withheld else self._pairs(joined, site)
        if not pairs:
            return None
        ranked = {seed: pair for seed, pair in pairs.items() if "auroc" in pair[0].scores}
        metric, pairs = ("auroc", ranked) if self._is_ranked and ranked else ("macro_f1", pairs)
        sides = list(zip(*pairs.values(), strict=True))
        is_constant = any(all(one.is_constant for one in side) for side in sides)
        scores = {at: (one.scores[metric], two.scores[metric]) for at, (one, two) in pairs.items()}
        draws = [mean_draws([one.draws for one in side]) for side in sides]
        found = paired(metric, scores, draws, is_testable=metric == "auroc" or not is_constant)
        tested = [predictions for ours, _ in pairs.values() for predictions in ours.predictions]
        return replace(found, people=count_people(tested), cases=_cases(tested))

    def _pairs(self, joined: Cell, site: str) -> dict[int, tuple[_Tested, _Tested]]:
        """By seed, the joined run's answers and those from training alone."""
        pairs = {}
        for seed in sorted(joined.seeds.keys() & self.cell.seeds.keys()):
            whole = self.cell.seeds[seed].by_site.get(site, [])
            ours = _shared(joined.seeds[seed].by_site.get(site, []), whole)
            if count_people(ours) >= FEWEST_SCORED:
                theirs = self._tested(self.cell.seeds[seed], site, _shared(whole, ours))
                # Most ways test all of a site's people, so those resampled scores are shared.
                if sum(map(len, theirs.predictions)) == sum(map(len, whole)):
                    theirs = self._whole_sites.setdefault((seed, site), theirs)
                pairs[seed] = (self._tested(joined.seeds[seed], site, ours), theirs)
        return pairs

    def _tested(self, seed: Seed, site: str, tested: list[Predictions]) -> _Tested:
        is_constant = site in seed.constant_sites or all(one.is_constant for one in tested)
        return _Tested(tested, is_constant, self._bootstrap)


def is_comparable(joined: Cell, alone: Cell) -> bool:
    """Whether two settings share a seed and test people, with the same sites and true classes."""
    is_shared = False
    for number in joined.seeds.keys() & alone.seeds.keys():
        ours = _shared(joined.seeds[number].predictions, alone.seeds[number].predictions)
        theirs = _shared(alone.seeds[number].predictions, ours)
        for one, two in zip(ours, theirs, strict=True):
            if "site" not in one.columns or "site" not in two.columns:
                return False
            if set(one.at_risk) != set(two.at_risk) or _facts(one) != _facts(two):
                return False
            is_shared = True
    return is_shared


def _facts(predictions: Predictions) -> set[tuple[bytes, str, str]]:
    columns = predictions.columns
    truths = np.array(predictions.classes, dtype=object)[columns["truth"]]
    return set(zip(predictions.people.tolist(), columns["site"], truths, strict=True))


def _shared(tested: Sequence[Predictions], others: Sequence[Predictions]) -> list[Predictions]:
    """The rows of people whom the others tested on the same outcome."""
    people = {predictions.outcome: predictions.people for predictions in others}
    parts = [
        predictions.take(np.isin(predictions.people, people[predictions.outcome]))
        for predictions in tested
        if predictions.outcome in people
    ]
    return [part for part in parts if len(part)]


def _cases(tested: Sequence[Predictions]) -> float:
    """People on the rarer side of a target, or on its only one; the median over targets.

    A mean over many classes or outcomes does not hang on the rarest of them.
    """
    sides: dict[Target, tuple[set[bytes], set[bytes]]] = {}
    for predictions in tested:
        for target in predictions.targets:
            cases, others = sides.setdefault(target, (set(), set()))
            is_case = predictions.is_case(target)
            cases.update(predictions.people[is_case].tolist())
            others.update(predictions.people[~is_case].tolist())
    rarer = [min(len(cases), len(others)) for cases, others in sides.values() if cases and others]
    return median(rarer) if rarer else count_people(tested)
