"""ROC, precision-recall and decision curves, read at fixed points so that seeds can be averaged."""

import numpy as np
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_curve

from fedmental.analysis.answers import Array

SHARES = np.linspace(0, 1, 401)
_MOST_BINS = 10
_CASES_A_BIN = 8


def sensitivities(is_case: Array, risk: Array, false_alarms: Array = SHARES) -> Array:
    rates, found, _ = roc_curve(is_case, risk)
    return np.interp(false_alarms, rates, found)


def precisions(is_case: Array, risk: Array, recalls: Array = SHARES) -> Array:
    """At the highest threshold that reaches each recall. A straight line between would flatter."""
    precision, recall, _ = precision_recall_curve(is_case, risk)
    # The last point stands for flagging nobody, and the others fall in recall.
    precision = precision[-2::-1]
    recall = recall[-2::-1]
    return precision[np.searchsorted(recall, np.maximum(recalls, 1e-12))]


def net_benefits(is_case: Array, risk: Array, thresholds: Array) -> Array:
    """Of acting on whoever's risk is at the threshold or above (Vickers and Elkin's definition)."""
    found = _at_or_above(risk[is_case], thresholds)
    false_alarms = _at_or_above(risk[~is_case], thresholds)
    return (found - false_alarms * thresholds / (1 - thresholds)) / len(risk)


def _at_or_above(risk: Array, thresholds: Array) -> Array:
    return len(risk) - np.searchsorted(np.sort(risk), thresholds)


def reliability(is_case: Array, risk: Array, seeds: int) -> tuple[Array, Array]:
    """Mean risks and observed shares, in bins of equally many. Equal widths leave some bare."""
    rarer = min(is_case.sum(), (~is_case).sum()) / seeds
    bins = int(np.clip(rarer // _CASES_A_BIN, 3, _MOST_BINS))
    observed, claimed = calibration_curve(is_case, risk, n_bins=bins, strategy="quantile")
    return claimed, observed
