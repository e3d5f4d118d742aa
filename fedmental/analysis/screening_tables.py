"""The report's tables of who was found and who was missed."""

from collections.abc import Iterator
from statistics import fmean

from fedmental.analysis.answers import Answers, Target
from fedmental.analysis.cells import Cell, Cohort, StudyResults
from fedmental.analysis.exporting import Table
from fedmental.analysis.formatting import NOTHING, with_span
from fedmental.analysis.score_tables import marked_label
from fedmental.analysis.screening import Share, auroc, screening


def screening_tables(study: StudyResults) -> Iterator[Table]:
    rows = []
    for cohort in study.cohorts:
        for target in dict.fromkeys(one for cell in cohort.cells for one in cell.targets):
            cells = [cell for cell in cohort.cells if target in cell.targets]
            rows += [_screening_row(cell, target, cohort) for cell in cells]
    if not rows:
        return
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
    seeds = cell.answers_on(target)
    cases = fmean(answers.is_case(target).sum() for answers in seeds)
    found = screening(cell, target, cohort)
    return [
        target.name,
        marked_label(cell),
        f"{_count(cases)} of {_count(fmean(map(len, seeds)))}",
        *map(_shown, (found.sensitivity, found.specificity, found.precision)),
        with_span(auroc(cell, target), cohort.interval(cell, target)),
    ]


def _shown(share: Share | None) -> str:
    return with_span(share.value, share.interval) if share else NOTHING


def _count(people: float) -> str:
    """A mean over seeds need not be whole."""
    return f"{people:,.1f}".removesuffix(".0")


def confusion_tables(study: StudyResults) -> Iterator[Table]:
    """One for each set of classes."""
    rows_of: dict[tuple[str, ...], list[list[str]]] = {}
    for cell in study.cells:
        for answers in cell.pooled_answers():
            if answers.outcome not in cell.withheld:
                rows_of.setdefault(answers.classes, []).extend(_confusion_rows(cell, answers))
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


def _confusion_rows(cell: Cell, answers: Answers) -> Iterator[list[str]]:
    matrix = answers.matrix / len(cell.seeds)
    for truth, counts in zip(answers.classes, matrix, strict=True):
        if counts.any():
            yield [cell.label, answers.outcome, truth, *map(_count, counts)]
