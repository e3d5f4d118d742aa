"""The report's section on paired differences between settings."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from fedmental.metrics.groups import effective_people
from fedmental.metrics.predictions import Predictions, pool_shared
from fedmental.tools.reports import intervals
from fedmental.tools.reports.baselines import (
    best_open,
    has_same_blocks,
    non_private_baseline,
    rare_class_options,
)
from fedmental.tools.reports.cells import Cell, Cohort, StudyResults
from fedmental.tools.reports.comparison import grouped
from fedmental.tools.reports.files import CAVEAT, Table
from fedmental.tools.reports.formatting import (
    ANLS,
    NOT_TESTABLE,
    NOTHING,
    epsilon_text,
    number,
    p_value,
    span,
    with_span,
)
from fedmental.tools.reports.paired import Difference, paired
from fedmental.tools.reports.seeds import Seed

LEVEL = 0.05
# What is never seen in a sample may still be expected three times in it, at 95% confidence.
_UNSEEN_PEOPLE = 3


@dataclass(frozen=True)
class Comparison:
    """Two settings that were tested on the same people.

    `ours` and `theirs` are the seeds that `cell` and `other` have in common.
    """

    cell: Cell
    other: Cell
    cohort: Cohort
    ours: list[Seed]
    theirs: list[Seed]

    def scores_in(self, metric: str) -> dict[int, tuple[float, float]]:
        """Return both settings' test scores, at each seed where both have this one."""
        scores = {}
        for one, two in zip(self.ours, self.theirs, strict=True):
            ours, theirs = one.score("test", metric), two.score("test", metric)
            if ours is not None and theirs is not None:
                scores[one.runs[0].record.seed] = (ours, theirs)
        return scores

    def on(self, metric: str) -> Difference:
        """Return the paired difference in any test score that both have."""
        draws = [self.cohort.draws(seeds) for seeds in (self.ours, self.theirs)]
        return paired(metric, self.scores_in(metric), draws, self.is_testable)

    @cached_property
    def differences(self) -> list[Difference]:
        """In the main score first. Surveys add macro-F1, as ANLS hardly notices a rare answer."""
        return list(map(self.on, dict.fromkeys([self.cell.metric, "macro_f1"])))

    @property
    def main(self) -> Difference:
        """The difference in the main score."""
        return self.differences[0]

    @property
    def is_testable(self) -> bool:
        """Whether neither setting gives everybody the same answer."""
        return not (_is_constant(self.ours) or _is_constant(self.theirs))

    @property
    def has_weak_reference(self) -> bool:
        """Whether the other setting is not clearly better than chance."""
        return self.cohort.is_near_chance(self.other)

    def is_within_reach(self, margin: float) -> bool:
        """Whether there are people enough to show equivalence.

        Two models that agree on a few people agree in every resample of them, and that shows
        nothing if a few more, on whom they differ, would carry the score past the margin.
        """
        steps = [_one_persons_worth(pool_shared(seed.predictions)) for seed in self.ours]
        places = self.cohort.bootstrap.places
        people = [np.unique(np.concatenate([*map(places, seed.predictions)])) for seed in self.ours]
        gain = effective_people(people) / fmean(map(len, people))
        return _UNSEEN_PEOPLE * fmean(steps) / gain < margin

    def equivalence_p(self, margin: float) -> float | None:
        """Return the p-value against a gap of `margin`, or None if it cannot be tested."""
        if not self.main.interval or self.has_weak_reference or not self.is_within_reach(margin):
            return None
        return max(one.margin_p(margin) for one in self.differences)

    def is_equivalent(self, margin: float) -> bool:
        """Whether the difference is shown to lie within the margin."""
        p = self.equivalence_p(margin)
        return p is not None and p < LEVEL

    def caveats(self) -> Iterator[str]:
        """List what makes this difference mean less."""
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
        if self.main.seeds_disagree:
            yield "the seeds disagree on its sign"

    def cost_caveats(self) -> Iterator[str]:
        """List those caveats, and what else may be behind a difference from the baseline."""
        yield from self.caveats()
        if any(one.is_clear and one.value > 0 for one in self.differences):
            yield "the gain is not from the protection: it is chance, or the baseline needs tuning"
        ours = _trained_on(self.ours)
        theirs = _trained_on(self.theirs)
        if ours and theirs and not math.isclose(ours, theirs, rel_tol=0.02):
            yield f"it trained on {ours:,.0f} examples, against {theirs:,.0f}"
        if rare_class_options(self.cell) != rare_class_options(self.other):
            yield "class weights or the decision rule differ too"
        if not has_same_blocks(self.cell, self.other):
            yield "the two also differ in the words or encoder layers that they read"
        if self.cell.setting == "split" and self.other.setting != "split":
            yield "split learning also adds layers at the clients"


