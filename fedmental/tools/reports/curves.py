"""The report's ROC, precision-recall, calibration and decision curves."""

import math
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_curve

from fedmental.metrics.decision import Array
from fedmental.metrics.predictions import Predictions, Target
from fedmental.tools.reports import plot_style
from fedmental.tools.reports.cells import StudyResults
from fedmental.tools.reports.files import Chart
from fedmental.tools.reports.screening import ranked_seeds

SHARES = np.linspace(0, 1, 401)
_MOST_BINS = 10
_CASES_A_BIN = 8


def sensitivities(is_case: Array, risk: Array, false_alarms: Array = SHARES) -> Array:
    """Read the ROC curve at each of these false alarm rates."""
    rates, found, _ = roc_curve(is_case, risk)
    return np.interp(false_alarms, rates, found)


def precisions(is_case: Array, risk: Array, recalls: Array = SHARES) -> Array:
    """Return the precision at the highest threshold that reaches each recall.

    A straight line between the curve's points would flatter the model.
    """
    precision, recall, _ = precision_recall_curve(is_case, risk)
    # The last point stands for flagging nobody, and the others fall in recall.
    precision = precision[-2::-1]
    recall = recall[-2::-1]
    return precision[np.searchsorted(recall, np.maximum(recalls, 1e-12))]


def net_benefits(is_case: Array, risk: Array, thresholds: Array) -> Array:
    """Return the net benefit of acting at each risk threshold (Vickers and Elkin 2006)."""
    found = _at_or_above(risk[is_case], thresholds)
    false_alarms = _at_or_above(risk[~is_case], thresholds)
    return (found - false_alarms * thresholds / (1 - thresholds)) / len(risk)


def _at_or_above(risk: Array, thresholds: Array) -> Array:
    return len(risk) - np.searchsorted(np.sort(risk), thresholds)


