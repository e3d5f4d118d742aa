"""The table of methods: each one's mean over seeds, and its paired difference from the baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, fields
from statistics import fmean, stdev

from fedmental.config.settings import is_a_cost
from fedmental.metrics.scores import POSTS_TEST, SURVEY_TEST
from fedmental.runs.stored_result import Scored
from fedmental.tools.reports import intervals
from fedmental.tools.reports.cells import Cell, StudyResults
from fedmental.tools.reports.comparison import POSTS_SCORES, SURVEY_SCORES
from fedmental.tools.reports.differences import compare
from fedmental.tools.reports.files import Table
from fedmental.tools.reports.formatting import (
    NOTHING,
    SIMULATED,
    counted,
    epsilon_label,
    number,
    p_value,
    span,
)

_TITLES = POSTS_SCORES | SURVEY_SCORES
_SHOWN = ("macro_f1", "accuracy", "auroc")
_CONSTANT = "constant answer"
_OURS = {*POSTS_TEST, *SURVEY_TEST}


@dataclass
class _Row:
    """A row of `methods.csv`."""

    method: str
    metric: str
    seeds: int
    mean: float
    sd: float | None
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None

    @property
    def form(self) -> str:
        """Three decimals would show a user's own small metric as zero."""
        return ".2e" if self.metric not in _OURS and 0 < abs(self.mean) < 0.01 else ".3f"

    @property
    def spread(self) -> str:
        deviation = "" if self.sd is None else f" ± {number(self.sd, self.form)}"
        return number(self.mean, self.form) + deviation

    @property
    def gap(self) -> list[str]:
        interval = None if self.low is None or self.high is None else (self.low, self.high)
        return [number(self.difference, self.form), span(interval, self.form), p_value(self.p)]


def method_tables(study: StudyResults) -> Iterator[Table]:
    """Tabulate a study's methods for a paper, and then every metric's differences."""
    cells = study.cells
    if not study.manifest or not cells:
        return
    by_method = {cell.method: cell for cell in cells}
    wanted = study.manifest.get("baselines", {})
    against = {cell: by_method.get(wanted.get(cell.method, cell)) for cell in cells}
    stored = dict.fromkeys(name for one in study.results for name in one.scores("test"))
    own = [name for name in stored if name not in _OURS]
    rows = {metric: _compared(study, against, metric) for metric in stored}
    main = cells[0].metric
    usual = [name for name in _SHOWN if name != "accuracy" or main == "macro_f1"]
    shown = [name for name in dict.fromkeys([main, *usual, *own]) if rows.get(name)]

    seeds = sorted({len(cell.seeds) for cell in cells})
    lines, constants, bold = list[list[str]](), set(), set[tuple[int, int]]()
    for cohort in study.cohorts:
        for column, metric in enumerate(shown, 1):
            bold |= {(len(lines) + at, column) for at in _best(cohort.cells, rows[metric], metric)}
        for cell in cohort.cells:
            gap = rows[main][cell].gap if cell in rows[main] else [NOTHING] * 3
            short = f" ({counted(len(cell.seeds), 'seed')})" * (len(cell.seeds) < seeds[-1])
            scores = [_spread(cell, "test", name) for name in shown]
            lines.append([_name(cell) + short, *scores, *gap])
        constants.add(len(lines))
        fullest = max(cohort.cells, key=lambda cell: len(cell.seeds))
        scores = [_spread(fullest, "constant", name) for name in shown]
        lines.append([_CONSTANT, *scores, *[NOTHING] * 3])

    gap_headings = [f"{_TITLES[main]} difference", "95% interval", "p"]
    count = counted(seeds[0], "seed") if len(seeds) == 1 else f"{seeds[0]} to {seeds[-1]} seeds"
    note = f"Test scores: mean ± standard deviation over {count}, with the best in bold."
    if len(seeds) > 1:
        note += " The best is judged on the seeds that all methods have."
    names = "; ".join(dict.fromkeys(_name(one) for one in against.values() if one))
    tests = f"Each method is paired with its baseline, {names}. "
    if seeds[-1] > 1:
        tests += "The interval and p are a t-test's over seeds"
    if seeds[0] == 1:
        tests += ", or with one seed " if seeds[-1] > 1 else "The interval and p are "
        tests += "a bootstrap's over test people"
    tests += ", and p has Holm's correction."
    if seeds[0] == 1:
        tests += " A model that gives everybody one answer has no bootstrap interval."
    if own:
        note += f" The module logs {', '.join(own)} from its own outputs, before any threshold."
    numbers = [astuple(one) for each in rows.values() for one in each.values()]
    yield Table(
        "methods",
        "Methods",
        f"{note} {tests}" if names else note,
        ["Method", *(_TITLES.get(name, name) for name in shown), *gap_headings],
        lines,
        constants,
        bold=bold,
        numbers=[[one.name for one in fields(_Row)], *numbers],
    )
    gaps = [
        [_TITLES.get(metric, metric), one.method, *one.gap]
        for metric in shown
        for one in rows[metric].values()
        if one.difference is not None
    ]
    headings = ["Metric", "Method", "Difference", "95% interval", "p"]
    yield Table("methods-gaps", "Differences from the baseline", tests, headings, gaps, grouped=1)


def _best(cells: Sequence[Cell], rows: dict[Cell, _Row], metric: str) -> list[int]:
    """Return the places of the best. Seeds differ in difficulty, so only shared ones count."""
    scores = {at: cell.scores("test", metric) for at, cell in enumerate(cells) if cell in rows}
    if len(scores) < 2 or not (shared := set.intersection(*map(set, scores.values()))):
        return []
    means = {
        at: float(number(fmean(own[seed] for seed in shared), rows[cells[at]].form))
        for at, own in scores.items()
    }
    best = (min if is_a_cost(metric) else max)(means.values())
    return [at for at in means if means[at] == best]


def _name(cell: Cell) -> str:
    name = epsilon_label(cell.method, cell.first.noise) or cell.label
    if cell.trust and "epsilon" not in name:
        return f"{name}, epsilon {cell.epsilon_text}"
    return name + SIMULATED * (cell.is_simulated and SIMULATED not in name)


def _row(cell: Cell, part: Scored, metric: str) -> _Row | None:
    scores = list(cell.scores(part, metric).values())
    if not scores:
        return None
    deviation = stdev(scores) if len(scores) > 1 else None
    return _Row(_name(cell), metric, len(scores), fmean(scores), deviation)


def _spread(cell: Cell, part: Scored, metric: str) -> str:
    row = _row(cell, part, metric)
    return row.spread if row else NOTHING


def _compared(
    study: StudyResults, against: dict[Cell, Cell | None], metric: str
) -> dict[Cell, _Row]:
    """Return the row of each method that has this metric, with its corrected p."""
    rows = {cell: row for cell in study.cells if (row := _row(cell, "test", metric))}
    tested = []
    for cell, row in rows.items():
        other = against[cell]
        found = other and other.data == cell.data and compare(cell, other, study.cohort(cell))
        if not (found and found.scores_in(metric)):
            continue
        difference = found.on(metric)
        gaps = list(difference.by_seed.values())
        interval, row.p = intervals.mean_interval(gaps), intervals.paired_p(gaps)
        if len(gaps) == 1:
            interval, row.p = difference.interval, difference.p
        row.difference, (row.low, row.high) = difference.value, interval or (None, None)
        tested.append(row)
    for row, p in zip(tested, intervals.holm([one.p for one in tested]), strict=True):
        row.p = p
    return rows