def compare(cell: Cell, other: Cell | None, cohort: Cohort) -> Comparison | None:
    """Pair two settings by seed and fold. Returns None if they never tested the same people."""
    if other is None or other is cell:
        return None
    ours = []
    theirs = []
    for seed in sorted(cell.seeds.keys() & other.seeds.keys()):
        folds = cell.seeds[seed].folds & other.seeds[seed].folds
        one = cell.seeds[seed].only(folds)
        two = other.seeds[seed].only(folds)
        if folds and _same_people(one.predictions, two.predictions):
            ours.append(one)
            theirs.append(two)
    return Comparison(cell, other, cohort, ours, theirs) if ours else None


def cost(cell: Cell, cohort: Cohort) -> Comparison | None:
    """Return what a setting's protection costs: its difference from its non-private baseline."""
    return compare(cell, non_private_baseline(cell, cohort), cohort)


def why_no_cost(cell: Cell, cohort: Cohort) -> str:
    """Say why `cost` found nothing to compare with."""
    baseline = non_private_baseline(cell, cohort)
    if baseline:
        return f"{baseline.label} was not tested on the same people"
    return "no run has the same model, features and people without the protection"


def _same_people(ours: Sequence[Predictions], theirs: Sequence[Predictions]) -> bool:
    return len(ours) == len(theirs) and all(
        one.outcome == two.outcome and np.array_equal(np.sort(one.people), np.sort(two.people))
        for one, two in zip(ours, theirs, strict=True)
    )


def _one_persons_worth(tested: Sequence[Predictions]) -> float:
    """About how far macro-F1 moves with the answer for one person of the rarest class."""
    worths = []
    for predictions in tested:
        truths = predictions.columns["truth"]
        sizes = [predictions.count_people(truths == number) for number in np.unique(truths)]
        worths.append(1 / (len(tested) * len(sizes) * min(sizes)))
    return max(worths)


def _runs(seeds: Sequence[Seed]) -> int:
    return sum(len(seed.runs) for seed in seeds)


def _is_constant(seeds: Sequence[Seed]) -> bool:
    return sum(seed.constant_runs for seed in seeds) == _runs(seeds)


def _trained_on(seeds: Sequence[Seed]) -> float:
    return fmean(seed.stored(lambda result: result.counts.get("train")) or 0 for seed in seeds)


_EPSILON = "Epsilon, one person replaced"
_MACRO_F1 = "Macro-F1 difference"
_NO_DIFFERENCE = "p, against no difference"


def difference_tables(study: StudyResults, anls: str = ANLS) -> Iterator[Table]:
    """Tabulate each protection's cost, the gaps to the best open model, and Wilcoxon's test."""
    protected = [cell for cell in study.cells if cell.is_protected and cell.is_joint]
    costs = {cell: cost(cell, study.cohort(cell)) for cell in protected}
    yield _cost_table(study, costs, anls)
    yield _best_open_table(study, anls)
    yield _wilcoxon_table([found for found in costs.values() if found])


def _cost_table(study: StudyResults, costs: dict[Cell, Comparison | None], anls: str) -> Table:
    margin = study.margin
    equivalence = f"p, against a gap of {margin:g} or more"
    headings = ["Run", "Against", "Difference", "95% interval", _NO_DIFFERENCE, equivalence]
    headings += ["Equivalent", "95% over seeds", _MACRO_F1, _EPSILON, CAVEAT]
    rows = []
    for cell, found in costs.items():
        epsilon = epsilon_text(cell.epsilon_replace, cell.first.noise)
        if found:
            p = p_value(found.equivalence_p(margin))
            *gap, macro_f1, caveats = _compared(found, found.cost_caveats())
            tests = [p_value(found.main.p), p, _verdict(found, margin)]
            rows.append([*gap, *tests, span(found.main.seed_interval), macro_f1, epsilon, caveats])
        else:
            why = why_no_cost(cell, study.cohort(cell))
            rows.append([cell.label, "", "not measured", *[NOTHING] * 6, epsilon, why])
    note = (
        f"{_scores_compared(costs, anls)}, less that of the same model and features without the "
        "protection. The interval is a paired bootstrap over test people, and takes the models as "
        "trained. No p is corrected for the number of comparisons. The p against no difference "
        "tests that the true difference is zero."
    )
    if any(row[headings.index(equivalence)] != NOTHING for row in rows):
        note += (
            f" The p against a gap tests that it is {margin:g} or more either "
            "way, over people and over any seeds. Under 0.05, the two runs are equivalent."
        )
    else:
        note += f" Equivalent would mean that it is shown to be within {margin:g} either way."
    return Table(
        "differences",
        "What each protection costs",
        note,
        headings,
        rows,
        is_shown=any(costs.values()),
    )


