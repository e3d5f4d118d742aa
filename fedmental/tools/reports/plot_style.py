"""What the report's figures share: their look, and which settings get a line."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from fedmental.tools.reports.cells import Cell, StudyResults
from fedmental.tools.reports.comparison import grouped

STYLE: Any = {
    "text.parse_math": False,
    "svg.hashsalt": "fedmental",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 9,
}
# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000"]
_MOST_LINES = 14
_LONGEST_LABEL = 60


def colour(at: int) -> str:
    """Return the colour of the line with this number."""
    return _COLOURS[at % len(_COLOURS)]


def style(at: int) -> dict[str, Any]:
    """Return the colour and the dashes of the line with this number."""
    return {"color": colour(at), "linestyle": ("-", "--", "-.")[at // len(_COLOURS) % 3]}


def panels(count: int, height: float = 4.0, **options: Any) -> tuple[Figure, Any]:
    """Make a page-wide figure with a row of panels."""
    figure = Figure(figsize=(9, height), layout="constrained")
    return figure, figure.subplots(1, count, squeeze=False, **options)[0]


def legend(figure: Figure) -> None:
    """Put a legend of the labelled lines under a figure, and make the figure taller to fit it."""
    # Matplotlib's own search would skip a run whose name starts with an underscore.
    drawn = {str(line.get_label()): line for panel in figure.axes for line in panel.lines}
    lines = {label: line for label, line in drawn.items() if not label.startswith("_child")}
    labels = [shortened(label, _LONGEST_LABEL) for label in lines]
    # About 15 characters fit in an inch.
    columns = 2 if 2 * (max(map(len, labels)) + 8) < 15 * figure.get_figwidth() else 1
    figure.set_figheight(figure.get_figheight() + 0.2 * len(lines) / columns)
    figure.legend(list(lines.values()), labels, loc="outside lower center", ncols=columns)


def shortened(text: str, most: int) -> str:
    """Cut long text in the middle, since names differ most at their ends."""
    if len(text) <= most:
        return text
    half = (most - 1) // 2
    return f"{text[:half]}…{text[-half:]}"


def families(cells: Sequence[Cell]) -> dict[str, list[Cell]]:
    """Group the private settings that differ only in epsilon, with the smallest first."""
    groups = grouped((cell for cell in cells if cell.epsilon), lambda cell: cell.family)
    return {own[0].family: sorted(own, key=lambda cell: cell.epsilon or 0) for own in groups}


def representatives(study: StudyResults) -> list[Cell]:
    """Choose the settings to draw: all without noise, and each family's smallest epsilon."""
    firsts = [own[0] for own in families(study.cells).values()]
    return [cell for cell in study.cells if not cell.epsilon or cell in firsts][:_MOST_LINES]


def left_out(study: StudyResults) -> str:
    """Return a sentence for a figure's note if some settings are not drawn."""
    drawn = len(representatives(study))
    settings = len(study.cells)
    return f" Drawn from {drawn} of the {settings} settings." if drawn < settings else ""
