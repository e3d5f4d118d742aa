"""AUROC and AUPRC: how well a model's probabilities rank people."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from fedmental.metrics.decision import Array


def ranking_scores(
    probabilities: Array, labels: Array, at_risk: Sequence[int]
) -> dict[str, float | None]:
    """Compute AUROC and AUPRC for the at-risk classes against the rest.

    With no at-risk class, they are means over each class against the rest. They are None where
    everybody is on one side.
    """
    groups = [list(at_risk)] if at_risk else [[label] for label in range(probabilities.shape[1])]
    rankings = [(np.isin(labels, group), probabilities[:, group].sum(axis=1)) for group in groups]
    usable = [(truth, risk) for truth, risk in rankings if 0 < truth.sum() < len(truth)]
    if not usable:
        return {"auroc": None, "auprc": None}
    aurocs, auprcs = zip(*(curve_areas(truth, risk) for truth, risk in usable), strict=True)
    return {"auroc": fmean(aurocs), "auprc": fmean(auprcs)}


def curve_areas(truth: Array, risk: Array) -> tuple[float, float]:
    """Return the area under the ROC curve, and the average precision.

    They equal scikit-learn's, whose checks of its input take longer than a small model's round.
    """
    _, rank = np.unique(-risk, return_inverse=True)
    found = np.bincount(rank, truth)
    flagged = np.bincount(rank)
    false_alarms = flagged - found
    above = found.cumsum() - found / 2  # A tie counts as half.
    auroc = false_alarms @ above / (found.sum() * false_alarms.sum())
    auprc = found @ (found.cumsum() / flagged.cumsum()) / found.sum()
    return float(auroc), float(auprc)


def placements(is_case: Array, risk: Array) -> Array:
    """Return each row's share of its pairs that are in the right order (DeLong et al. 1988).

    A pair is a case and another row, and a tie counts half. Either side's mean is the AUROC.
    """
    shares = np.empty(len(risk))
    for side in (is_case, ~is_case):
        others = np.sort(risk[~side])
        below = sum(np.searchsorted(others, risk[side], end) for end in ("left", "right"))
        shares[side] = below / (2 * len(others))
    return np.where(is_case, shares, 1 - shares)