def _scores_compared(cells: Iterable[Cell], anls: str) -> str:
    metrics = {cell.metric for cell in cells}
    if len(metrics) > 1:
        return f"A run's score (macro-F1 for posts, {anls} for surveys)"
    return f"A run's {anls}" if metrics == {"anls"} else "A run's macro-F1"


def _compared(found: Comparison, caveats: Iterable[str]) -> list[str]:
    """Return both runs, their difference, its interval, that in macro-F1, and the caveats."""
    main, *others = found.differences
    macro_f1 = with_span(others[0].value, others[0].interval) if others else NOTHING
    gap = [number(main.value), main.interval_text, macro_f1]
    return [found.cell.label, found.other.label, *gap, "; ".join(caveats)]


def _verdict(found: Comparison, margin: float) -> str:
    intervals = [one.interval for one in found.differences if one.interval]
    if not intervals or found.has_weak_reference:
        return NOT_TESTABLE
    if found.is_equivalent(margin):
        return "yes"
    if any(low > margin or high < -margin for low, high in intervals):
        return "no"
    return "not shown" if found.is_within_reach(margin) else "too few people"


def _best_open_table(study: StudyResults, anls: str) -> Table:
    rows = []
    compared = []
    for cohort in study.cohorts:
        best = best_open(cohort)
        for cell in cohort.cells:
            if best is None or best is non_private_baseline(cell, cohort):
                continue  # Its cost says the same.
            has_cost = (
                non_private_baseline(cell, cohort) or not cell.is_protected or not cell.is_joint
            )
            if cell.model == best.model and not cell.trust and has_cost:
                continue  # It differs only in training, and gives up nothing for privacy.
            found = compare(cell, best, cohort)
            if found:
                compared.append(cell)
                unlike = ["each site has a model of its own"] * (not cell.is_joint)
                unlike += ["another model or other features"] * (cell.model != best.model)
                rows.append(_compared(found, [*unlike, *found.caveats()]))
    headings = ["Run", "Best open model", "Difference", "95% interval", _MACRO_F1, CAVEAT]
    note = (
        f"{_scores_compared(compared, anls)}, less that of the run with no epsilon that is best on "
        "validation. This is what the choice of a run gives up in all, and not the cost of its "
        "protection. The interval is a paired bootstrap over test people."
    )
    return Table("best-open", "Beside the best open model", note, headings, rows)


def _wilcoxon_table(costs: list[Comparison]) -> Table:
    by_strategy: dict[str, list[Comparison]] = {}
    for found in costs:
        cell = found.cell
        if cell.setting == "federated" and not cell.trust and found.is_testable:
            for name in (cell.config["strategy"]["class_path"].rpartition(".")[2], "Any"):
                by_strategy.setdefault(name, []).append(found)
    rows = [_wilcoxon_row(name, by_strategy[name]) for name in sorted(by_strategy)]
    note = (
        "A pair is one model: its federated setting that is best on validation, against its "
        "centralized one. The p tests that, over models, the differences are centred on zero. "
        "No significant difference is not proof of no difference."
    )
    return Table(
        "wilcoxon",
        "Wilcoxon test of federated against centralized",
        note,
        ["Strategy", "Pairs", "Mean difference", _NO_DIFFERENCE, "Warning"],
        rows,
        is_shown=not all(row[-1] for row in rows),
    )


def _wilcoxon_row(name: str, costs: list[Comparison]) -> list[str]:
    models = grouped(costs, lambda found: (found.cell.model, found.cell.data))
    gaps = [max(own, key=lambda found: found.cell.validation).main.value for own in models]
    p = p_value(intervals.wilcoxon_p(gaps))
    is_few = np.count_nonzero(gaps) < intervals.LEAST_WILCOXON_PAIRS
    warning = "too few pairs to ever reach significance" if is_few else ""
    return [name, str(len(gaps)), number(fmean(gaps)), p, warning]
