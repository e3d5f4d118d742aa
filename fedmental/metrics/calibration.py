"""Fit a model's calibration (Guo et al. 2017) and its threshold on validation people."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp
from scipy.stats import chi2

from fedmental.config.sections import DecisionSettings
from fedmental.errors import InputError
from fedmental.metrics.confusion import macro_f1
from fedmental.metrics.decision import Array, Decision, log_odds

_SCALE_PRIOR = 1.5  # The deviation of the scale's logarithm.
_BIAS_PRIOR = 5.0
_ANCHOR = 3  # Training's class shares count as this many times the validation people.
_SIGNIFICANCE = 0.01


def calibrated(
    logits: Array,
    labels: Array,
    shares: Array | None,
    needs_bias: bool,
    weights: Array | float = 1.0,
) -> Decision:
    """Fit a scale for the logits, and a bias if needed (Guo et al. 2017, section 4.2).

    A scale alone keeps the model's answers. A bias is added if `needs_bias`, or if a
    likelihood-ratio test shows that it helps. `shares` are the class shares among training people,
    where those are not private.
    """
    plain, plain_loss = _fit(logits, labels, weights, None, with_bias=False)
    if not needs_bias:
        _, loss = _fit(logits, labels, weights, None, with_bias=True)
        if 2 * (plain_loss - loss) < chi2.isf(_SIGNIFICANCE, logits.shape[1] - 1):
            return plain
    return _fit(logits, labels, weights, shares, with_bias=True)[0]


def _fit(
    logits: Array, labels: Array, weights: Array | float, shares: Array | None, with_bias: bool
) -> tuple[Decision, float]:
    people, classes = logits.shape
    # Centred, so that the bias's prior is about the classes' shares and not the model's lean.
    centre = logits.mean(axis=0) if with_bias else np.zeros(classes)
    centred = logits - centre

    def loss(values: Array) -> float:
        bias = values[1:] if with_bias else np.zeros(classes)
        logs = log_softmax(np.exp(values[0]) * centred + bias, axis=1)
        total = -(weights * logs[np.arange(people), labels]).sum()
        total += (values[0] / _SCALE_PRIOR) ** 2 / 2 + np.square(bias / _BIAS_PRIOR).sum() / 2
        if shares is not None:
            total -= _ANCHOR * people * shares @ (logsumexp(logs, axis=0) - np.log(people))
        return float(total)

    start = np.zeros(1 + classes if with_bias else 1)
    start[0] = -np.log(max(centred.std(), 1.0))  # Noise can make a model's logits huge.
    bounds = [(-30, 10), *[(None, None)] * (len(start) - 1)]
    found = minimize(loss, start, method="L-BFGS-B", bounds=bounds)
    scale = float(np.exp(found.x[0]))
    bias = (found.x[1:] - scale * centre).tolist() if with_bias else None
    return Decision(scale=scale, bias=bias), float(found.fun)


log = logging.getLogger(__name__)

_MOST_CANDIDATES = 200
_PASSES = 2
_ROUNDING, _BEYOND_THE_LAST = 1e-6, 0.01  # In log odds.


def has_rare_class(counts: Array) -> bool:
    """Whether some class has under half of an even share: of two classes, under a quarter."""
    present = counts[counts > 0]
    return bool(len(present) > 1 and present.min() < present.sum() / len(present) / 2)


def check_target(settings: DecisionSettings, labels: Array, at_risk: Sequence[int]) -> None:
    """Raise InputError if the validation people lack the class that sets the asked threshold."""
    for_specificity = settings.specificity is not None
    if not (np.isin(labels, at_risk) != for_specificity).any():
        who = "who is not at risk" if for_specificity else "who is at risk"
        raise InputError(
            f"--decision.{settings.target}: the validation side has nobody {who}. Add people, or "
            "try another --seed."
        )


def servable(settings: DecisionSettings, labels: Array, at_risk: Sequence[int]) -> DecisionSettings:
    """Return the settings, without their target if these people cannot set its threshold.

    A small site may have nobody of the needed class, though the whole run has.
    """
    try:
        if settings.target and at_risk:
            check_target(settings, labels, at_risk)
    except InputError:
        log.warning("Warning: a site has nobody to set --decision.%s by.", settings.target)
        return replace(settings, specificity=None, sensitivity=None)
    return settings


def choose_decision(
    logits: Array,
    labels: Array,
    settings: DecisionSettings,
    at_risk: Sequence[int],
    training_counts: Array | None = None,
    weighted: bool = False,
    rows: Array | None = None,
) -> Decision:
    """Fit the calibration and the operating point on validation people's logits and labels.

    `training_counts` are by class, and None where they are private. `weighted` says that the model
    was trained with class weights, which bias its probabilities. `rows` says how many rows each
    row's person has, so that each person counts once.
    """
    weights = np.ones(len(labels)) if rows is None else 1 / rows
    if settings.rule == "likeliest" and not (settings.calibrate or settings.target):
        return Decision()
    counts = np.bincount(labels, minlength=logits.shape[1])
    is_informed = training_counts is not None or counts.all()
    if np.count_nonzero(counts) < 2 and training_counts is None:
        fitted = Decision()
    else:
        known = counts if training_counts is None else training_counts
        shares = None if training_counts is None else training_counts / training_counts.sum()
        needs_bias = weighted or (is_informed and has_rare_class(known))
        fitted = calibrated(logits, labels, shares, bool(needs_bias), weights)
    shown = fitted if settings.calibrate else Decision()

    if settings.target and at_risk:
        return at_target(shown, logits, labels, weights, settings, list(at_risk))
    if fitted.bias is None:
        return shown
    offsets = np.zeros(logits.shape[1]) - np.array(fitted.bias)
    rule = "likeliest"
    if settings.rule == "auto":
        offsets = offsets_for_macro_f1(fitted.log_probabilities(logits), weights)
        rule = "macro_f1"
    if not settings.calibrate:  # The same answers, from the model's own scores.
        offsets = (offsets + np.array(fitted.bias)) / fitted.scale
    return replace(shown, rule=rule, offsets=offsets.tolist())


def offsets_for_macro_f1(logs: Array, weights: Array) -> Array:
    """Find the offsets that maximise the expected macro-F1 under the model's probabilities.

    That varies far less between samples than the macro-F1 on the labels.
    """
    probabilities = np.exp(logs) * weights[:, None]
    classes = logs.shape[1]
    offsets = np.zeros(classes)

    def expected(trial: Array) -> float:
        return macro_f1(probabilities.T @ np.eye(classes)[(logs + trial).argmax(axis=1)])

    best = expected(offsets)
    for label in list(range(classes)) * _PASSES:
        rivals = np.delete(logs + offsets, label, axis=1).max(axis=1)
        steps = np.unique(rivals - logs[:, label])
        between = (steps[1:] + steps[:-1]) / 2
        for candidate in between[:: len(between) // _MOST_CANDIDATES + 1]:
            trial = offsets.copy()
            trial[label] = candidate
            score = expected(trial)
            if score > best + 1e-9:
                best = score
                offsets = trial
    return offsets


def at_target(
    decision: Decision,
    logits: Array,
    labels: Array,
    weights: Array,
    settings: DecisionSettings,
    at_risk: list[int],
) -> Decision:
    """Set the threshold that reaches the asked sensitivity or specificity on new people.

    The k-th of n scores leaves k / (n + 1) of new people below it, on average.
    """
    odds = log_odds(decision.log_probabilities(logits), at_risk)
    is_at_risk = np.isin(labels, at_risk)
    # Sensitivity is the same problem, mirrored.
    for_specificity = settings.specificity is not None
    target = settings.specificity or settings.sensitivity or 0.0
    of_kind = is_at_risk != for_specificity
    scores = odds[of_kind] if for_specificity else -odds[of_kind]
    order = scores.argsort()
    ranks = weights[of_kind][order].cumsum().round(9)
    people = ranks[-1]
    rank = math.ceil(round(target * (people + 1), 9))
    if rank > people:
        log.warning(
            "Warning: a %s of %g needs %d validation people of that kind, and there are %d. Expect "
            "less on new people.",
            *(settings.target, target, math.ceil(round(target / (1 - target), 9)), people),
        )
    # A hair beyond, so that the person at the threshold stays on their side after rounding.
    edge = float(scores[order[ranks.searchsorted(min(rank, people))]]) + 1e-9
    threshold = edge if for_specificity else -edge
    return replace(decision, rule=str(settings.target), flagged=at_risk, threshold=threshold)


def between_scores(decision: Decision, logits: Array) -> Decision:
    """Move a threshold halfway to the next score, so that it is nobody's own.

    These people keep their answers.
    """
    if decision.threshold is None or decision.flagged is None:
        return decision
    odds = log_odds(decision.log_probabilities(logits), decision.flagged)
    outwards = 1 if decision.rule == "specificity" else -1
    gaps = outwards * (odds - decision.threshold)
    further = gaps[gaps > _ROUNDING]
    step = float(further.min()) / 2 if len(further) else _BEYOND_THE_LAST
    return replace(decision, threshold=decision.threshold + outwards * step)
