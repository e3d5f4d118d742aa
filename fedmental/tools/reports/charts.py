"""The report's figures. Each is drawn only where the runs have what it needs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from fedmental.tools.reports import plot_style
from fedmental.tools.reports.baselines import best_open, non_private_baseline
from fedmental.tools.reports.cells import Cell, StudyResults, simulated_mark
from fedmental.tools.reports.cost_tables import DRIFT, drift
from fedmental.tools.reports.files import Chart


def _epsilon_axis(panel: Any, cells: Sequence[Cell]) -> dict[Cell, float]:
    """Set up an axis of epsilons, and return each cell's place on it.

    Trusts define neighbours differently, so a mix is drawn by the epsilon for one person replaced.
    """
    places = {cell: cell.epsilon for cell in cells if cell.epsilon}
    panel.set_xscale("log")
    panel.xaxis.set_minor_formatter(NullFormatter())
    if len({cell.trust for cell in places}) == 1:
        ticks = sorted(set(places.values()))
        panel.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        panel.set_xlabel(f"Epsilon{simulated_mark(places)}")
        return places
    replaced = {cell: cell.epsilon_replace or np.nan for cell in places}
    known = [value for value in replaced.values() if np.isfinite(value)] or [1.0]
    is_wide = max(known) > 10 * min(known)
    panel.xaxis.set_major_locator(LogLocator(subs=(1, 3)) if is_wide else MaxNLocator(6))
    panel.xaxis.set_major_formatter("{x:g}")
    panel.set_xlabel(f"Epsilon{simulated_mark(places)}, one person replaced")
    return replaced


def trade_off(study: StudyResults) -> Iterator[Chart]:
    """Plot test score against epsilon, for the first cohort with two private joint models."""
    for cohort in study.cohorts:
        private = [cell for cell in cohort.cells if cell.epsilon and cell.is_joint]
        if len(private) > 1:
            break
    else:
        return
    figure, (panel,) = plot_style.panels(1)
    places = _epsilon_axis(panel, private)
    baselines: dict[Cell, str] = {}
    for at, (name, cells) in enumerate(plot_style.families(private).items()):
        x = [places[cell] for cell in cells]
        y = [cell.mean() for cell in cells]
        panel.plot(x, y, label=name, marker="osD^v"[at % 5], **plot_style.style(at))
        for cell in cells:
            interval = cohort.interval(cell)
            if interval and not cell.is_constant:
                panel.vlines(places[cell], *interval, color=plot_style.colour(at), alpha=0.5)
            baseline = non_private_baseline(cell, cohort)
            if baseline:
                baselines.setdefault(baseline, plot_style.colour(at))
    best = best_open(cohort)
    for baseline, colour in baselines.items():
        role = "baseline, best open" if baseline is best else "non-private baseline"
        panel.axhline(baseline.mean(), c=colour, ls="--", lw=1, label=f"{role}: {baseline.label}")
    if best and best not in baselines:
        panel.axhline(best.mean(), c="black", ls="-.", lw=1, label=f"best open: {best.label}")
    panel.axhline(private[0].mean("constant"), c="grey", ls=":", label="constant answer")
    panel.set_ylabel("Test ANLS" if private[0].metric == "anls" else "Test Macro-F1")
    plot_style.legend(figure)
    note = f"On {cohort.name}, with 95% intervals over people. A smaller epsilon is more private."
    if baselines:
        note += " A dashed line is the model of its colour without protection."
    alone = dict.fromkeys(cell.family for cell in private if not non_private_baseline(cell, cohort))
    if alone:
        note += f" With no non-private baseline, and so no cost to read off: {'; '.join(alone)}."
    yield Chart("privacy-utility", "Privacy against utility", note, figure)


def heat_maps(study: StudyResults, anls: str) -> Iterator[Chart]:
    """Plot ANLS over schemas and client volumes, as in the split learning paper's table IV."""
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
    figure, panels = plot_style.panels(len(grids), sharey=True)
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
    note = f"Test {anls}, with the constant answer's in brackets."
    yield Chart("grid", "Schema heterogeneity by volume imbalance", note, figure)


def _has_curve(history: dict[str, list[float]], axis: str) -> bool:
    """Where everybody trains in every round, there is nothing to draw against those seen."""
    return axis in history and (axis != "users_seen" or min(history[axis]) < 1)


