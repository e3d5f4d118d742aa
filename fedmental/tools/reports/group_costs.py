"""Which subgroups the report shows, and its table of what privacy costs each."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedmental.metrics.groups import FEWEST_IN_A_CLASS, FEWEST_IN_A_GROUP
from fedmental.metrics.predictions import Predictions, concatenate, split_by
from fedmental.metrics.withholding import withheld, withheld_in_all
from fedmental.tools.reports.cells import StudyResults
from fedmental.tools.reports.differences import Comparison, cost
from fedmental.tools.reports.files import Table
from fedmental.tools.reports.formatting import NOTHING, WITHHELD
from fedmental.tools.reports.paired import paired
from fedmental.tools.reports.predictions import count_people
from fedmental.tools.reports.seeds import scores_of

_METRICS = {"macro_f1": "Macro-F1", "auroc": "AUROC"}
GROUPS_NOTE = (
    f"A group is withheld if it has under {FEWEST_IN_A_GROUP} people, or under {FEWEST_IN_A_CLASS} "
    "who are at risk or who are not, or if it would give such a group away by subtraction."
)


def has_groups(tested: Sequence[Predictions]) -> bool:
    """Whether there are predictions, and all say which group each person is in."""
    return bool(tested) and all("group" in one.columns for one in tested)


def shown_groups(tested: Sequence[Predictions]) -> dict[str, list[Predictions]]:
    """Return each group's predictions, or none if it is withheld."""
    groups = dict(sorted(split_by(tested, "group").items()))

    def people(is_case: bool | None) -> dict[str, list[bytes]]:
        return {name: _people(own, is_case) for name, own in groups.items()}

    hidden = withheld(people(None), FEWEST_IN_A_GROUP)
    if any(one.at_risk for one in tested):
        hidden = withheld_in_all([people(True), people(False)], FEWEST_IN_A_CLASS, hidden)
    return {name: [] if name in hidden else own for name, own in groups.items()}


def _people(tested: Sequence[Predictions], is_case: bool | None) -> list[bytes]:
    """List those who are at risk in some outcome, or who are not in some, or with None all."""
    if is_case is not None:
        tested = [one.take(one.is_case(one.targets[0]) == is_case) for one in tested if one.at_risk]
    return [person for one in tested for person in one.people.tolist()]


def group_cost_tables(study: StudyResults) -> Iterator[Table]:
    """Tabulate each private setting's paired difference from its baseline, within each group."""
    found = (
        cost(cell, study.cohort(cell)) for cell in study.cells if cell.epsilon and cell.is_joint
    )
    rows = [row for one in found if one and one.is_testable for row in _rows(one)]
    note = (
        "Each private run's score minus that of the same model without noise, on the same people "
        f"of one group. Below zero, privacy cost that group. {GROUPS_NOTE}"
    )
    headings = ["Run", "Group", "People"]
    headings += [
        one for name in _METRICS.values() for one in (f"Change in {name}", f"{name}, 95% interval")
    ]
    yield Table("group-costs", "The cost of privacy by subgroup", note, headings, rows, grouped=1)


def _rows(found: Comparison) -> Iterator[list[str]]:
    sides = (found.ours, found.theirs)
    ours, theirs = (concatenate(one for seed in own for one in seed.predictions) for own in sides)
    if not (has_groups(ours) and theirs):
        return
    # The baseline may have been run without the column, and has the same people.
    theirs = [_with_groups(two, one) for one, two in zip(ours, theirs, strict=True)]
    baselines = split_by(theirs, "group")
    for group, own in shown_groups(ours).items():
        cells = [WITHHELD, *[WITHHELD, ""] * len(_METRICS)]
        if own:
            cells = [str(count_people(own)), *_changes((own, baselines.get(group, [])), found)]
        yield [found.cell.label, group or "(none given)", *cells]


def _with_groups(theirs: Predictions, ours: Predictions) -> Predictions:
    """Copy the groups row by row, since one person's rows may be in several."""
    in_order = theirs.take(np.argsort(theirs.people, kind="stable"))
    return in_order.with_columns(
        group=ours.columns["group"][np.argsort(ours.people, kind="stable")]
    )


def _changes(pair: tuple[list[Predictions], list[Predictions]], found: Comparison) -> Iterator[str]:
    ours, theirs = map(scores_of, pair)
    draws = list(map(found.cohort.bootstrap.draws, pair))
    for metric in _METRICS:
        if metric in ours.keys() & theirs.keys() and all(metric in one for one in draws):
            change = paired(metric, {0: (ours[metric], theirs[metric])}, draws)  # Seeds are pooled.
            yield from (f"{change.value:+z.3f}", change.interval_text)
        else:
            yield from (NOTHING, NOTHING)
