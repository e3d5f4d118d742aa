"""A private export's calibration and operating point, from what training has already released.

They read nobody's data, and so spend nothing. The run's own are fitted on validation people, whom
no epsilon covers.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from fedmental.config.sections import DecisionSettings
from fedmental.metrics.calibration import at_target, offsets_for_macro_f1
from fedmental.metrics.decision import Decision
from fedmental.runs.stored_result import Released

_SIMULATED, _STEPS = 4000, 20
_UNEVEN = 0.7  # Of an even share. It is above a rare class's half, since the shares have noise.


def released_decision(
    released: Released, own: slice, settings: DecisionSettings, at_risk: Sequence[int]
) -> Decision:
    """Return the decision for the outcome that has the classes `own`.

    The run's rule is applied to simulated people, whose logits are normal. Where their spread is
    not known, the model keeps its own answers.
    """
    shift = np.array(released.shift)[own]
    if not (released.mean and released.covariance and released.shares and released.errors):
        return Decision(bias=shift.tolist(), offsets=(-shift).tolist())
    random = np.random.RandomState(0)  # Its stream is frozen.
    values, axes = np.linalg.eigh(np.array(released.covariance)[own, own])
    root = axes * np.sqrt(values.clip(min=0)) @ axes.T
    logits = np.array(released.mean)[own] + random.standard_normal((_SIMULATED, len(root))) @ root
    # Training has corrected the shares' noise, so its bias is moved only to within their interval.
    shares, margin = np.array(released.shares)[own], 2 * np.array(released.errors)[own]
    for _ in range(_STEPS):
        risks = softmax(logits + shift, axis=1).mean(axis=0).clip(min=1e-12)
        shift += np.log(risks.clip(shares - margin, shares + margin) / risks)
    decision = Decision(bias=shift.tolist(), offsets=(-shift).tolist())
    logs, weights = decision.log_probabilities(logits), np.ones(_SIMULATED)
    labels = (logs + random.gumbel(size=logs.shape)).argmax(axis=1)
    if settings.target and 0 < np.isin(labels, at_risk).sum() < _SIMULATED:
        return at_target(decision, logits, labels, weights, settings, list(at_risk))
    if settings.rule == "likeliest" or np.exp(logs).mean(axis=0).min() > _UNEVEN / len(shift):
        return decision
    return replace(decision, offsets=offsets_for_macro_f1(logs, weights).tolist())
