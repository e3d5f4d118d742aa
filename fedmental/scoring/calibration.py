"""Temperature and bias scaling (Guo et al. 2017), with weak priors, since validation is small."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp
from scipy.stats import chi2

from fedmental.scoring.decision import Array, Decision

_SCALE_PRIOR = 1.5  # The deviation of the scale's logarithm.
_BIAS_PRIOR = 5.0
_ANCHOR = 3  # Training's class shares count as this many times the validation people.
_SIGNIFICANCE = 0.01


def calibrated(logits: Array, labels: Array, shares: Array | None, needs_bias: bool) -> Decision:
    """A scale alone keeps the model's answers. A bias is added if it `needs` one, or clearly errs.

    `shares` are the classes' among training people, where those are not private.
    """
    plain, plain_loss = _fit(logits, labels, None, with_bias=False)
    if not needs_bias:
        _, loss = _fit(logits, labels, None, with_bias=True)
        if 2 * (plain_loss - loss) < chi2.isf(_SIGNIFICANCE, logits.shape[1] - 1):
            return plain
    return _fit(logits, labels, shares, with_bias=True)[0]


def _fit(
    logits: Array, labels: Array, shares: Array | None, with_bias: bool
) -> tuple[Decision, float]:
    people, classes = logits.shape
    # Centred, so that the bias's prior is about the classes' shares and not the model's lean.
    centre = logits.mean(axis=0) if with_bias else np.zeros(classes)
    centred = logits - centre

    def loss(values: Array) -> float:
        bias = values[1:] if with_bias else np.zeros(classes)
        logs = log_softmax(np.exp(values[0]) * centred + bias, axis=1)
        total = -logs[np.arange(people), labels].sum()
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
