"""The report's tables of scores: of each setting, on parts of the test set, and at each site."""

from collections.abc import Iterator, Sequence
from statistics import fmean, stdev
from typing import Any

from fedmental.metrics.predictions import Predictions, where
from fedmental.tools.reports import intervals
from fedmental.tools.reports.bootstrap import percentile_interval
from fedmental.tools.reports.cells import Cell, StudyResults
from fedmental.tools.reports.collaboration import way_name
from fedmental.tools.reports.comparison import BASELINES, TASKS
from fedmental.tools.reports.files import Table
from fedmental.tools.reports.formatting import (
    NOT_TESTABLE,
    NOTHING,
    WITHHELD,
    WITHHELD_NOTE,
    mean,
    number,
    span,
)
from fedmental.tools.reports.group_costs import GROUPS_NOTE, shown_groups
from fedmental.tools.reports.predictions import as_read, count_people
from fedmental.tools.reports.seeds import Seed, scores_of


def score_tables(study: StudyResults) -> Iterator[Table]:
    """Tabulate each setting's test scores and intervals, above its test set's baselines."""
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
    """Return a setting's label, marked if it gave one answer for all or lacks folds."""
    marks = []
    if cell.constant_runs:
        marks.append(f"one answer for all in {cell.constant_runs} of {len(cell.runs)}")
    if cell.missing_folds:
        marks.append(f"only {len(cell.runs)} of {len(cell.runs) + cell.missing_folds} folds")
    return f"{cell.label} ({'; '.join(marks)})" if marks else cell.label


def _scores(cell: Cell, part: str, metrics: list[str], over_people: str) -> list[str]:
    scores = list(cell.scores(part).values())
    spread = f" ± {stdev(scores):.3f}" if len(scores) > 1 else ""
    over_seeds = span(intervals.mean_interval(scores, intervals.SCORE_REACH))
    if over_people == NOT_TESTABLE:
        over_seeds = NOTHING
    others = [mean(cell.scores(part, metric).values()) for metric in metrics[1:]]
    return [str(len(scores)), number(fmean(scores)) + spread, over_seeds, over_people, *others]


def tuning_tables(study: StudyResults) -> Iterator[Table]:
    """Tabulate the validation score of each tuned setting, and which were kept."""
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


_PARTS = ("test_sets", "by_source", "by_outcome")


def part_tables(study: StudyResults) -> Iterator[Table]:
    """Tabulate scores by source and outcome, by the file's own labels, and by subgroup."""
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
        note += f" {WITHHELD_NOTE}"
    headings = ["Run", "Part", "Score", "Accuracy", "Constant answer's score"]
    headings += ["Macro-F1", "Constant answer's macro-F1"]
    repeats = set() if has_anls else {"Score", "Constant answer's score"}
    yield Table("parts", "By source and outcome", note, headings, rows, csv_only=repeats, grouped=1)


def _part_row(cell: Cell, key: str, name: str) -> list[str]:
    if key == "test_sets":  # Only the run knows who is in them.
        is_withheld = not all(run.result[key].get(name, {}).get("test") for run in cell.runs)
    else:
        is_withheld = as_read(name) in cell.withheld[key.removeprefix("by_")]
    if is_withheld:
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
        return scores_of(where(seed.predictions, "source", name))
    return scores_of(
        [predictions for predictions in seed.predictions if predictions.outcome == name]
    )


def _stored_scores(seed: Seed, key: str, name: str, part: str) -> dict[str, float]:
    def stored(metric: str) -> float | None:
        return seed.stored(lambda result: (result[key].get(name, {}).get(part) or {}).get(metric))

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
    return scores_of(where(seed.predictions, "file_label", label)).get("accuracy")


def _by_group(study: StudyResults) -> Iterator[Table]:
    grouped = [cell for cell in study.cells if _has_groups(cell)]
    rows = [row for cell in grouped for row in _group_rows(cell, study)]
    if not rows:
        return
    has_anls = any(cell.metric == "anls" for cell in grouped)
    score = "The score is ANLS for surveys and macro-F1 for posts. " if has_anls else ""
    note = f"{score}Test rows of all seeds together, with a bootstrap over people. {GROUPS_NOTE}"
    headings = ["Run", "Group", "People", "Score", "95% interval"]
    headings += ["Macro-F1", "Macro-F1, 95% interval", "Sensitivity", "Specificity"]
    repeats = set() if has_anls else {"Score", "95% interval"}
    yield Table("groups", "By subgroup", note, headings, rows, csv_only=repeats, grouped=1)


