"""The report's section on who was found and who was missed."""

from collections.abc import Iterator
from statistics import fmean

import numpy as np

from fedmental.metrics.groups import Estimate, share_over_seeds
from fedmental.metrics.predictions import Predictions, Target, concatenate, pool_shared
from fedmental.metrics.ranking import curve_areas
from fedmental.tools.reports.cells import Cell, Cohort, StudyResults
from fedmental.tools.reports.files import Table
from fedmental.tools.reports.formatting import NOTHING, estimate_text, mean_count, with_span
from fedmental.tools.reports.intervals import binned_error
from fedmental.tools.reports.score_tables import marked_label


def screening(cell: Cell, target: Target, cohort: Cohort) -> list[Estimate]:
    """Compute a setting's sensitivity, specificity and precision for one target, in that order."""
    seeds = cell.predictions_on(target.outcome)
    people = [cohort.bootstrap.places(predictions) for predictions in seeds]
    is_case = [predictions.is_case(target) for predictions in seeds]
    is_flagged = [predictions.is_flagged(target) for predictions in seeds]
    return [
        share_over_seeds(is_flagged, is_case, people),
        share_over_seeds([~one for one in is_flagged], [~one for one in is_case], people),
        share_over_seeds(is_case, is_flagged, people),
    ]


def ranked_seeds(cell: Cell, target: Target) -> list[Predictions]:
    """Return the seeds' predictions that have probabilities, and both cases and others."""
    scored = [one for one in cell.predictions_on(target.outcome) if one.has_probabilities]
    return [one for one in scored if 0 < one.is_case(target).sum() < len(one)]


def calibration_error(cell: Cell) -> float | None:
    """Return a setting's expected calibration error, as a mean over seeds and outcomes.

    The people of a shared outcome are pooled. Seeds are not, since their errors would cancel.
    """
    errors = []
    pooled = [one for seed in cell.seeds.values() for one in pool_shared(seed.predictions)]
    for predictions in pooled:
        columns = predictions.columns
        if predictions.has_probabilities:
            pairs = [
                (predictions.risk(one), predictions.is_case(one)) for one in predictions.targets
            ]
            errors.append(fmean(binned_error(*pair) for pair in pairs))
        elif "probability" in columns:  # Only that of the answer was stored.
            is_right = columns["truth"] == columns["prediction"]
            errors.append(binned_error(columns["probability"], is_right))
    return fmean(errors) if errors else None


def screening_tables(study: StudyResults) -> Iterator[Table]:
    """Tabulate sensitivity, specificity, precision and AUROC for each target and setting."""
    rows = []
    for cohort in study.cohorts:
        for target in dict.fromkeys(one for cell in cohort.cells for one in cell.targets):
            cells = [cell for cell in cohort.cells if target in cell.targets]
            rows += [_screening_row(cell, target, cohort) for cell in cells]
    note = (
        "At each run's own operating point, with 95% intervals: Wilson's for the shares, and a "
        "bootstrap over people for AUROC. Sensitivity is the share of cases who were flagged, "
        "specificity the share of the others who were not, and precision the share of the "
        "flagged who were cases."
    )
    if any(len(cell.seeds) > 1 for cell in study.cells):
        note += " All are means over seeds, and a person whom several seeds test counts once."
    headings = ["Screening for", "Run", "Cases", "Sensitivity", "Specificity", "Precision", "AUROC"]
    yield Table("screening", "Sensitivity and specificity", note, headings, rows, grouped=1)


def _screening_row(cell: Cell, target: Target, cohort: Cohort) -> list[str]:
    seeds = cell.predictions_on(target.outcome)
    cases = mean_count(one.count_people(one.is_case(target)) for one in seeds)
    ranked = ranked_seeds(cell, target)
    areas = [curve_areas(one.is_case(target), one.risk(target))[0] for one in ranked]
    return [
        target.name,
        marked_label(cell),
        f"{cases} of {mean_count(one.count_people() for one in seeds)}",
        *(estimate_text(one) if one else NOTHING for one in screening(cell, target, cohort)),
        with_span(fmean(areas) if areas else None, cohort.interval(cell, target)),
    ]


def confusion_tables(study: StudyResults) -> Iterator[Table]:
    """Tabulate the confusion matrices, in one table for each set of classes."""
    rows_of: dict[tuple[str, ...], list[list[str]]] = {}
    for cell in study.cells:
        for predictions in concatenate(map(_weighted_by_person, cell.predictions)):
            if predictions.outcome not in cell.withheld["outcome"]:
                matrix = predictions.matrix / len(cell.seeds)
                rows_of.setdefault(predictions.classes, []).extend(
                    [cell.label, predictions.outcome, truth, *(mean_count([one]) for one in counts)]
                    for truth, counts in zip(predictions.classes, matrix, strict=True)
                    if counts.any()
                )
    has_seeds = any(len(cell.seeds) > 1 for cell in study.cells)
    note = "Test people, as means over seeds." if has_seeds else "Test people."
    for at, (classes, rows) in enumerate(rows_of.items(), 1):
        answered = [f"Answered {name}" for name in classes]
        yield Table(
            "confusion" if at == 1 else f"confusion-{at}",
            "Confusion matrix" + (f": {', '.join(classes)}" if len(rows_of) > 1 else ""),
            f"{note} A row is a true class, and a column what the model answered.",
            ["Run", "Outcome", "Truth", *answered, "No allowed answer"],
            rows,
            csv_only={"No allowed answer"} if all(row[-1] == "0" for row in rows) else set(),
            grouped=2,
        )


def _weighted_by_person(predictions: Predictions) -> Predictions:
    """Share each person out over their rows."""
    _, person, rows = np.unique(predictions.people, return_inverse=True, return_counts=True)
    return predictions.with_columns(weight=1 / rows[person])
