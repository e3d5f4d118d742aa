"""The report's section on what each site gains by collaborating: findings, plot and table."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from fedmental.tools.reports import plot_style
from fedmental.tools.reports.cells import StudyResults
from fedmental.tools.reports.collaboration import Joining, Way, may_join, scope, way_name
from fedmental.tools.reports.files import CAVEAT, Chart, Table
from fedmental.tools.reports.findings import Finding
from fedmental.tools.reports.formatting import (
    NOT_TESTABLE,
    NOTHING,
    WITHHELD,
    WITHHELD_NOTE,
    counted,
    has_spread,
    number,
    span,
)
from fedmental.tools.reports.gains import METRICS
from fedmental.tools.reports.paired import GAINS, LEAST_CASES, LOSES, TOO_FEW, UNCLEAR, Difference

MEAN = "Mean over sites"
_CAP = "Training people a site"
_SCORES = ["Test people", "Scored by", "Alone", "Joined", "Difference", "95% interval", "Verdict"]
_NOTE = (
    "A site's score after joining, less its score from training alone without noise, on the test "
    "people whom both runs tested. The score is AUROC where every run gives probabilities and the "
    "site has both classes, and otherwise macro-F1, by which a model that gives one answer is "
    f"{NOT_TESTABLE}. The interval is a paired bootstrap over people: it leaves out the luck of "
    "training and of noise, and is not corrected for the number of sites. A verdict needs "
    f"{LEAST_CASES} people of the rarer class. The mean weighs sites equally, is of one kind of "
    f"score, and leaves out sites with too few people unless most are such. {WITHHELD_NOTE}"
)


def joining_tables(joinings: Sequence[Joining]) -> Iterator[Table]:
    """Tabulate the mean gain of each way to collaborate, and then each site's."""
    # The means come first, where no number of sites can bury them.
    means = [_mean_row(joining, way) for joining in joinings for way in joining.ways]
    rows = [*means, *(row for joining in joinings for row in _site_rows(joining))]
    csv_only = {"Run", "Against"}
    if len({joining.data for joining in joinings}) == 1:
        csv_only.add("Data")
    if not any(joining.cap for joining in joinings):
        csv_only.add(_CAP)
    yield Table(
        "joining",
        "Joining against training alone",
        _NOTE,
        ["Data", _CAP, "Site", "Way", "Sites", *_SCORES, "Run", "Against", CAVEAT],
        rows,
        baselines=set(range(len(means))),
        csv_only=csv_only,
        grouped=3,
    )


def _mean_row(joining: Joining, way: Way) -> list[str]:
    sites = f"{len(way.averaged)} of {len(joining.sites)}"
    runs = way.first.label if len(way.cells) == 1 else "one for each site"
    labels = [runs, way.baseline.cell.label, "; ".join(way.caveats())]
    return [*_place(joining), MEAN, way.name, sites, *_scores(way.mean), *labels]


def _site_rows(joining: Joining) -> Iterator[list[str]]:
    for site in joining.sites:
        for way in joining.ways:
            if site not in way.gains:
                continue
            gain = way.gains[site]
            labels = [way.cell_at[site].label, way.baseline.cell.label]
            caveat = "the seeds disagree on its sign" if gain and gain.seeds_disagree else ""
            yield [*_place(joining), site, way.name, NOTHING, *_scores(gain), *labels, caveat]


def _place(joining: Joining) -> list[str]:
    return [joining.data, str(joining.cap or "all")]


def _scores(gain: Difference | None) -> list[str]:
    if gain is None:
        return [*[NOTHING] * (len(_SCORES) - 1), WITHHELD]
    scores = map(number, (gain.baseline, gain.score, gain.value))
    return [str(gain.people), METRICS[gain.metric], *scores, gain.interval_text, gain.verdict]


_MOST_SITES = 20
_MOST_WAYS = 6
_LONGEST_NAME = 28
_MARKS: dict[str, dict[str, Any]] = {
    GAINS: {"color": "#0072B2", "marker": ">"},
    LOSES: {"color": "#D55E00", "marker": "<"},
    UNCLEAR: {"color": "#666666", "marker": "o"},
    TOO_FEW: {"color": "#666666", "marker": "o", "markerfacecolor": "white"},
}


def forest_plots(joinings: Sequence[Joining]) -> Iterator[Chart]:
    """Plot each site's gain with its interval, in a panel for each way to collaborate."""
    drawable = [joining for joining in joinings if _shown_sites(joining)]
    for at, joining in enumerate(drawable, 1):
        name = "joining-forest" if at == 1 else f"joining-forest-{at}"
        where = scope(joining, joinings)
        title = "What each site gains" + (f": {where}" if where else "")
        yield _forest(joining, name, title)


def _shown_sites(joining: Joining) -> dict[str, Difference]:
    """Return the sites that are not withheld, each with one of its gains."""
    return {site: gain for way in joining.ways for site, gain in way.gains.items() if gain}


