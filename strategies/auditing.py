"""Lower bounds on epsilon from an attack's successes.

Under (epsilon, delta)-DP, no test has a true-positive rate above exp(epsilon) times its
false-positive rate, plus delta (Jagielski et al. 2020). That assumes nothing, but Gaussian noise
meets the limit only at error rates near delta, which no audit has the trials to see. If the noise
is taken to be Gaussian, error rates near a half fix the whole curve (Nasr et al. 2023).
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import beta

from strategies.accounting import Release, epsilon_of, gaussian_epsilon
from strategies.randomness import Vector

CONFIDENCE = 0.95
RISK = 1 - CONFIDENCE

_MOST_THRESHOLDS = 200
_LARGEST_COMPOSED = 100  # Past this epsilon, Opacus's numerical accountant overflows.

Coins = NDArray[np.bool_]


def least_rate(hits: Any, trials: Any, risk: float) -> Any:
    """Return Clopper and Pearson's lower bound on a rate, wrong with probability `risk`."""
    return np.nan_to_num(beta.ppf(risk, hits, trials - hits + 1), nan=0)


def epsilon_lower_bound(scores: Vector, present: Coins, delta: float) -> float:
    """Return a lower bound on epsilon that assumes nothing of the noise.

    Half the independent trials choose the threshold, and half test it.
    """
    half = len(scores) // 2
    levels = np.linspace(0, 1, _MOST_THRESHOLDS)
    candidates = np.unique(np.quantile(scores[:half], levels, method="lower"))
    best = candidates[_bounds(scores[:half], present[:half], candidates, delta).argmax()]
    return float(_bounds(scores[half:], present[half:], np.array([best]), delta)[0])


def _bounds(scores: Vector, present: Coins, thresholds: Vector, delta: float) -> Vector:
    least_true, most_false = _rates(scores, present, thresholds, RISK)
    return np.log(np.maximum((least_true - delta) / most_false, 1))


def _rates(scores: Vector, present: Coins, thresholds: Vector, risk: float) -> tuple[Any, Any]:
    """At each threshold, the least true-positive rate and the most false-positive rate."""
    flagged = scores > thresholds[:, None]
    found = flagged[:, present].sum(axis=1)
    cleared = (~flagged[:, ~present]).sum(axis=1)
    least_true = least_rate(found, present.sum(), risk / 2)
    most_false = 1 - least_rate(cleared, (~present).sum(), risk / 2)
    return least_true, most_false


def mu_lower_bound(scores: Vector, present: Coins, risk: float = RISK) -> float:
    """Return a lower bound on Gaussian DP's mu: a canary's shift, in noise deviations.

    A tenth of the independent trials choose the threshold, and the rest test it.
    """
    tenth = len(scores) // 10
    first, coins = scores[:tenth], present[:tenth]
    if coins.all() or not coins.any():
        return 0.0
    threshold = np.array([(first[coins].mean() + first[~coins].mean()) / 2])
    least_true, most_false = _rates(scores[tenth:], present[tenth:], threshold, risk)
    return max(0.0, float(ndtri(least_true[0]) - ndtri(most_false[0])))


def sampled_epsilon(releases: Sequence[Release], delta: float) -> float:
    """Return a lower bound on the epsilon of these Poisson-sampled Gaussians."""
    from opacus.accountants import PRVAccountant  # Slow, and only sampled runs need it.

    if not releases:
        return 0.0
    above = epsilon_of(releases, delta)
    # What adding up all the releases shows. It is weaker, and always at hand.
    shifts = [one.count * (one.sampling_rate / one.noise_multiplier) ** 2 for one in releases]
    summed = min(gaussian_epsilon(math.sqrt(sum(shifts)), delta), above)
    if not 0 < above <= _LARGEST_COMPOSED:
        return summed
    accountant = PRVAccountant()
    accountant.history = [(one.noise_multiplier, one.sampling_rate, one.count) for one in releases]
    error = max(above / 100, 0.002)
    try:
        # It answers with the top of an interval that is two errors wide.
        composed = accountant.get_epsilon(delta, eps_error=error) - 2 * error
    except (RuntimeError, ValueError):  # Floating point cannot resolve so small a delta.
        return summed
    return max(summed, composed) if composed <= above else summed


def odds_lower_bound(tables: NDArray[np.int64]) -> float:
    """Return a lower bound on the pure epsilon of independently randomised fields.

    `tables[field, true, told]` counts two answers.

    Half a table's log odds ratio is at most its field's epsilon, and the fields' epsilons add up.
    The interval is Woolf's. It is approximate, so it is given a tenth of the risk.
    """
    counts = tables + 0.5  # Haldane's correction, for empty cells.
    logs = np.log(counts)
    estimate = (logs[:, 0, 0] + logs[:, 1, 1] - logs[:, 0, 1] - logs[:, 1, 0]).sum() / 2
    error = math.sqrt((1 / counts).sum()) / 2
    return max(0.0, float(estimate + ndtri(RISK / 10) * error))
