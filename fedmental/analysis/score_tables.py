"""The report's tables of scores, and of differences between them."""

from collections.abc import Iterator, Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np

from fedmental.analysis import statistics
from fedmental.analysis.cells import Cell, StudyResults
from fedmental.analysis.comparison import BASELINES, TASKS
from fedmental.analysis.exporting import Table

_LEAST_GROUP = 5


def number(value: float | None, form: str = ".3f") -> str:
    return "n/a" if value is None else format(value, form)


def _range(interval: statistics.Interval | None) -> str:
    return "n/a" if interval is None else f"{interval[0]:.3f} to {interval[1]:.3f}"


def _mean(scores: dict[int, float]) -> str:
    return number(fmean(scores.values()) if scores else None)


def score_tables(study: StudyResults) -> Iterator[Table]:
    for task, (tested, names) in TASKS.items():
        groups: dict[str, list[Cell]] = {}
        for cell in study.cells:
            if cell.first.get("task", "posts") == task:
                groups.setdefault(repr((cell.data, cell.scores("constant"))), []).append(cell)
        rows, baselines = list[list[str]](), set()
        for group in groups.values():
            rows += [_score_row(cell, "test", list(names)) for cell in group]
            for part in BASELINES:
                if part in group[0].first:
                    baselines.add(len(rows))
                    rows.append(_score_row(group[0], part, list(names)))
        if rows:
            first, *others = names.values()
            headings = ["Run", "Seeds", first, "95% over seeds", "95% over people", *others]
            note = (
                "Means over seeds, with the SD. The first interval is Student's over seeds, and "
                "the second a bootstrap over test people. Seeds share people, so the first is too "
                "narrow for new data. Runs stand above the constant answer on their test set."
            )
            yield Table(f"scores-{task}", f"Scores on {tested}", note, headings, rows, baselines)


def _score_row(cell: Cell, part: str, metrics: list[str]) -> list[str]:
    scores, label = list(cell.scores(part).values()), BASELINES.get(part, "")
    if part == "test":
        constant = sum(run.result.get("constant_answer", False) for run in cell.runs)
        label = cell.label + (
            f" (one answer for all in {constant} of {len(scores)})" * (constant > 0)
        )
    return [
        label,
        str(len(scores)),
        number(fmean(scores)) + (f" ± {stdev(scores):.3f}" if len(scores) > 1 else ""),
        _range(statistics.mean_interval(scores)),
        _range(statistics.bootstrap_interval(cell.predictions)) if part == "test" else "",
        *(_mean(cell.scores(part, metric)) for metric in metrics[1:]),
    ]


def paired_differences(cell: Cell, reference: Cell) -> list[float]:
    theirs = reference.scores()
    return [score - theirs[seed] for seed, score in cell.scores().items() if seed in theirs]


def difference_tables(study: StudyResults) -> Iterator[Table]:
    rows, by_strategy = [], dict[str, dict[Cell, list[Cell]]]()
    for cell in study.cells:
        if (pooled := study.reference(cell)) and (gaps := paired_differences(cell, pooled)):
            p = statistics.equivalence_p(gaps, study.margin)
            verdict = "needs 2 seeds" if p is None else "yes" if p < 0.05 else "not shown"
            cells = [
                number(fmean(gaps)),
                _range(statistics.mean_interval(gaps)),
                number(p),
                verdict,
            ]
            rows.append([cell.label, pooled.label, *cells])
            if (
                cell.first["setting"] == "federated"
                and not cell.trust
                and cell.model == pooled.model
            ):
                for name in (cell.config["strategy"]["class_path"].rpartition(".")[2], "Any"):
                    by_strategy.setdefault(name, {}).setdefault(pooled, []).append(cell)
    if rows:
        note = (
            "Paired by seed, so on the same test people. Equivalent means that two one-sided "
            f"t-tests put the difference within {study.margin:g} either way, at the 5% level."
        )
        headings = ["Run", "Against", "Difference", "95% interval", "p", "Equivalent"]
        yield Table("differences", "What each setting costs", note, headings, rows)
    if by_strategy:
        note = (
            "A pair is one model: its federated setting that is best on validation, against its "
            "centralized one. No significant difference is not proof of no difference."
        )
        rows = [_wilcoxon_row(name, by_strategy[name]) for name in sorted(by_strategy)]
        headings = ["Strategy", "Pairs", "Mean difference", "p", "Warning"]
        yield Table(
            "wilcoxon", "Wilcoxon test of federated against centralized", note, headings, rows
        )


