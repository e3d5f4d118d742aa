"""The report's tables of scores: of each setting, on parts of the test set, and at each site."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean, stdev

from fedmental.metrics.predictions import concatenate
from fedmental.runs.stored_result import Grouping, Scored
from fedmental.tools.reports import intervals
from fedmental.tools.reports.bootstrap import percentile_interval
from fedmental.tools.reports.cells import Cell, StudyResults
from fedmental.tools.reports.collaboration import way_name
from fedmental.tools.reports.comparison import BASELINES, TASKS, grouped
from fedmental.tools.reports.files import Table
from fedmental.tools.reports.formatting import (
    ANLS,
    NOT_TESTABLE,
    NOTHING,
    WITHHELD,
    WITHHELD_NOTE,
    mean,
    mean_count,
    number,
    span,
)
from fedmental.tools.reports.group_costs import GROUPS_NOTE, has_groups, shown_groups
from fedmental.tools.reports.predictions import as_read, count_people
from fedmental.tools.reports.seeds import scores_of


def score_tables(study: StudyResults, anls: str = ANLS) -> Iterator[Table]:
    """Tabulate each setting's test scores and intervals, above its test set's baselines.

    Here and in the other tables, `anls` is what to call a survey's main score.
    """
    for task, (tested, names) in TASKS.items():
        cells = [cell for cell in study.cells if cell.first.task == task]
        if not cells:
            continue
        if "anls" in names and anls != ANLS:
            names = {name: own for name, own in names.items() if name != "accuracy"}
            names["anls"] = "Accuracy"
        rows: list[list[str]] = []
        baselines = set()
        for group in grouped(cells, lambda cell: (cell.data, cell.scores("constant"))):
            rows += [[marked_label(cell), *_scores(cell, "test", names, study)] for cell in group]
            for part, label in BASELINES.items():
                if group[0].first.scores(part):
                    baselines.add(len(rows))
                    rows.append([label, *_scores(group[0], part, names, study)])
        first, *others = names.values()
        headings = ["Run", "Seeds", first, "95% over seeds", "95% over people", *others]
        headings.insert(headings.index("AUROC") + 1, "AUROC, 95% over people")
        has_seeds = any(len(cell.seeds) > 1 for cell in cells)
        yield Table(
            f"scores-{task}",
            f"Scores on {tested}",
            _note(has_seeds, first),
            headings,
            rows,
            baselines,
            csv_only=set() if has_seeds else {"Seeds"},
        )


def _note(has_seeds: bool, main: str) -> str:
    sentences = []
    if has_seeds:
        sentences.append(
            "Means over seeds, with the SD. The interval over seeds is Student's. Seeds share "
            "people, so it is too narrow for new data."
        )
    sentences.append("An interval over people is a bootstrap, which takes the models as trained.")
    if favour := {ANLS: "ANLS and accuracy favour", "Accuracy": "Accuracy favours"}.get(main):
        sentences.append(f"{favour} the commonest answer, so read macro-F1 too.")
    sentences.append("Runs stand above the constant answer on their test set.")
    return " ".join(sentences)


def marked_label(cell: Cell) -> str:
    """Return a setting's label, marked if it gave one answer for all or lacks folds."""
    marks = []
    if cell.constant_runs:
        marks.append(f"one answer for all in {cell.constant_runs} of {len(cell.runs)}")
    if cell.missing_folds:
        marks.append(f"only {len(cell.runs)} of {len(cell.runs) + cell.missing_folds} folds")
    return f"{cell.label} ({'; '.join(marks)})" if marks else cell.label


def _scores(cell: Cell, part: Scored, metrics: Iterable[str], study: StudyResults) -> list[str]:
    """Return the scores of a setting or its baseline, which has no intervals over people."""
    cohort = study.cohort(cell)
    scores = list(cell.scores(part).values())
    spread = f" ± {stdev(scores):.3f}" if len(scores) > 1 else ""
    spans = [NOTHING, NOT_TESTABLE]
    if part != "test" or not cell.is_constant:
        over_people = span(cohort.interval(cell)) if part == "test" else ""
        spans = [span(intervals.mean_interval(scores, intervals.SCORE_REACH)), over_people]
    row = [str(len(scores)), number(fmean(scores)) + spread, *spans]
    for metric in list(metrics)[1:]:
        row.append(mean(cell.scores(part, metric).values()))
        if metric == "auroc":
            row.append(span(cohort.interval(cell, metric)) if part == "test" else "")
    return row


