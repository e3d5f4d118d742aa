"""The report's figures. Each is drawn only where the runs have what it needs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from fedmental.analysis.cells import Cell, StudyResults
from fedmental.analysis.exporting import Chart
from fedmental.analysis.other_tables import drift
from fedmental.analysis.statistics import calibration, mean_interval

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


def _style(at: int) -> dict[str, Any]:
    return {"color": _COLOURS[at % 7], "linestyle": ("-", "--", "-.")[at // 7 % 3]}


def _panels(count: int, height: float = 4.0, **options: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(9, height), layout="constrained")
    return figure, figure.subplots(1, count, squeeze=False, **options)[0]


def _legend(figure: Figure, lines: dict[str, Any]) -> None:
    figure.set_figheight(figure.get_figheight() + 0.1 * len(lines))
    labels = [label[:60] for label in lines]
    figure.legend(list(lines.values()), labels, loc="outside lower center", ncols=2)


def _families(cells: Sequence[Cell]) -> dict[str, list[Cell]]:
    families: dict[str, list[Cell]] = {}
    for cell in cells:
        if cell.epsilon:
            families.setdefault(cell.family, []).append(cell)
    return {name: sorted(own, key=lambda c: c.epsilon or 0) for name, own in families.items()}


def _epsilon_axis(panel: Any, cells: Sequence[Cell]) -> dict[Cell, float]:
    """Each cell's place on it. Trusts define neighbours differently, so a mix needs one kind."""
    places = {cell: cell.epsilon for cell in cells if cell.epsilon}
    panel.set_xscale("log")
    panel.xaxis.set_minor_formatter(NullFormatter())
    if len({cell.trust for cell in places}) == 1:
        ticks = sorted(set(places.values()))
        panel.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        panel.set_xlabel("Epsilon")
        return places
    panel.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    panel.xaxis.set_major_formatter("{x:g}")
    panel.set_xlabel("Epsilon, one person replaced")
    return {cell: cell.epsilon_replace or np.nan for cell in places}


def _representatives(study: StudyResults) -> list[Cell]:
    """Every cell without noise, and each private family at its smallest epsilon."""
    firsts = [own[0] for own in _families(study.cells).values()]
    return [cell for cell in study.cells if not cell.epsilon or cell in firsts][:_MOST_LINES]


def _left_out(study: StudyResults) -> str:
    drawn, settings = len(_representatives(study)), len(study.cells)
    return f" Drawn from {drawn} of the {settings} settings." if drawn < settings else ""


def trade_off(study: StudyResults) -> Iterator[Chart]:
    private = [cell for cell in study.cells if cell.epsilon]
    if len(private := [cell for cell in private if cell.data == private[0].data]) < 2:
        return
    figure, (panel,) = _panels(1)
    places = _epsilon_axis(panel, private)
    lines = {}
    for at, (name, cells) in enumerate(_families(private).items()):
        x = [places[cell] for cell in cells]
        y = [cell.mean() for cell in cells]
        (lines[name],) = panel.plot(x, y, marker="osD^v"[at % 5], **_style(at))
        bands = [mean_interval(list(c.scores().values())) or (c.mean(), c.mean()) for c in cells]
        panel.fill_between(x, *zip(*bands, strict=True), color=_COLOURS[at % 7], alpha=0.13, lw=0)
    if pooled := study.reference(private[0]):
        lines[f"{pooled.label}, no protection"] = panel.axhline(pooled.mean(), c="black", ls="--")
    lines["constant answer"] = panel.axhline(private[0].mean("constant"), c="grey", ls=":")
    panel.set_ylabel(f"Test {private[0].metric_name}")
    _legend(figure, lines)
    note = "Means over seeds, in bands of 95%. A smaller epsilon is more private."
    yield Chart("privacy-utility", "Privacy against utility", note, figure)


def heat_maps(study: StudyResults) -> Iterator[Chart]:
    grids: dict[str, dict[tuple[str, str], Cell]] = {}
    for cell in study.cells:
        if len(axes := dict(cell.axes)) == 2 and (volume := axes.pop("shards.volume", None)):
            (row,) = axes.values()
            grids.setdefault(cell.label.split(", ")[0], {})[str(row), volume] = cell
    if not grids:
        return
    places = [place for grid in grids.values() for place in grid]
    rows, columns = (list(dict.fromkeys(axis)) for axis in zip(*places, strict=True))
    scores = [cell.mean() for grid in grids.values() for cell in grid.values()]
    figure, panels = _panels(len(grids), sharey=True)
    for panel, (name, grid) in zip(panels, grids.items(), strict=True):
        values = [[grid[r, c].mean() if (r, c) in grid else np.nan for c in columns] for r in rows]
        panel.imshow(values, cmap="cividis", vmin=min(scores), vmax=max(scores), aspect="auto")
        for (row, column), cell in grid.items():
            text = f"{cell.mean():.3f}\n({cell.mean('constant'):.3f})"
            colour = "black" if cell.mean() > (min(scores) + max(scores)) / 2 else "white"
            panel.text(
                columns.index(column), rows.index(row), text, c=colour, ha="center", va="center"
            )
        panel.set(title=name, xlabel="Volume across clients")
        panel.set_xticks(range(len(columns)), columns)
        panel.set_yticks(range(len(rows)), rows)
    panels[0].set_ylabel("Schemas")
    note = "Test ANLS, with the constant answer's in brackets."
    yield Chart("grid", "Schema heterogeneity by volume imbalance", note, figure)