def reliability(is_case: Array, risk: Array, repeats: float) -> tuple[Array, Array]:
    """Return the mean risk and the observed share of cases, in bins of equally many people.

    `repeats` is how many rows stand for one person of one seed.
    """
    rarer = min(is_case.sum(), (~is_case).sum()) / repeats
    bins = int(np.clip(rarer // _CASES_A_BIN, 3, _MOST_BINS))
    observed, claimed = calibration_curve(is_case, risk, n_bins=bins, strategy="quantile")
    return claimed, observed


_MOST_PANELS = 9
_GUIDE: dict[str, Any] = {"color": "grey", "linestyle": ":", "linewidth": 1.2}
_UNIT = (-0.02, 1.02)


@dataclass(frozen=True)
class _Line:
    """One cell's seeds, on one target."""

    label: str
    style: dict[str, Any]
    target: Target
    seeds: list[Predictions]

    def mean(self, read: Callable[[Array, Array], Array]) -> Array:
        """Average a curve over the seeds."""
        target = self.target
        return np.mean([read(one.is_case(target), one.risk(target)) for one in self.seeds], axis=0)

    @property
    def prevalence(self) -> float:
        """The share of people who are cases."""
        return fmean(predictions.is_case(self.target).mean() for predictions in self.seeds)

    def flagged(self, cases: bool) -> float:
        """The share of the cases, or of the others, that its own answers flag."""
        target = self.target
        return fmean(
            one.is_flagged(target)[one.is_case(target) == cases].mean() for one in self.seeds
        )


def _roc(panel: Any, lines: list[_Line]) -> None:
    for line in lines:
        found = line.mean(sensitivities)
        panel.plot([0, *SHARES], [0, *found], label=line.label, **line.style)
        point = (line.flagged(cases=False), line.flagged(cases=True))
        panel.plot(*point, marker="o", color=line.style["color"], zorder=3)
    panel.plot([0, 1], [0, 1], label="chance", **_GUIDE)
    panel.set(xlabel="1 - specificity", ylabel="Sensitivity", xlim=_UNIT, ylim=_UNIT)


def _precision_recall(panel: Any, lines: list[_Line]) -> None:
    for line in lines:
        panel.plot(SHARES, line.mean(precisions), label=line.label, **line.style)
    panel.axhline(lines[0].prevalence, label="chance", **_GUIDE)
    panel.set(xlabel="Recall (sensitivity)", ylabel="Precision", xlim=_UNIT, ylim=_UNIT)


def _calibration(panel: Any, lines: list[_Line]) -> None:
    top = 0.0
    for line in lines:
        is_case = np.concatenate([predictions.is_case(line.target) for predictions in line.seeds])
        risk = np.concatenate([predictions.risk(line.target) for predictions in line.seeds])
        repeats = len(risk) / fmean(one.count_people() for one in line.seeds)
        claimed, observed = reliability(is_case, risk, repeats)
        panel.plot(claimed, observed, label=line.label, marker=".", **line.style)
        top = max(top, claimed.max(), observed.max())
    top = min(1.0, 1.1 * top)
    panel.plot([0, top], [0, top], label="as claimed", **_GUIDE)
    limits = (-0.02 * top, 1.02 * top)
    panel.set(xlabel="Predicted probability", ylabel="Observed share", xlim=limits, ylim=limits)


def _decision(panel: Any, lines: list[_Line]) -> None:
    prevalence = lines[0].prevalence
    # Nobody would ask a rare class's screening to be nearly sure.
    highest = float(np.clip(5 * prevalence, 0.2, 0.95))
    thresholds = np.linspace(0.002, highest, 200)

    def benefits(is_case: Array, risk: Array) -> Array:
        return net_benefits(is_case, risk, thresholds)

    for line in lines:
        panel.plot(thresholds, line.mean(benefits), label=line.label, **line.style)
    everybody = lines[0].mean(lambda is_case, risk: benefits(is_case, np.ones(len(risk))))
    panel.plot(thresholds, everybody, label="act on everybody", **_GUIDE)
    panel.axhline(0, color="grey", linewidth=1, label="act on nobody")
    panel.set(xlabel="Threshold probability", ylabel="Net benefit", xlim=(0, highest))
    panel.set_ylim(-0.25 * prevalence, 1.1 * prevalence)


_CHARTS = {
    "roc": ("ROC curves", "A dot marks the answers that the run gave.", _roc),
    "precision-recall": (
        "Precision-recall curves",
        "Chance is the share of people who are cases.",
        _precision_recall,
    ),
    "calibration": (
        "Calibration",
        "People are binned by predicted probability, equally many to a bin.",
        _calibration,
    ),
    "decision-curve": (
        "Decision curves",
        "Cases found per person, less false alarms weighted by the threshold's odds. A model is of "
        "use where it is above both grey lines.",
        _decision,
    ),
}


def curve_charts(study: StudyResults) -> Iterator[Chart]:
    """Draw the four kinds of curve, with a panel for each target."""
    found = _panels(study)
    if not found:
        return
    shown = found[:_MOST_PANELS]
    ending = plot_style.left_out(study)
    if any(len(line.seeds) > 1 for _, lines in shown for line in lines):
        ending = f" Over all seeds.{ending}"
    if len(found) > len(shown):
        ending += f" The first {len(shown)} of {len(found)} panels."
    for name, (title, note, draw) in _CHARTS.items():
        figure, panels = _grid(len(shown))
        for panel, (heading, lines) in zip(panels, shown, strict=True):
            draw(panel, lines)
            panel.set_title(textwrap.fill(plot_style.shortened(heading, 100), 36), fontsize=10)
        plot_style.legend(figure)
        yield Chart(name, title, note + ending, figure, is_narrow=len(shown) == 1)


def _panels(study: StudyResults) -> list[tuple[str, list[_Line]]]:
    """List each panel's heading and lines, with the at-risk targets first."""
    lines_of: dict[tuple[str, Target], list[_Line]] = {}
    for at, cell in enumerate(plot_style.representatives(study)):
        for target in cell.targets:
            seeds = ranked_seeds(cell, target)
            if seeds:
                line = _Line(cell.label, plot_style.style(at) | {"linewidth": 1.3}, target, seeds)
                lines_of.setdefault((cell.data, target), []).append(line)
    names = [target.name for _, target in lines_of]
    panels = []
    for name, lines in zip(names, lines_of.values(), strict=True):
        if names.count(name) > 1:
            name = f"{name}, people of {lines[0].label}"
        panels.append((f'Screening for "{name}"' if len(names) == 1 else name, lines))
    return sorted(panels, key=lambda panel: not panel[1][0].seeds[0].at_risk)


def _grid(count: int) -> tuple[Figure, list[Any]]:
    columns = min(count, 3)
    rows = math.ceil(count / columns)
    size = (5.2, 4.0) if count == 1 else (9, 3.0 * rows)
    figure = Figure(figsize=size, layout="constrained")
    return figure, [figure.add_subplot(rows, columns, at + 1) for at in range(count)]
