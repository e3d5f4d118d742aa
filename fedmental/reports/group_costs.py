"""The report's table of what privacy costs each subgroup."""

from collections.abc import Iterator

from fedmental.metrics.groups import FEWEST_IN_A_GROUP
from fedmental.metrics.predictions import Predictions, concatenate, where
from fedmental.reports.bootstrap import percentile_interval
from fedmental.reports.cells import StudyResults
from fedmental.reports.differences import Difference, cost
from fedmental.reports.files import Table
from fedmental.reports.formatting import NOTHING, WITHHELD, span
from fedmental.reports.predictions import count_people
from fedmental.reports.seeds import Seed, scores_of

_METRICS = {"macro_f1": "Macro-F1", "auroc": "AUROC"}


def group_cost_tables(study: StudyResults) -> Iterator[Table]:
    """Tabulate each private setting's paired difference from its baseline, within each group."""
    found = (
        cost(cell, study.cohort(cell)) for cell in study.cells if cell.epsilon and cell.is_joint
    )
    rows = [row for one in found if one and one.is_testable for row in _rows(one)]
    if not rows:
        return
    note = (
        "Each private run's score minus that of the same model without noise, on the same people "
        f"of one group. Below zero, privacy cost that group. Groups of under {FEWEST_IN_A_GROUP} "
        "people are withheld."
    )
    headings = ["Run", "Group", "People"]
    headings += [
        one for name in _METRICS.values() for one in (f"Change in {name}", f"{name}, 95% interval")
    ]
    yield Table("group-costs", "The cost of privacy by subgroup", note, headings, rows, grouped=1)


def _rows(found: Difference) -> Iterator[list[str]]:
    ours, theirs = _tested(found.ours), _tested(found.theirs)
    if not (ours and theirs and all("group" in one.columns for one in ours)):
        return
    # The baseline may have been run without the column, and has the same people.
    group_of = {
        i: g for one in ours for i, g in zip(one.columns["id"], one.columns["group"], strict=True)
    }
    theirs = [
        one.with_columns(group=[group_of.get(i, "") for i in one.columns["id"]]) for one in theirs
    ]
    for group in sorted(set(group_of.values())):
        pair = where(ours, "group", group), where(theirs, "group", group)
        people = count_people(pair[0])
        cells = [WITHHELD, ""] * len(_METRICS)
        if people >= FEWEST_IN_A_GROUP:
            cells = list(_changes(pair, found))
        yield [found.cell.label, group or "(none given)", str(people), *cells]


def _tested(seeds: list[Seed]) -> list[Predictions]:
    return concatenate(one for seed in seeds for one in seed.predictions)


def _changes(pair: tuple[list[Predictions], list[Predictions]], found: Difference) -> Iterator[str]:
    ours, theirs = map(scores_of, pair)
    our_draws, their_draws = map(found.cohort.bootstrap.draws, pair)
    for metric in _METRICS:
        if all(metric in one for one in (ours, theirs, our_draws, their_draws)):
            yield f"{ours[metric] - theirs[metric]:+z.3f}"
            yield span(percentile_interval(our_draws[metric] - their_draws[metric]))
        else:
            yield from (NOTHING, NOTHING)