def tuning_tables(study: StudyResults) -> Iterator[Table]:
    """Tabulate the validation score of each tuned setting, and which were kept."""
    tuned = [cell for cell in study.tried if cell.tuned]
    rows = [
        [cell.label, mean(cell.scores("validation").values()), "kept" * (cell in study.cells)]
        for cell in tuned
    ]
    note = "Tuned options are chosen on validation scores. The others' test scores are not shown."
    if any(cell.folds for cell in tuned):
        note += " One fold's validation people are tested in another, which flatters the choice."
    yield Table("tuning", "Settings tried", note, ["Run", "Validation score", "Choice"], rows)


Column = tuple[Scored, str]
"""Whose score a column shows, and which."""


def _means_by(cell: Cell, grouping: Grouping, columns: Sequence[Column]) -> dict[str, list[str]]:
    """Return these scores, as means over seeds, for each part that a grouping has."""
    each = {
        of: [seed.scores_by(grouping, of) for seed in cell.seeds.values()] for of in dict(columns)
    }
    return {
        name: [
            mean(own.get(as_read(name), {}).get(metric) for own in each[of])
            for of, metric in columns
        ]
        for name in dict.fromkeys(name for run in cell.runs for name in run.record.parts(grouping))
    }


def part_tables(study: StudyResults, anls: str = ANLS) -> Iterator[Table]:
    """Tabulate scores by source and outcome, by the file's own labels, and by subgroup."""
    which = f"The score is {anls} for surveys and macro-F1 for posts. "
    yield from _by_source_and_outcome(study, which)
    yield from _by_label(study)
    yield from _by_group(study, which)


def _by_source_and_outcome(study: StudyResults, which: str) -> Iterator[Table]:
    rows = []
    has_anls = False
    for cell in study.cells:
        baseline: Scored = "constant" if cell.metric == "anls" else "source_only"
        columns: list[Column] = [("test", cell.metric), ("test", "accuracy")]
        columns += [(baseline, cell.metric), ("test", "macro_f1"), (baseline, "macro_f1")]
        for grouping in ("test_set", "source", "outcome"):
            means = _means_by(cell, grouping, columns)
            for name, own in means.items() if len(means) > 1 else ():
                has_anls |= cell.metric == "anls"
                shown = [WITHHELD] * len(own) if _is_withheld(cell, grouping, name) else own
                rows.append([cell.label, name, *shown])
    note = f"{which * has_anls}A part's constant answer is the commonest in training for that part."
    if any(WITHHELD in row[2:] for row in rows):
        note += f" {WITHHELD_NOTE}"
    headings = ["Run", "Part", "Score", "Accuracy", "Constant answer's score"]
    headings += ["Macro-F1", "Constant answer's macro-F1"]
    repeats = set() if has_anls else {"Score", "Constant answer's score"}
    yield Table("parts", "By source and outcome", note, headings, rows, csv_only=repeats, grouped=1)


def _is_withheld(cell: Cell, grouping: Grouping, name: str) -> bool:
    if grouping != "test_set":
        return as_read(name) in cell.withheld[grouping]
    # Only the run knows who is in a named test set.
    return not all((own := run.record.test_sets.get(name)) and own.test for run in cell.runs)


def _by_label(study: StudyResults) -> Iterator[Table]:
    each = {cell: _means_by(cell, "file_label", [("test", "accuracy")]) for cell in study.cells}
    recalls = {cell: own for cell, own in each.items() if len(own) > 2}
    labels = sorted(set().union(*recalls.values()))
    rows = [
        [cell.label, *(own.get(label, [NOTHING])[0] for label in labels), number(cell.mean())]
        for cell, own in recalls.items()
    ]
    note = "The share of test users with each of the file's own labels who got the right class."
    headings = ["Run", *labels, "Macro-F1 on all"]
    yield Table("recall-by-label", "Recall by label", note, headings, rows)


