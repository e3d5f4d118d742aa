"""Score a model within groups of people, with intervals, and see how well it is calibrated."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.stats import norm, rankdata

from fedmental.metrics.decision import Array
from fedmental.metrics.predictions import Predictions, Target

FEWEST_IN_A_GROUP = 20
"""The scores of a group with fewer people are withheld."""
_FEWEST_IN_A_CLASS = 5
_MOST_UNBANDED = 8
_MOST_NAMED = 20
_BANDS = 4
_Z = float(norm.ppf(0.975))

Estimate = dict[str, float] | None
"""A `value` and its 95% interval, `low` to `high`. None if there are too few people for it."""


def banded(values: Iterable[str]) -> dict[str, str]:
    """Map each value to its group: itself, or for a column of many numbers, its quartile.

    In a column of many words, the rare ones share a group, since they may be people's own.
    """
    given = list(values)
    numbers = {one: _number(one) for one in set(given)}
    known = {one: number for one, number in numbers.items() if np.isfinite(number)}
    counts, has_many = Counter(given), len(numbers) - len(known) > _MOST_NAMED
    groups = {
        one: "(other)" if has_many and counts[one] < _FEWEST_IN_A_CLASS else one for one in numbers
    }
    if len(known) <= _MOST_UNBANDED:
        return groups
    each = [known[one] for one in given if one in known]
    quartiles = np.quantile(each, np.arange(1, _BANDS) / _BANDS, method="higher")
    edges = sorted({float(f"{edge:.3g}") for edge in quartiles})
    names = [f"{low:g} to under {high:g}" for low, high in pairwise(edges)]
    names = [f"under {edges[0]:g}", *names, f"{edges[-1]:g} or more"]
    return groups | {one: names[np.searchsorted(edges, n, "right")] for one, n in known.items()}


def _number(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return np.nan


def calibration_of(predictions: Predictions, target: Target) -> dict[str, Any]:
    """Compare predicted risks with what happened: overall, and in fifths of the people by risk."""
    risk, is_case = predictions.risk(target), predictions.is_case(target)
    parts = min(5, len(risk) // FEWEST_IN_A_GROUP)
    fifths = np.array_split(np.argsort(risk, kind="stable"), parts) if parts else []
    return {
        "mean_risk": float(risk.mean()),
        "prevalence": float(is_case.mean()),
        "brier": float(np.square(risk - is_case).mean()),
        "bins": [
            {
                "people": len(rows),
                "mean_risk": float(risk[rows].mean()),
                "prevalence": float(is_case[rows].mean()),
            }
            for rows in fifths
        ],
    }


def group_rows(outcomes: Sequence[Predictions]) -> list[dict[str, Any]]:
    """Score each value of the `group` column, for each outcome's targets.

    Groups that are too small share one row, which names none of them and has no scores.
    """
    rows: list[dict[str, Any]] = []
    for outcome in outcomes:
        groups = outcome.columns["group"]
        people = outcome.columns["person"]
        sizes = {name: len(set(people[groups == name])) for name in sorted(set(groups.tolist()))}
        large = [name for name, size in sizes.items() if size >= FEWEST_IN_A_GROUP]
        for target in outcome.targets:
            rows += (
                {"target": target.name, "group": name or "(blank)", "people": sizes[name]}
                | _group_scores(outcome.take(groups == name), target)
                for name in large
            )
            if len(large) < len(sizes):
                rows.append({"target": target.name, "withheld": len(sizes) - len(large)})
    return rows


def _group_scores(own: Predictions, target: Target) -> dict[str, Estimate]:
    is_case, is_flagged = own.is_case(target), own.is_flagged(target)
    scores = {
        "sensitivity": _wilson(is_flagged[is_case]),
        "specificity": _wilson(~is_flagged[~is_case]),
    }
    # With a handful of cases, or of others, the prevalence would nearly name them.
    has_both = None not in scores.values()
    scores["prevalence"] = _wilson(is_case) if has_both else None
    scores |= dict.fromkeys(("auroc", "mean_risk", "calibration_gap"))
    if own.has_probabilities:
        risk = own.risk(target)
        scores["mean_risk"] = _mean(risk)
        if has_both:
            scores |= {"auroc": _auroc(risk, is_case), "calibration_gap": _mean(risk - is_case)}
    return scores


def _wilson(hits: Array) -> Estimate:
    """Return a share with Wilson's (1927) interval."""
    count = len(hits)
    if count < _FEWEST_IN_A_CLASS:
        return None
    share = float(hits.mean())
    middle = (share + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
    half = _Z * np.sqrt(share * (1 - share) / count + (_Z / (2 * count)) ** 2) / (1 + _Z**2 / count)
    return {
        "value": share,
        "low": max(float(middle - half), 0),
        "high": min(float(middle + half), 1),
    }


def _mean(values: Array) -> Estimate:
    mean, half = float(values.mean()), _Z * float(values.std(ddof=1)) / len(values) ** 0.5
    return {"value": mean, "low": mean - half, "high": mean + half}


def _auroc(risk: Array, is_case: Array) -> Estimate:
    """Return the AUROC, with DeLong's (1988) interval on the logit scale."""
    ranks, cases, others = rankdata(risk), risk[is_case], risk[~is_case]
    above = (ranks[is_case] - rankdata(cases)) / len(others)
    below = 1 - (ranks[~is_case] - rankdata(others)) / len(cases)
    area = float(above.mean())
    error = np.sqrt(above.var(ddof=1) / len(cases) + below.var(ddof=1) / len(others))
    if area in (0, 1):  # Perfect separation has no variance, so the rule of three stands in.
        gap = 3 / min(len(cases), len(others))
        return {"value": area, "low": max(area - gap, 0), "high": min(area + gap, 1)}
    odds = area / (1 - area) * np.exp(np.array([-_Z, _Z]) * error / (area * (1 - area)))
    low, high = (odds / (1 + odds)).tolist()
    return {"value": area, "low": low, "high": high}