def _has_groups(cell: Cell) -> bool:
    return bool(cell.predictions) and all(
        "group" in predictions.columns for predictions in cell.predictions
    )


def _group_rows(cell: Cell, study: StudyResults) -> Iterator[list[str]]:
    for group, own in shown_groups(cell.all_seeds_predictions()).items():
        shown = [WITHHELD, WITHHELD, "", WITHHELD, "", NOTHING, NOTHING]
        if own:
            shown = [str(count_people(own)), *_group_scores(own, cell, study)]
        yield [cell.label, group or "(none given)", *shown]


def _group_scores(own: Sequence[Predictions], cell: Cell, study: StudyResults) -> list[Any]:
    scores = scores_of(own)
    draws = study.cohort(cell).bootstrap.draws(own, ranked=False)
    shown = []
    for metric in (cell.metric, "macro_f1"):
        interval = NOT_TESTABLE if cell.is_constant else span(percentile_interval(draws[metric]))
        shown += [number(scores[metric]), interval]
    return [*shown, number(scores.get("sensitivity")), number(scores.get("specificity"))]


Scores = dict[str, Any]

_HEADINGS = ["Run", "Way", "Site", "Training", "Test", "AUROC"]
_HEADINGS += ["Macro-F1", "Constant answer's macro-F1", "ANLS", "Constant answer's ANLS", "Lean"]


def site_tables(study: StudyResults) -> Iterator[Table]:
    """Tabulate each setting's scores at each site, beside the constant answer's."""
    cells = [cell for cell in study.cells if cell.has_sites]
    rows = [_row(cell, site) for cell in cells for site in _sites(cell)]
    if rows:
        yield Table("sites", "By site", " ".join(_site_note(cells)), _HEADINGS, rows, grouped=2)


def _site_note(cells: Sequence[Cell]) -> Iterator[str]:
    yield "Training and Test count people, or a survey's samples."
    if any(len(cell.seeds) > 1 for cell in cells):
        yield "All are means over seeds."
    if any(cell.site_model == "personal" for cell in cells):
        yield "Lean is how far a site's personal model leans on the joint one, from 0 to 1."
    yield WITHHELD_NOTE


def _sites(cell: Cell) -> list[str]:
    """A run that leaves sites out tests nobody at the others."""
    found = set()
    for seed in cell.seeds.values():
        for site, folds in seed.stored_sites.items():
            if not cell.left_out or any(fold["samples"] for fold in folds):
                found.add(site)
    return sorted(found)


def _row(cell: Cell, site: str) -> list[str]:
    seeds = [seed for seed in cell.seeds.values() if site in seed.stored_sites]
    folds = [fold for seed in seeds for fold in seed.stored_sites[site]]
    trained = _count([fold.get("train") for fold in folds])
    tested = _count([sum(fold["samples"] for fold in seed.stored_sites[site]) for seed in seeds])
    ours = [_test_scores(seed, site) for seed in seeds]
    constant = [fold.get("constant") for fold in folds]
    scores = [NOTHING, WITHHELD, NOTHING, NOTHING, NOTHING]
    if any(ours) and site not in cell.withheld["site"]:
        scores = [_mean(ours, "auroc")]
        for metric in ("macro_f1", "anls"):
            scores += [_mean(ours, metric), _mean(constant, metric)]
    return [cell.label, way_name(cell), site, trained, tested, *scores, _mean(folds, "lean")]


def _test_scores(seed: Seed, site: str) -> Scores | None:
    if not seed.is_pooled:
        return seed.stored_sites[site][0]["test"]
    tested = seed.by_site.get(site, [])
    return scores_of(tested) if tested else None


def _mean(each: Sequence[Scores | None], key: str) -> str:
    return mean([scores[key] for scores in each if scores and scores.get(key) is not None])


def _count(counts: Sequence[int | None]) -> str:
    known = [count for count in counts if count is not None]
    return f"{fmean(known):,.1f}".removesuffix(".0") if known else NOTHING