def _by_group(study: StudyResults, which: str) -> Iterator[Table]:
    cells = [cell for cell in study.cells if has_groups(cell.predictions)]
    rows = [row for cell in cells for row in _group_rows(cell, study)]
    has_anls = any(cell.metric == "anls" for cell in cells)
    note = f"{which * has_anls}Test rows of all seeds together, with a bootstrap over people. "
    headings = ["Run", "Group", "People", "Score", "95% interval"]
    headings += ["Macro-F1", "Macro-F1, 95% interval", "Sensitivity", "Specificity"]
    repeats = set() if has_anls else {"Score", "95% interval"}
    note += GROUPS_NOTE
    yield Table("groups", "By subgroup", note, headings, rows, csv_only=repeats, grouped=1)


def _group_rows(cell: Cell, study: StudyResults) -> Iterator[list[str]]:
    for group, own in shown_groups(concatenate(cell.predictions)).items():
        shown = [WITHHELD, WITHHELD, "", WITHHELD, "", NOTHING, NOTHING]
        if own:
            scores = scores_of(own)
            draws = study.cohort(cell).bootstrap.draws(own, ranked=False)
            shown = [str(count_people(own))]
            for metric in (cell.metric, "macro_f1"):
                interval = span(percentile_interval(draws[metric]))
                shown += [number(scores[metric]), NOT_TESTABLE if cell.is_constant else interval]
            shown += [number(scores.get("sensitivity")), number(scores.get("specificity"))]
        yield [cell.label, group or "(none given)", *shown]


def site_tables(study: StudyResults, anls: str = ANLS) -> Iterator[Table]:
    """Tabulate each setting's scores at each site, beside the constant answer's."""
    cells = [cell for cell in study.cells if cell.has_sites]
    rows = [row for cell in cells for row in _site_rows(cell)]
    headings = ["Run", "Way", "Site", "Training", "Test", "AUROC"]
    for name in ("macro-F1", anls):
        headings += [name[0].upper() + name[1:], f"Constant answer's {name}"]
    note = "Training and Test count people, or a survey's samples."
    if any(len(cell.seeds) > 1 for cell in cells):
        note += " All are means over seeds."
    if any(cell.site_model == "personal" for cell in cells):
        note += " Lean is how far a site's personal model leans on the joint one, from 0 to 1."
    yield Table("sites", "By site", f"{note} {WITHHELD_NOTE}", [*headings, "Lean"], rows, grouped=2)


def _site_rows(cell: Cell) -> Iterator[list[str]]:
    columns: list[Column] = [("test", name) for name in ("auroc", "macro_f1", "anls")]
    means = {as_read(site): own for site, own in _means_by(cell, "site", columns).items()}
    for site, (auroc, *others) in sorted(means.items()):
        seeds = [
            seed.stored_sites[site] for seed in cell.seeds.values() if site in seed.stored_sites
        ]
        folds = [fold for own in seeds for fold in own]
        if cell.left_out and not any(fold.samples for fold in folds):
            continue  # A run that leaves sites out tests nobody at the others.
        scores = [NOTHING, WITHHELD, NOTHING, NOTHING, NOTHING]
        if others[0] != NOTHING and not _is_withheld(cell, "site", site):
            scores = [auroc]
            for metric, own in zip(("macro_f1", "anls"), others, strict=True):
                scores += [own, mean(fold.scores("constant").get(metric) for fold in folds)]
        if folds and all(fold.too_small for fold in folds):
            scores = [NOTHING, "too small to train alone", NOTHING, NOTHING, NOTHING]
        trained = mean_count(fold.train for fold in folds)
        tested = mean_count(sum(fold.samples for fold in own) for own in seeds)
        lean = mean(fold.lean for fold in folds)
        yield [cell.label, way_name(cell), site, trained, tested, *scores, lean]
