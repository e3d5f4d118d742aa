"""Scores on parts of the test set: sources, outcomes, the file's own labels and subgroups."""

from collections.abc import Iterator, Sequence
from typing import Any

from fedmental.analysis.answers import LEAST_PEOPLE, Answers, count_people, where
from fedmental.analysis.bootstrap import percentile_interval
from fedmental.analysis.cells import Cell, StudyResults
from fedmental.analysis.exporting import Table
from fedmental.analysis.formatting import NOT_TESTABLE, NOTHING, WITHHELD, mean, number, span
from fedmental.analysis.seeds import Seed, scores_of

_PARTS = ("test_sets", "by_source", "by_outcome")


def part_tables(study: StudyResults) -> Iterator[Table]:
    yield from _by_source_and_outcome(study)
    yield from _by_label(study)
    yield from _by_group(study)


def _names(cell: Cell, key: str) -> list[str]:
    return list(dict.fromkeys(name for run in cell.runs for name in run.result.get(key) or ()))


def _by_source_and_outcome(study: StudyResults) -> Iterator[Table]:
    rows = []
    has_anls = False
    for cell in study.cells:
        for key in _PARTS:
            names = _names(cell, key)
            if len(names) > 1:
                has_anls |= cell.metric == "anls"
                rows += [_part_row(cell, key, name) for name in names]
    if not rows:
        return
    score = "The score is ANLS for surveys and macro-F1 for posts. " if has_anls else ""
    note = f"{score}A part's constant answer is the commonest in training for that part."
    if any(WITHHELD in row[2:] for row in rows):
        note += f" Sites of under {LEAST_PEOPLE} test people are withheld."
    headings = ["Run", "Part", "Score", "Accuracy", "Constant answer's score"]
    headings += ["Macro-F1", "Constant answer's macro-F1"]
    repeats = set() if has_anls else {"Score", "Constant answer's score"}
    yield Table("parts", "By source and outcome", note, headings, rows, csv_only=repeats, grouped=1)


def _part_row(cell: Cell, key: str, name: str) -> list[str]:
    if name in cell.withheld:
        return [cell.label, name, *[WITHHELD] * 5]
    seeds = cell.seeds.values()
    baseline = "constant" if cell.metric == "anls" else "source_only"
    ours = [_part_scores(seed, key, name) for seed in seeds]
    guessed = [_stored_scores(seed, key, name, baseline) for seed in seeds]

    def shown(each: list[dict[str, float]], metric: str) -> str:
        return mean([scores[metric] for scores in each if metric in scores])

    return [
        cell.label,
        name,
        shown(ours, cell.metric),
        shown(ours, "accuracy"),
        shown(guessed, cell.metric),
        shown(ours, "macro_f1"),
        shown(guessed, "macro_f1"),
    ]


def _part_scores(seed: Seed, key: str, name: str) -> dict[str, float]:
    """`predictions.csv` does not say who is in a named test set, so those are means over folds."""
    if not seed.is_pooled or key == "test_sets":
        return _stored_scores(seed, key, name, "test")
    if key == "by_source":
        return scores_of(where(seed.answers, "source", name))
    return scores_of([answers for answers in seed.answers if answers.outcome == name])


def _stored_scores(seed: Seed, key: str, name: str, part: str) -> dict[str, float]:
    def stored(metric: str) -> float | None:
        return seed.stored(lambda result: result[key].get(name, {}).get(part, {}).get(metric))

    found = {metric: stored(metric) for metric in ("anls", "accuracy", "macro_f1")}
    return {metric: value for metric, value in found.items() if value is not None}


def _by_label(study: StudyResults) -> Iterator[Table]:
    cells = [cell for cell in study.cells if len(_names(cell, "recall_by_label")) > 2]
    labels = sorted({label for cell in cells for label in _names(cell, "recall_by_label")})
    rows = []
    for cell in cells:
        recalls = [[_recall(seed, label) for seed in cell.seeds.values()] for label in labels]
        means = [mean([recall for recall in own if recall is not None]) for own in recalls]
        rows.append([cell.label, *means, number(cell.mean())])
    if rows:
        note = "The share of test users with each of the file's own labels who got the right class."
        headings = ["Run", *labels, "Macro-F1 on all"]
        yield Table("recall-by-label", "Recall by label", note, headings, rows)


def _recall(seed: Seed, label: str) -> float | None:
    if not seed.is_pooled:
        return seed.score("recall_by_label", label)
    return scores_of(where(seed.answers, "file_label", label)).get("accuracy")


def _by_group(study: StudyResults) -> Iterator[Table]:
    grouped = [cell for cell in study.cells if _has_groups(cell)]
    rows = [row for cell in grouped for row in _group_rows(cell, study)]
    if not rows:
        return
    has_anls = any(cell.metric == "anls" for cell in grouped)
    score = "The score is ANLS for surveys and macro-F1 for posts. " if has_anls else ""
    note = (
        f"{score}Test rows of all seeds together, with a bootstrap over people. Groups of under "
        f"{LEAST_PEOPLE} people are withheld."
    )
    headings = ["Run", "Group", "People", "Score", "95% interval"]
    headings += ["Macro-F1", "Macro-F1, 95% interval", "Sensitivity", "Specificity"]
    repeats = set() if has_anls else {"Score", "95% interval"}
    yield Table("groups", "By subgroup", note, headings, rows, csv_only=repeats, grouped=1)


def _has_groups(cell: Cell) -> bool:
    return bool(cell.answers) and all("group" in answers.columns for answers in cell.answers)


def _group_rows(cell: Cell, study: StudyResults) -> Iterator[list[str]]:
    tested = cell.pooled_answers()
    for group in sorted({group for answers in tested for group in answers.columns["group"]}):
        own = where(tested, "group", group)
        people = count_people(own)
        shown = [WITHHELD, "", WITHHELD, "", NOTHING, NOTHING]
        if people >= LEAST_PEOPLE:
            shown = _group_scores(own, cell, study)
        yield [cell.label, group or "(none given)", str(people), *shown]


def _group_scores(own: Sequence[Answers], cell: Cell, study: StudyResults) -> list[Any]:
    scores = scores_of(own)
    draws = study.cohort(cell).bootstrap.draws(own, ranked=False)
    shown = []
    for metric in (cell.metric, "macro_f1"):
        interval = NOT_TESTABLE if cell.is_constant else span(percentile_interval(draws[metric]))
        shown += [number(scores[metric]), interval]
    return [*shown, number(scores.get("sensitivity")), number(scores.get("specificity"))]
