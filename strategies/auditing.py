"""A lower bound on epsilon from an attack's successes (Jagielski et al. 2020; Nasr et al. 2021).

Under (epsilon, delta)-DP, no test has a true-positive rate above exp(epsilon) times its
false-positive rate, plus delta. Clopper-Pearson intervals bound the two rates.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import beta

from strategies.randomness import Vector

CONFIDENCE = 0.95


def epsilon_lower_bound(scores: Vector, present: NDArray[np.bool_], delta: float) -> float:
    """From independent trials. Half choose the threshold, and the other half test it."""
    half = len(scores) // 2
    candidates = np.unique(scores[:half])
    best = candidates[_bounds(scores[:half], present[:half], candidates, delta).argmax()]
    return float(_bounds(scores[half:], present[half:], np.array([best]), delta)[0])


def _bounds(scores: Vector, present: NDArray[np.bool_], thresholds: Vector, delta: float) -> Vector:
    flagged, risk = scores > thresholds[:, None], (1 - CONFIDENCE) / 2
    true, false = flagged[:, present].sum(axis=1), flagged[:, ~present].sum(axis=1)
    least_true = np.nan_to_num(beta.ppf(risk, true, present.sum() - true + 1), nan=0)
    most_false = np.nan_to_num(beta.isf(risk, false + 1, (~present).sum() - false), nan=1)
    return np.log(np.maximum((least_true - delta) / most_false, 1))
