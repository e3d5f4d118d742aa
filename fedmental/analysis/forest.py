"""Forest plots of what joining gains: a row for each site, and a panel for each way."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from fedmental.analysis import drawing
from fedmental.analysis.answers import LEAST_PEOPLE
from fedmental.analysis.exporting import Chart
from fedmental.analysis.formatting import NOT_TESTABLE, counted
from fedmental.analysis.gains import GAINS, LEAST_CASES, LOSES, METRICS, TOO_FEW, UNCLEAR, Gain
from fedmental.analysis.joining import Joining, Way, scope
from fedmental.analysis.joining_table import MEAN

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
    drawable = [joining for joining in joinings if _shown_sites(joining)]
    for at, joining in enumerate(drawable, 1):
        name = "joining-forest" if at == 1 else f"joining-forest-{at}"
        where = scope(joining, joinings)
        title = "What each site gains" + (f": {where}" if where else "")
        yield _forest(joining, name, title)


def _shown_sites(joining: Joining) -> dict[str, Gain]:
    """Those that are not withheld, each with one of its gains."""
    return {site: gain for way in joining.ways for site, gain in way.gains.items() if gain}


def _forest(joining: Joining, name: str, title: str) -> Chart:
    shown = _shown_sites(joining)
    # By size: choosing by gain would make the sites look more unlike than they are.
    sites = sorted(sorted(shown, key=lambda site: -shown[site].people)[:_MOST_SITES])
    ways = _drawn_ways(joining)
    is_ranked = any(gain.metric == "auroc" for gain in shown.values())
    metric = "auroc" if is_ranked else "macro_f1"
    height = 1.9 + 0.26 * (len(sites) + 1)
    figure, panels = drawing.panels(len(ways), height, sharey=True)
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
    """Where they are too many, those that the sentences speak of have the first claim."""
    speakers = joining.speakers
    kept = sorted(joining.ways, key=lambda way: way not in speakers)[:_MOST_WAYS]
    return [way for way in joining.ways if way in kept]


def _draw_gain(panel: Any, row: int, gain: Gain) -> None:
    if not gain.is_testable:
        across = panel.get_yaxis_transform()
        panel.text(0.5, row, NOT_TESTABLE, transform=across, ha="center", va="center", size=8)
        return
    mark = _MARKS[gain.verdict]
    if gain.interval and gain.verdict != TOO_FEW:
        panel.hlines(row, *gain.interval, color=mark["color"], linewidth=1.5)
    panel.plot(gain.difference, row, markersize=6, zorder=3, **mark)


def _draw_frame(panel: Any, way: Way, sites: int, panels: int) -> None:
    panel.axvline(0, color="black", linewidth=0.8)
    panel.axhspan(sites - 0.5, sites + 0.5, color="#eeeeee", zorder=0)
    panel.grid(axis="y", alpha=0.2)
    panel.spines["left"].set_visible(False)
    panel.tick_params(axis="y", length=0)
    panel.tick_params(axis="x", labelsize=8)
    panel.xaxis.set_major_locator(MaxNLocator(3 if panels > 3 else 6, steps=[1, 2, 5, 10]))
    title = textwrap.fill(drawing.shortened(way.name, 80), 100 // panels)
    panel.set_title(title, fontsize=9)


def _site_label(site: str, gain: Gain, metric: str) -> str:
    # A control character would make the SVG unreadable.
    printable = "".join(letter if letter.isprintable() else " " for letter in site)
    label = drawing.shortened(printable, _LONGEST_NAME)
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
        yield f"Withheld, with under {LEAST_PEOPLE} test people: {counted(withheld, 'site')}."
    if shown > _MOST_SITES:
        yield (
            f"Only the {_MOST_SITES} largest of {shown:,} sites are drawn. The others still "
            "count in the mean, and the table has them all."
        )
    if ways < len(joining.ways):
        yield f"Only {ways} of the {len(joining.ways)} ways are drawn. The table has them all."
