"""The report's tables of differences: from a run's open twin, and from the best open model."""

from collections.abc import Iterable, Iterator
from statistics import fmean

import numpy as np

from fedmental.analysis import statistics
from fedmental.analysis.cells import Cell, StudyResults
from fedmental.analysis.differences import Difference, cost, difference, why_no_cost
from fedmental.analysis.exporting import CAVEAT, Table
from fedmental.analysis.formatting import NOT_TESTABLE, NOTHING, number, p_value, span, with_span
from fedmental.analysis.twins import best_open, open_twin

Row = dict[str, str]

_EPSILON = "Epsilon, one person replaced"
_MACRO_F1 = "Macro-F1 difference"
_NO_DIFFERENCE = "p, against no difference"


def difference_tables(study: StudyResults) -> Iterator[Table]:
    protected = [cell for cell in study.cells if cell.is_protected and cell.is_joint]
    costs = {cell: cost(cell, study.cohort(cell)) for cell in protected}
    if costs:
        yield _cost_table(study, costs)
    yield from _best_open_tables(study)
    yield from _wilcoxon_tables([found for found in costs.values() if found])


def _cost_table(study: StudyResults, costs: dict[Cell, Difference | None]) -> Table:
    margin = study.margin
    equivalence = f"p, against a gap of {margin:g} or more"
    headings = ["Run", "Against", "Difference", "95% interval", "p", _NO_DIFFERENCE, equivalence]
    headings += ["Equivalent", "95% over seeds", _MACRO_F1, _EPSILON, CAVEAT]
    rows = []
    for cell, found in costs.items():
        row = {"Run": cell.label, _EPSILON: number(cell.epsilon_replace, ".3g")}
        if found:
            p = p_value(found.equivalence_p(margin))
            row |= _compared(found) | {"Against": found.other.label, "p": p, equivalence: p}
            row[_NO_DIFFERENCE] = p_value(found.difference_p())
            row["Equivalent"] = _verdict(found, margin)
            row["95% over seeds"] = span(found.seed_interval())
            row[CAVEAT] = "; ".join(found.cost_caveats())
        else:
            row["Against"] = ""
            row["Difference"] = "not measured"
            row[CAVEAT] = why_no_cost(cell, study.cohort(cell))
        rows.append(row)
    note = (
        f"{_scores_compared(costs)}, less that of the same model and features without the "
        "protection. The interval is a paired bootstrap over test people, and takes the models as "
        "trained. No p is corrected for the number of comparisons. The p against no difference "
        "tests that the true difference is zero."
    )
    if any(row.get("p", NOTHING) != NOTHING for row in rows):
        note += (
            f" The p against a gap (plain p in the CSV) tests that it is {margin:g} or more either "
            "way, over people and over any seeds. Under 0.05, the two runs are equivalent."
        )
    else:
        note += f" Equivalent would mean that it is shown to be within {margin:g} either way."
    return Table(
        "differences",
        "What each protection costs",
        note,
        headings,
        _cells(rows, headings),
        csv_only={"p"},
        is_shown=any(costs.values()),
    )


def _scores_compared(cells: Iterable[Cell]) -> str:
    names = {cell.metric_name for cell in cells}
    if len(names) > 1:
        return "A run's score (macro-F1 for posts, ANLS for surveys)"
    return "A run's ANLS" if names == {"ANLS"} else "A run's macro-F1"


def _compared(found: Difference) -> Row:
    row = {
        "Difference": number(found.mean()),
        "95% interval": span(found.interval()) if found.is_testable else NOT_TESTABLE,
    }
    if found.cell.metric != "macro_f1":
        row[_MACRO_F1] = with_span(found.mean("macro_f1"), found.interval("macro_f1"))
    return row


def _verdict(found: Difference, margin: float) -> str:
    intervals = list(filter(None, map(found.interval, found.metrics)))
    if not intervals or found.has_weak_reference:
        return NOT_TESTABLE
    if found.is_equivalent(margin):
        return "yes"
    if any(low > margin or high < -margin for low, high in intervals):
        return "no"
    return "not shown" if found.is_within_reach(margin) else "too few people"


def _cells(rows: list[Row], headings: list[str]) -> list[list[str]]:
    return [[row.get(heading, NOTHING) for heading in headings] for row in rows]


def _best_open_tables(study: StudyResults) -> Iterator[Table]:
    rows = []
    compared = []
    for cohort in study.cohorts:
        best = best_open(cohort)
        for cell in cohort.cells:
            if best is None or best is open_twin(cell, cohort):
                continue  # Its cost says the same.
            if cell.model == best.model and not cell.trust:
                continue  # It differs only in training, and gives up nothing for privacy.
            found = difference(cell, best, cohort)
            if found:
                compared.append(cell)
                rows.append(_best_open_row(found))
    if not rows:
        return
    headings = ["Run", "Best open model", "Difference", "95% interval", _MACRO_F1, CAVEAT]
    note = (
        f"{_scores_compared(compared)}, less that of the run with no epsilon that is best on "
        "validation. This is what the choice of a run gives up in all, and not the cost of its "
        "protection. The interval is a paired bootstrap over test people."
    )
    yield Table("best-open", "Beside the best open model", note, headings, _cells(rows, headings))


def _best_open_row(found: Difference) -> Row:
    caveats = list(found.caveats())
    if found.cell.model != found.other.model:
        caveats.insert(0, "another model or other features")
    if not found.cell.is_joint:
        caveats.insert(0, "each site has a model of its own")
    row = {"Run": found.cell.label, "Best open model": found.other.label}
    return row | _compared(found) | {CAVEAT: "; ".join(caveats)}


def _wilcoxon_tables(costs: list[Difference]) -> Iterator[Table]:
    by_strategy: dict[str, dict[str, list[Difference]]] = {}
    for found in costs:
        cell = found.cell
        if cell.setting == "federated" and not cell.trust and found.is_testable:
            for name in (cell.config["strategy"]["class_path"].rpartition(".")[2], "Any"):
                models = by_strategy.setdefault(name, {})
                models.setdefault(cell.model + cell.data, []).append(found)
    if not by_strategy:
        return
    rows = [_wilcoxon_row(name, by_strategy[name].values()) for name in sorted(by_strategy)]
    note = (
        "A pair is one model: its federated setting that is best on validation, against its "
        "centralized one. The p tests that, over models, the differences are centred on zero. "
        "No significant difference is not proof of no difference."
    )
    yield Table(
        "wilcoxon",
        "Wilcoxon test of federated against centralized",
        note,
        ["Strategy", "Pairs", "Mean difference", "p", _NO_DIFFERENCE, "Warning"],
        rows,
        csv_only={"p"},
        is_shown=not all(row[-1] for row in rows),
    )


def _wilcoxon_row(name: str, models: Iterable[list[Difference]]) -> list[str]:
    gaps = [max(own, key=lambda found: found.cell.mean("validation")).mean() for own in models]
    p = p_value(statistics.wilcoxon_p(gaps))
    is_few = np.count_nonzero(gaps) < statistics.LEAST_WILCOXON_PAIRS
    warning = "too few pairs to ever reach significance" if is_few else ""
    return [name, str(len(gaps)), number(fmean(gaps)), p, p, warning]
