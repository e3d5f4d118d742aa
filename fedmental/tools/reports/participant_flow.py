"""Participant flow: who was left out, and how many of each class trained, validated and tested."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedmental.metrics.predictions import concatenate
from fedmental.runs.folder import LABEL
from fedmental.tools.reports.cells import Cell, StudyResults
from fedmental.tools.reports.comparison import grouped
from fedmental.tools.reports.files import Table
from fedmental.tools.reports.formatting import NOTHING, WITHHELD

_SIDES = {"train": "Training", "validation": "Validation", "test": "Test"}
_EVER = "Tested in any run"


def flow_tables(study: StudyResults) -> Iterator[Table]:
    """Tabulate the people in each split by class, and what was dropped before training."""
    alike = list(_alike(study))
    flow = [[name, *row] for name, cells in alike for row in _flow_rows(cells)]
    left_out = [[name, *row] for name, cells in alike for row in _left_out_rows(cells)]
    note = "Each run's people, by class. Where runs differ, the least and the most."
    if any(cell.metric == "anls" for cell in study.cells):
        note += " A survey's sample is one person's answer to one outcome."
    if any(cell.first.class_counts is None for cell in study.cells):
        note += " A gap is a count that the run did not store."
    is_repeated = any(len(cell.runs) > 1 for cell in study.cells)
    yield Table(
        "flow",
        "Participant flow",
        note,
        ["Data", "Outcome", "Who", *_SIDES.values(), _EVER],
        flow,
        csv_only=set() if is_repeated else {_EVER},
        grouped=2,
    )
    note = "Dropped before training, and not counted above."
    yield Table("left-out", "Left out", note, ["Data", "Cause", "Count"], left_out, grouped=1)


def _alike(study: StudyResults) -> Iterator[tuple[str, list[Cell]]]:
    """Cells that share their people, under the data's name; with a run's, where names repeat."""
    groups = grouped(study.cells, lambda cell: (cell.data, cell.training_cap))
    names = [study.cohort(cells[0]).name for cells in groups]
    for name, cells in zip(names, groups, strict=True):
        yield name if names.count(name) == 1 else f"{name}, as in {cells[0].label}", cells


def _flow_rows(cells: Sequence[Cell]) -> Iterator[list[str]]:
    results = [run.record for cell in cells for run in cell.runs]
    # Cells share their people at a seed and fold, so one stands for all.
    seeds = {(at, frozenset(seed.folds)): seed for cell in cells for at, seed in cell.seeds.items()}
    tested = concatenate(predictions for seed in seeds.values() for predictions in seed.predictions)
    totals = [_range([result.counts.get(side) for result in results]) for side in _SIDES]
    ever = sum(predictions.count_people() for predictions in tested)
    who = "all samples" if cells[0].metric == "anls" else "everybody"
    yield ["", who, *totals, f"{ever:,}" if tested else NOTHING]
    for predictions in tested:
        if any(predictions.outcome in cell.withheld["outcome"] for cell in cells):
            yield [predictions.outcome, "each class", *[WITHHELD] * (len(_SIDES) + 1)]
            continue
        for number, name in enumerate(predictions.classes):
            own = predictions.take(predictions.columns["truth"] == number)
            counts = [_class_counts(cells, predictions.outcome, side, name) for side in _SIDES]
            who = f"{name} (at risk)" if name in predictions.at_risk else name
            yield [predictions.outcome, who, *counts, f"{own.count_people():,}"]


def _class_counts(cells: Sequence[Cell], outcome: str, side: str, name: str) -> str:
    counts = []
    for cell in cells:
        mechanism = cell.first.privacy and cell.first.privacy.mechanism
        if side == "train" and outcome and cell.trust and mechanism != "dp-sgd":
            continue  # Its training answers are randomised or synthetic, and so are their counts.
        counts += [
            run.record.people_by_class(outcome or LABEL, side).get(name) for run in cell.runs
        ]
    if side == "test" and not any(counts):
        for one in (one for cell in cells for one in cell.predictions_on(outcome)):
            counts.append(one.count_people(np.isin(one.columns["truth"], one.numbers([name]))))
    return _range(counts) if counts else WITHHELD


def _left_out_rows(cells: Sequence[Cell]) -> Iterator[list[str]]:
    dropped = [run.record.data.dropped for cell in cells for run in cell.runs]
    for cause in dict.fromkeys(cause for own in dropped for cause in own):
        yield [cause, _range([own.get(cause, 0) for own in dropped])]


def _range(counts: Sequence[float | None]) -> str:
    known = [count for count in counts if count is not None]
    if not known:
        return NOTHING
    if min(known) == max(known):
        return f"{known[0]:,}"
    return f"{min(known):,} to {max(known):,}"
