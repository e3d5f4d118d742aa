"""Learning curves, as SVG."""

import io
from collections.abc import Sequence

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedmental.runs.folder import FinishedRun

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000"]


def learning_curves(runs: Sequence[FinishedRun], labels: Sequence[str]) -> bytes:
    """Validation macro-F1, with one panel for epochs and one for rounds."""
    histories = [run.history() for run in runs]
    units = [unit for unit in ("epoch", "round") if any(unit in history for history in histories)]
    with matplotlib.rc_context({"text.parse_math": False, "svg.hashsalt": "fedmental"}):
        figure = Figure(figsize=(9, 3.8 + 0.1 * len(runs)), layout="constrained")
        (row,) = figure.subplots(1, len(units), sharey=True, squeeze=False)
        panels, lines = dict(zip(units, row, strict=True)), []
        for number, (run, history) in enumerate(zip(runs, histories, strict=True)):
            unit = "round" if "round" in history else "epoch"
            lines += panels[unit].plot(
                history[unit],
                history["validation_macro_f1"],
                color=_COLOURS[number % len(_COLOURS)],
                linestyle="--" if run.result["privacy"] else "-",
                marker="o",
                markevery=[run.result["steps"]["kept"] - 1],
            )
        for unit, panel in panels.items():
            panel.set(xlabel=unit.capitalize(), ylim=(0, 1.02))
            panel.xaxis.set_major_locator(MaxNLocator(integer=True))
            panel.spines[["top", "right"]].set_visible(False)
            panel.grid(alpha=0.25)
        row[0].set_ylabel("Validation macro-F1")
        figure.legend(lines, labels, loc="outside lower center", ncols=3, frameon=False)
        image = io.BytesIO()
        figure.savefig(image, format="svg", metadata={"Date": None})
    return image.getvalue()
