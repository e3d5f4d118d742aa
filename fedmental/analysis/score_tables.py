"""The report's main tables: each setting's scores, and the settings that tuning tried."""

from collections.abc import Iterator
from statistics import fmean, stdev

from fedmental.analysis import statistics
from fedmental.analysis.cells import Cell, StudyResults
from fedmental.analysis.comparison import BASELINES, TASKS
from fedmental.analysis.exporting import Table
from fedmental.analysis.formatting import NOT_TESTABLE, NOTHING, mean, number, span


def score_tables(study: StudyResults) -> Iterator[Table]:
    for task, (tested, names) in TASKS.items():
        cells = [cell for cell in study.cells if cell.first.get("task", "posts") == task]
        if not cells:
            continue
        groups: dict[str, list[Cell]] = {}
        for cell in cells:
            groups.setdefault(repr((cell.data, cell.scores("constant"))), []).append(cell)
        rows: list[list[str]] = []
        baselines = set()
        for group in groups.values():
            rows += [_model_row(cell, study, list(names)) for cell in group]
            for part, label in BASELINES.items():
                if part in group[0].first:
                    baselines.add(len(rows))
                    rows.append([label, *_scores(group[0], part, list(names), ""), ""])
        first, *others = names.values()
        headings = ["Run", "Seeds", first, "95% over seeds", "95% over people", *others]
        at = headings.index("AUROC") + 1
        headings.insert(at, "AUROC, 95% over people")
        for row in rows:
            row.insert(at, row.pop())
        has_seeds = any(len(cell.seeds) > 1 for cell in cells)
        yield Table(
            f"scores-{task}",
            f"Scores on {tested}",
            _note(has_seeds, task),
            headings,
            rows,
            baselines,
            csv_only=set() if has_seeds else {"Seeds"},
        )


def _note(has_seeds: bool, task: str) -> str:
    sentences = []
    if has_seeds:
        sentences.append(
            "Means over seeds, with the SD. The interval over seeds is Student's. Seeds share "
            "people, so it is too narrow for new data."
        )
    sentences.append("An interval over people is a bootstrap, which takes the models as trained.")
    if task == "surveys":
        sentences.append("ANLS and accuracy favour the commonest answer, so read macro-F1 too.")
    sentences.append("Runs stand above the constant answer on their test set.")
    return " ".join(sentences)


def _model_row(cell: Cell, study: StudyResults, metrics: list[str]) -> list[str]:
    cohort = study.cohort(cell)
    over_people = NOT_TESTABLE if cell.is_constant else span(cohort.interval(cell))
    scores = _scores(cell, "test", metrics, over_people)
    return [marked_label(cell), *scores, span(cohort.interval(cell, "auroc"))]


def marked_label(cell: Cell) -> str:
    """With what makes its scores mean less."""
    marks = []
    if cell.constant_runs:
        marks.append(f"one answer for all in {cell.constant_runs} of {len(cell.runs)}")
    if cell.missing_folds:
        marks.append(f"only {len(cell.runs)} of {len(cell.runs) + cell.missing_folds} folds")
    return f"{cell.label} ({'; '.join(marks)})" if marks else cell.label


def _scores(cell: Cell, part: str, metrics: list[str], over_people: str) -> list[str]:
    scores = list(cell.scores(part).values())
    spread = f" ± {stdev(scores):.3f}" if len(scores) > 1 else ""
    over_seeds = span(statistics.mean_interval(scores, statistics.SCORE_REACH))
    if over_people == NOT_TESTABLE:
        over_seeds = NOTHING
    others = [mean(cell.scores(part, metric).values()) for metric in metrics[1:]]
    return [str(len(scores)), number(fmean(scores)) + spread, over_seeds, over_people, *others]


def tuning_tables(study: StudyResults) -> Iterator[Table]:
    rows = [
        [
            cell.label,
            mean(cell.scores("validation").values()),
            "kept" if cell in study.cells else "",
        ]
        for cell in study.tried
        if cell.tuned
    ]
    if not rows:
        return
    note = "Tuned options are chosen on validation scores. The others' test scores are not shown."
    if any(cell.folds for cell in study.tried if cell.tuned):
        note += " One fold's validation people are tested in another, which flatters the choice."
    yield Table("tuning", "Settings tried", note, ["Run", "Validation score", "Choice"], rows)