def _mean_history(cell: Cell) -> dict[str, list[float]]:
    """Average the runs' `metrics.csv`, and give the deviation of their macro-F1 as `sd`."""
    each = [run.history() for run in cell.runs]
    longest = max(each, key=lambda one: max(map(len, one.values())))
    means = {name: own for name, own in longest.items() if name in ("epoch", "round")}
    for name in ("users_seen", "bytes_up", "validation_macro_f1"):
        if all(name in one for one in each):
            held = [
                np.pad(one[name], (0, len(longest[name]) - len(one[name])), "edge") for one in each
            ]
            means[name] = np.mean(held, axis=0).tolist()
            means["sd"] = np.std(held, axis=0, ddof=len(each) > 1).tolist()
    return means


def learning_curves(study: StudyResults) -> Iterator[Chart]:
    """Plot validation macro-F1 against epochs or rounds, and against clients and bytes."""
    # Sites that train alone share no epochs or rounds.
    drawn = [cell for cell in plot_style.representatives(study) if cell.site_model != "alone"]
    histories = {cell: _mean_history(cell) for cell in drawn}
    histories = {cell: one for cell, one in histories.items() if "validation_macro_f1" in one}
    first = "Validation macro-F1. A dot marks a single run's model that was kept and tested."
    if any(len(cell.runs) > 1 for cell in histories):
        first += " A line is a mean over runs, and its band one standard deviation. A run that"
        first += " stopped early keeps its last value."
    if any(cell.config.get("sites", {}).get("model") == "personal" for cell in histories):
        first += " A personal run's curve is its joint model's, before any site adapts it."
    for name, title, note, axes in (
        ("learning", "Learning curves", first, {"epoch": "Epoch", "round": "Round"}),
        (
            "effort",
            "Score against effort",
            "The same runs, where they are federated.",
            {"users_seen": "Clients who have trained so far", "bytes_up": "Bytes sent up"},
        ),
    ):
        keys = [key for key in axes if any(_has_curve(one, key) for one in histories.values())]
        if not keys:
            continue
        figure, panels = plot_style.panels(len(keys), 3.6, sharey=True)
        for panel, key in zip(panels, keys, strict=True):
            for at, (cell, history) in enumerate(histories.items()):
                if _has_curve(history, key):
                    kept = cell.first.steps.get("kept") if len(cell.runs) == 1 else None
                    dot = {"marker": "o", "markevery": [] if kept is None else [kept - 1]}
                    curve = history[key], history["validation_macro_f1"]
                    panel.plot(*curve, label=cell.label, lw=1.2, **dot, **plot_style.style(at))
                    band = np.add(curve[1], history["sd"]), np.subtract(curve[1], history["sd"])
                    panel.fill_between(
                        curve[0], *band, color=plot_style.colour(at), alpha=0.2, lw=0
                    )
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
        plot_style.legend(figure)
        yield Chart(name, title, note + plot_style.left_out(study), figure)


def history_lengths(study: StudyResults) -> Iterator[Chart]:
    """Plot how many words the users of each class wrote."""
    found = (cell.first.data.history_words for cell in study.cells)
    if not (lengths := next(filter(None, found), None)):
        return
    figure, (panel,) = plot_style.panels(1, 1.2 + 0.7 * min(len(lengths), 12))
    logs = [np.log10(np.maximum(own, 1)) for own in lengths.values()]
    panel.violinplot(logs, orientation="horizontal", showmedians=True, widths=0.8)
    panel.set_yticks(range(1, len(lengths) + 1), [name[:40] for name in lengths])
    panel.xaxis.set_major_formatter(lambda value, _: f"{float(f'{10**value:.2g}'):,.0f}")
    panel.set_xlabel("Words a user (logarithmic scale)")
    yield Chart("history-lengths", "History lengths", "Percentiles 1 to 99 of all users.", figure)


def word_drift(study: StudyResults) -> Iterator[Chart]:
    """Plot how a model's top words change as epsilon falls."""
    drifts = {cell: own for cell, own in drift(study).items() if own["kept"] is not None}
    families = plot_style.families(list(drifts))
    if sum(map(len, families.values())) < 2:
        return
    figure, panels = plot_style.panels(3, 3.2, sharey=True)
    for panel, (key, title) in zip(panels, DRIFT.items(), strict=True):
        places = _epsilon_axis(panel, list(drifts))
        for at, (name, cells) in enumerate(families.items()):
            curve = [places[cell] for cell in cells], [drifts[cell][key] for cell in cells]
            panel.plot(*curve, label=name, marker="osD^v"[at % 5], **plot_style.style(at))
        panel.set(title=title, ylim=(0, 1.02))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    plot_style.legend(figure)
    yield Chart("word-drift", "Top words as epsilon falls", "From the first seed.", figure)