def _forest(joining: Joining, name: str, title: str) -> Chart:
    shown = _shown_sites(joining)
    # By size: choosing by gain would make the sites look more unlike than they are.
    sites = sorted(sorted(shown, key=lambda site: -shown[site].people)[:_MOST_SITES])
    ways = _drawn_ways(joining)
    is_ranked = any(gain.metric == "auroc" for gain in shown.values())
    metric = "auroc" if is_ranked else "macro_f1"
    height = 1.9 + 0.26 * (len(sites) + 1)
    figure, panels = plot_style.panels(len(ways), height, sharey=True)
    # A left-out site can lose so much that the other ways' bars would shrink to dots.
    sharing = [panel for panel, way in zip(panels, ways, strict=True) if not way.first.left_out]
    for panel in sharing[1:]:
        panel.sharex(sharing[0])
    verdicts = set()
    for panel, way in zip(panels, ways, strict=True):
        rows = {row: way.gains.get(site) for row, site in enumerate(sites)}
        rows[len(sites)] = way.mean
        for row, gain in rows.items():
            if gain:
                _draw_gain(panel, row, gain)
                verdicts.add(gain.verdict)
        _draw_frame(panel, way, len(sites), len(ways))
    labels = [_site_label(site, shown[site], metric) for site in sites]
    panels[0].set_yticks(range(len(sites) + 1), [*labels, MEAN], fontsize=9)
    panels[0].set_ylim(len(sites) + 0.5, -0.6)
    axis = f"{METRICS[metric]} after joining, less that from training alone"
    marks = {word: Line2D([], [], ls="", **_MARKS[word]) for word in _MARKS if word in verdicts}
    # The legend's title serves as the label of all the panels' axes, which it lies under.
    figure.legend(marks.values(), marks, title=axis, loc="outside lower center", ncols=len(_MARKS))
    note = " ".join(_note(joining, len(shown), len(ways), TOO_FEW in verdicts))
    if 0 < len(sharing) < len(ways):
        note += " Training on the others only has a scale of its own."
    return Chart(name, title, note, figure)


def _drawn_ways(joining: Joining) -> list[Way]:
    """Choose the ways to draw. If there are too many, those in the findings come first."""
    best_ways = joining.best_ways
    kept = sorted(joining.ways, key=lambda way: way not in best_ways)[:_MOST_WAYS]
    return [way for way in joining.ways if way in kept]


def _draw_gain(panel: Any, row: int, gain: Difference) -> None:
    if not gain.is_testable:
        across = panel.get_yaxis_transform()
        panel.text(0.5, row, NOT_TESTABLE, transform=across, ha="center", va="center", size=8)
        return
    mark = _MARKS[gain.verdict]
    if gain.interval and gain.verdict != TOO_FEW:
        panel.hlines(row, *gain.interval, color=mark["color"], linewidth=1.5)
    panel.plot(gain.value, row, markersize=6, zorder=3, **mark)