def _wilcoxon_row(name: str, models: dict[Cell, list[Cell]]) -> list[str]:
    gaps = [
        fmean(paired_differences(max(own, key=lambda cell: cell.mean("validation")), pooled))
        for pooled, own in models.items()
    ]
    few = np.count_nonzero(gaps) < statistics.LEAST_WILCOXON_PAIRS
    warning = "too few pairs to ever reach significance" * bool(few)
    return [name, str(len(gaps)), number(fmean(gaps)), number(statistics.wilcoxon_p(gaps)), warning]


def tuning_tables(study: StudyResults) -> Iterator[Table]:
    if tuned := [cell for cell in study.tried if cell.tuned]:
        rows = [[c.label, number(c.mean("validation")), "kept" * (c in study.cells)] for c in tuned]
        note = (
            "Tuned options are chosen on validation scores. The others' test scores are not shown."
        )
        yield Table("tuning", "Settings tried", note, ["Run", "Validation score", "Choice"], rows)


def part_tables(study: StudyResults) -> Iterator[Table]:
    """Scores on parts of the test set."""
    rows = []
    for cell in study.cells:
        for key in ("test_sets", "by_source", "by_outcome"):
            for name in (
                (parts := cell.first.get(key, {})) if len(cell.first.get(key, {})) > 1 else ()
            ):
                own = [run.result[key][name] for run in cell.runs if name in run.result[key]]
                baseline = "constant" if "constant" in parts[name] else "source_only"
                scores = [("test", cell.metric), ("test", "accuracy"), (baseline, cell.metric)]
                means = [number(fmean(one[part][score] for one in own)) for part, score in scores]
                rows.append([cell.label, name, *means])
    if rows:
        note = "The score is ANLS for surveys and macro-F1 for posts."
        headings = ["Run", "Part", "Score", "Accuracy", "Constant answer's score"]
        yield Table("parts", "By source and outcome", note, headings, rows)

    labelled = [cell for cell in study.cells if len(cell.first.get("recall_by_label", ())) > 2]
    if labels := sorted({label for cell in labelled for label in cell.first["recall_by_label"]}):
        rows = [
            [c.label, *(_mean(c.scores("recall_by_label", n)) for n in labels)] for c in labelled
        ]
        note = "The share of test users with each of the file's own labels who got the right class."
        yield Table("recall-by-label", "Recall by label", note, ["Run", *labels], rows)

    if rows := [row for cell in study.cells for row in _group_rows(cell)]:
        note = (
            f"Test rows of all seeds together. Groups of under {_LEAST_GROUP} people are withheld."
        )
        yield Table(
            "groups", "By subgroup", note, ["Run", "Group", "People", "Score", "95% interval"], rows
        )


def _group_rows(cell: Cell) -> Iterator[Any]:
    rows: Sequence[dict[str, str]] = [
        row for own in cell.predictions for row in own if "group" in row
    ]
    for group in sorted({row["group"] for row in rows}):
        own = [row for row in rows if row["group"] == group]
        people = len({row["id"] for row in own})
        scores = ["withheld", ""]
        if people >= _LEAST_GROUP:
            score = statistics.scorer(own)(np.ones(len(own)))
            scores = [number(score), _range(statistics.bootstrap_interval([own]))]
        yield [cell.label, group or "(none given)", str(people), *scores]
