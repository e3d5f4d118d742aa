"""A private export's calibration and operating point, from what training has already released.

They read nobody's data, and so spend nothing. The run's own are fitted on validation people, whom
no epsilon covers.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedmental.config.sections import DecisionSettings
from fedmental.metrics.calibration import at_target, offsets_for_macro_f1
from fedmental.metrics.decision import Decision
from fedmental.runs.stored_result import Released

_SIMULATED = 4000
_UNEVEN = 0.7  # Of an even share. It is above a rare class's half, since the shares have noise.


def released_decision(
    released: Released, own: slice, settings: DecisionSettings, at_risk: Sequence[int]
) -> Decision:
    """Return the decision for the outcome that has the classes `own`.

    The run's rule is applied to simulated people, whose logits are normal. Where their spread is
    not known, the model keeps its own answers.
    """
    shift = np.array(released.shift)[own]
    decision = Decision(bias=shift.tolist(), offsets=(-shift).tolist())
    if released.mean is None or released.covariance is None:
        return decision
    random = np.random.RandomState(0)  # Its stream is frozen.
    values, axes = np.linalg.eigh(np.array(released.covariance)[own, own])
    root = axes * np.sqrt(values.clip(min=0)) @ axes.T
    logits = np.array(released.mean)[own] + random.standard_normal((_SIMULATED, len(root))) @ root
    logs, weights = decision.log_probabilities(logits), np.ones(_SIMULATED)
    labels = (logs + random.gumbel(size=logs.shape)).argmax(axis=1)
    if settings.target and 0 < np.isin(labels, at_risk).sum() < _SIMULATED:
        return at_target(decision, logits, labels, weights, settings, list(at_risk))
    if settings.rule == "likeliest" or np.exp(logs).mean(axis=0).min() > _UNEVEN / len(shift):
        return decision
    return replace(decision, offsets=offsets_for_macro_f1(logs, weights).tolist())