def _draw_frame(panel: Any, way: Way, sites: int, panels: int) -> None:
    panel.axvline(0, color="black", linewidth=0.8)
    panel.axhspan(sites - 0.5, sites + 0.5, color="#eeeeee", zorder=0)
    panel.grid(axis="y", alpha=0.2)
    panel.spines["left"].set_visible(False)
    panel.tick_params(axis="y", length=0)
    panel.tick_params(axis="x", labelsize=8)
    panel.xaxis.set_major_locator(MaxNLocator(3 if panels > 3 else 6, steps=[1, 2, 5, 10]))
    title = textwrap.fill(plot_style.shortened(way.name, 80), 100 // panels)
    panel.set_title(title, fontsize=9)


def _site_label(site: str, gain: Difference, metric: str) -> str:
    # A control character would make the SVG unreadable.
    printable = "".join(letter if letter.isprintable() else " " for letter in site)
    label = plot_style.shortened(printable, _LONGEST_NAME)
    return label if gain.metric == metric else f"{label} ({METRICS[gain.metric]})"


def _note(joining: Joining, shown: int, ways: int, has_too_few: bool) -> Iterator[str]:
    yield (
        "Right of the line, joining beats training alone without noise. Bars are paired 95% "
        "intervals over test people, and leave out the luck of training and of noise."
    )
    if has_too_few:
        yield f"With under {LEAST_CASES} people of the rarer class, no bar is drawn."
    withheld = len(joining.sites) - shown
    if withheld:
        yield f"Withheld: {counted(withheld, 'site')}. {WITHHELD_NOTE}"
    if shown > _MOST_SITES:
        yield (
            f"Only the {_MOST_SITES} largest of {shown:,} sites are drawn. The others still "
            "count in the mean, and the table has them all."
        )
    if ways < len(joining.ways):
        yield f"Only {ways} of the {len(joining.ways)} ways are drawn. The table has them all."


_LEAST_GAIN = 0.01
# Two models that agree on fewer agree in every resample, which rules out no gain.
_CASES_TO_RULE_OUT = 50
_TRY_FOLDS = (
    " Only a fifth of each site's people were tested. A sweep with --data.folds 5 tests them all, "
    "which about halves these intervals."
)
_CANNOT_TELL = "the data cannot tell whether joining helps"
_OPEN = {
    "centralized": "By pooling the data, with no guarantee",
    "federated": "By federating, with no guarantee",
    "split": "By split learning, with no guarantee",
}


def joining_findings(joinings: Sequence[Joining]) -> Iterator[Finding]:
    """Say whether joining helps. The most private ways lead, since sites could really use them."""
    for joining in joinings:
        ways = joining.best_ways
        private = [way for way in ways if way.is_private]
        leading = [way for way in private if _privacy(way) == _privacy(private[0])] or ways[:1]
        others = [way for way in ways if way not in leading]
        if len(joinings) > 1:  # Only one without privacy, so that several answers stay short.
            first_open = [way for way in others if not way.is_private][:1]
            others = [way for way in others if way.is_private] + first_open
        opening = " ".join(map(_sentence, leading))
        if not private:
            opening += " Joining with privacy is not measured."
        if _CANNOT_TELL in opening and not any(way.first.folds for way in ways):
            opening += _TRY_FOLDS
        where = scope(joining, joinings)
        if where:
            opening = f"{where[0].upper()}{where[1:]}. {opening}"
        yield opening, [_sentence(way) for way in others]


def not_compared(study: StudyResults, joinings: Sequence[Joining]) -> str:
    """Name the settings that no alone run matches. It is empty if no run has sites alone."""
    if not any(cell.site_model == "alone" for cell in study.cells):
        return ""
    compared = {cell for joining in joinings for cell in joining.compared}
    labels = [cell.label for cell in study.cells if may_join(cell) and cell not in compared]
    if not labels:
        return ""
    return (
        "Not compared with training alone, as no alone run has the same seed, test people, "
        f"classes, sites and --sites.train_people: {'; '.join(labels)}."
    )


def _sentence(way: Way) -> str:
    lead = _lead(way)
    mean = way.mean
    if mean is None:
        return f"{lead}, {_CANNOT_TELL}: every site is withheld. {WITHHELD_NOTE}"
    if not mean.is_testable:
        return (
            f"{lead}, {_CANNOT_TELL}: it is {NOT_TESTABLE} by macro-F1, since at each site one of "
            "the two models gives everyone the same answer."
        )
    verdicts = Counter(gain.verdict if gain else WITHHELD for gain in way.gains.values())
    sentence = f"{lead}, {_verdict(mean, verdicts)}: {_counts(verdicts)}. {_mean(way, mean)}"
    caveats = list(way.caveats())
    if caveats:
        sentence += f" Note: {'; '.join(caveats)}."
    return sentence


def _privacy(way: Way) -> str:
    cell = way.first
    return f"privacy (epsilon {cell.epsilon_text}, {cell.trust} trust)" if cell.trust else ""


def _lead(way: Way) -> str:
    cell = way.first
    privacy = _privacy(way)
    if cell.left_out:
        lead = "With a model trained on the others only"
        if privacy:
            lead += f", under {privacy}"
    else:
        lead = f"With {privacy}" if privacy else _OPEN[cell.setting]
    if not cell.is_joint:
        lead += ", then made personal"
    if way.name != way_name(cell):
        lead += f" ({cell.label}, the best on validation)"
    return lead


def _verdict(mean: Difference, sites: Counter[str]) -> str:
    is_slight = mean.interval is not None and mean.interval[1] < _LEAST_GAIN
    if mean.verdict == GAINS:
        helps = f"joining helps a little (under {_LEAST_GAIN:g})" if is_slight else "joining helps"
        return f"{helps} on average, but not everywhere" if sites[LOSES] else helps
    if mean.verdict == LOSES:
        return "joining hurts on average, but not everywhere" if sites[GAINS] else "joining hurts"
    if sites[GAINS] and sites[LOSES]:
        return "joining helps some sites and hurts others"
    if is_slight and mean.cases >= _CASES_TO_RULE_OUT:
        return f"joining does not help on average (any gain is under {_LEAST_GAIN:g})"
    return f"{_CANNOT_TELL} on average" if sites[GAINS] or sites[LOSES] else _CANNOT_TELL


def _counts(sites: Counter[str]) -> str:
    unclear = sites.total() - sites[GAINS] - sites[LOSES] - sites[WITHHELD]
    counts = [(sites[GAINS], "gains", "gain"), (sites[LOSES], "loses", "lose")]
    counts.append((unclear, "is unclear", "are unclear"))
    if sites[WITHHELD]:
        counts.append((sites[WITHHELD], "is withheld", "are withheld"))
    parts = [f"{count:,} {one if count == 1 else many}" for count, one, many in counts]
    return f"of {counted(sites.total(), 'site')}, {', '.join(parts[:-1])} and {parts[-1]}"


def _mean(way: Way, mean: Difference) -> str:
    name = f"Mean {METRICS[mean.metric]}"
    if len(way.averaged) < len(way.gains):
        name += f" over {len(way.averaged):,} of them"
    gap = f"{mean.value:+z.3f}"
    if mean.interval and has_spread(mean.interval) and mean.verdict != TOO_FEW:
        gap += f", 95% interval {span(mean.interval)}"
    return f"{name} is {mean.score:.3f}, against {mean.baseline:.3f} alone ({gap})."