def learning_curves(study: StudyResults) -> Iterator[Chart]:
    histories = {cell: cell.runs[0].history() for cell in _representatives(study)}
    histories = {cell: one for cell, one in histories.items() if "validation_macro_f1" in one}
    first = "The first seed's validation macro-F1. A dot marks the model that was kept and tested."
    for name, title, note, axes in (
        ("learning", "Learning curves", first, {"epoch": "Epoch", "round": "Round"}),
        (
            "effort",
            "Score against users seen and bytes sent",
            "The same runs, where they are federated.",
            {"users_seen": "Clients who have trained so far", "bytes_up": "Bytes sent up"},
        ),
    ):
        if not (keys := [key for key in axes if any(key in one for one in histories.values())]):
            continue
        figure, panels = _panels(len(keys), 3.6, sharey=True)
        lines = {}
        for panel, key in zip(panels, keys, strict=True):
            for at, (cell, history) in enumerate(histories.items()):
                if key in history:
                    dot = {"marker": "o", "markevery": [cell.first["steps"]["kept"] - 1]}
                    curve = history[key], history["validation_macro_f1"]
                    (lines[cell.label],) = panel.plot(*curve, lw=1.2, **dot, **_style(at))
            panel.set(xlabel=axes[key], ylim=(0, 1.02))
            panel.grid(alpha=0.25)
            if key == "bytes_up":
                panel.set_xscale("log")
                # Whole decades, or a short run has no labelled tick.
                low, high = np.log10(panel.get_xlim())
                panel.set_xlim(10 ** np.floor(low), 10 ** np.ceil(high))
                panel.xaxis.set_major_formatter(EngFormatter("B"))
                panel.xaxis.set_minor_formatter(NullFormatter())
            elif key == "users_seen":
                panel.set_xlim(0, 1.03)
                panel.xaxis.set_major_formatter(PercentFormatter(1))
            else:
                panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        panels[0].set_ylabel("Validation macro-F1")
        _legend(figure, lines)
        yield Chart(name, title, note + _left_out(study), figure)


def reliability(study: StudyResults) -> Iterator[Chart]:
    figure, (panel,) = _panels(1, 3.4)
    lines = {}
    for at, cell in enumerate(_representatives(study)):
        if curve := calibration([row for own in cell.predictions for row in own]):
            (lines[cell.label],) = panel.plot(
                curve.confidence, curve.accuracy, marker=".", **_style(at)
            )
    if lines:
        panel.axline((0.5, 0.5), slope=1, color="grey", linestyle=":")
        panel.set(xlabel="Confidence in the answer", ylabel="Share that were right", ylim=(0, 1.02))
        _legend(figure, lines)
        note = "On the dotted line, a model is right as often as it claims."
        yield Chart("calibration", "Calibration", note + _left_out(study), figure)


def history_lengths(study: StudyResults) -> Iterator[Chart]:
    found = (cell.first["data"].get("history_words") for cell in study.cells)
    if not (lengths := next(filter(None, found), None)):
        return
    figure, (panel,) = _panels(1, 1.2 + 0.7 * min(len(lengths), 12))
    logs = [np.log10(np.maximum(own, 1)) for own in lengths.values()]
    panel.violinplot(logs, orientation="horizontal", showmedians=True, widths=0.8)
    panel.set_yticks(range(1, len(lengths) + 1), [name[:40] for name in lengths])
    panel.xaxis.set_major_formatter(lambda value, _: f"{float(f'{10**value:.2g}'):,.0f}")
    panel.set_xlabel("Words a user (logarithmic scale)")
    yield Chart("history-lengths", "History lengths", "Percentiles 1 to 99 of all users.", figure)


def word_drift(study: StudyResults) -> Iterator[Chart]:
    drifts = {cell: own for cell, own in drift(study).items() if own["kept"] is not None}
    if sum(map(len, (families := _families(list(drifts))).values())) < 2:
        return
    shares = {
        "kept": "Top words kept",
        "health_share": "Health words",
        "emotion_share": "Emotion words",
    }
    figure, panels = _panels(3, 3.2, sharey=True)
    lines = {}
    for panel, (key, title) in zip(panels, shares.items(), strict=True):
        places = _epsilon_axis(panel, list(drifts))
        for at, (name, cells) in enumerate(families.items()):
            curve = [places[cell] for cell in cells], [drifts[cell][key] for cell in cells]
            (lines[name],) = panel.plot(*curve, marker="osD^v"[at % 5], **_style(at))
        panel.set(title=title, ylim=(0, 1.02))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    _legend(figure, lines)
    yield Chart("word-drift", "Top words as epsilon falls", "From the first seed.", figure)
