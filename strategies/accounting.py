"""Turn noisy releases into epsilon, and epsilon into noise, with Opacus's analyses.

Without sampling, Gaussian releases compose into a single Gaussian, whose epsilon is exact.
With Poisson sampling, and for Skellam noise, the bound is Renyi DP's.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from scipy.optimize import brentq

from strategies.randomness import Vector

# Opacus's default orders stop at 63, too low for a small epsilon.
_ORDERS = [1 + tenth / 10 for tenth in range(1, 100)] + [
    *range(11, 64),
    96,
    128,
    192,
    256,
    512,
    1024,
]
# Spend a hair less than allowed, so that a numerical accountant's rounding stays within it too.
_BUDGET_SHARE = 0.999
_LARGEST_MULTIPLIER = 1e6


@dataclass(frozen=True)
class Release:
    """`count` Gaussian releases. The multiplier is the noise's deviation over the sensitivity."""

    neighbours: Literal["add-remove", "replace"]
    noise_multiplier: float
    sampling_rate: float = 1.0
    count: int = 1
    mechanism: Literal["gaussian"] = "gaussian"


@dataclass(frozen=True)
class SkellamRelease:
    """`count` sums of integers. The variance is the honest nodes' together, in integer units."""

    variance: float
    l2_sensitivity: float
    l1_sensitivity: float
    noise_multiplier: float
    count: int = 1
    neighbours: Literal["zero-out"] = "zero-out"
    sampling_rate: float = 1.0
    mechanism: Literal["skellam"] = "skellam"

    def renyi(self, orders: Vector) -> Vector:
        """Of one release: Agarwal et al. 2021, Corollary 3.6.

        That holds at whole orders. The divergence rises with the order, so others are rounded up.
        """
        whole, variance = np.ceil(orders), self.variance
        square, l1 = self.l2_sensitivity**2, self.l1_sensitivity
        excess = ((2 * whole - 1) * square + 6 * l1) / (4 * variance**2)
        return whole * square / (2 * variance) + np.minimum(excess, 3 * l1 / (2 * variance))


AnyRelease = Release | SkellamRelease


@dataclass
class Ledger:
    """The releases that the most exposed user has been part of."""

    releases: Sequence[AnyRelease] = field(default_factory=list)

    def epsilon(self, delta: float) -> float:
        return epsilon_of(self.releases, delta)

    def state_dict(self) -> dict[str, Any]:
        return {"releases": [asdict(release) for release in self.releases]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.releases = [
            (SkellamRelease if release["mechanism"] == "skellam" else Release)(**release)
            for release in state["releases"]
        ]


def epsilon_of(releases: Sequence[AnyRelease], delta: float) -> float:
    from opacus.accountants.analysis import gdp, rdp  # Slow, and only private runs need it.

    if all(isinstance(one, Release) and one.sampling_rate == 1 for one in releases):
        mu = math.sqrt(sum(release.count / release.noise_multiplier**2 for release in releases))
        if mu == 0 or gdp.delta_eps_mu(eps=0, mu=mu) <= delta:
            return 0.0
        if gdp.delta_eps_mu(eps=500, mu=mu) > delta:  # Opacus searches no further.
            return math.inf
        return float(gdp.eps_from_mu(mu=mu, delta=delta))
    total = sum(release.count * _renyi_of_one(release) for release in releases)
    return max(0.0, float(rdp.get_privacy_spent(orders=_ORDERS, rdp=total, delta=delta)[0]))


def _renyi_of_one(release: AnyRelease) -> Vector:
    if isinstance(release, SkellamRelease):
        return release.renyi(np.array(_ORDERS))
    return _gaussian_renyi(release.noise_multiplier, release.sampling_rate)


@lru_cache(maxsize=256)
def _gaussian_renyi(noise_multiplier: float, sampling_rate: float) -> Vector:
    from opacus.accountants.analysis import rdp

    return np.asarray(
        rdp.compute_rdp(q=sampling_rate, noise_multiplier=noise_multiplier, steps=1, orders=_ORDERS)
    )


def calibrate(
    releases: Callable[[float], Sequence[AnyRelease]], epsilon: float, delta: float
) -> float:
    """The multiplier at which `releases(multiplier)` spend just under `epsilon`."""

    def excess(log_multiplier: float) -> float:
        spent = epsilon_of(releases(math.exp(log_multiplier)), delta)
        return min(spent / epsilon, 1e3) - _BUDGET_SHARE

    low = high = 0.0
    while excess(high) > 0:
        low, high = high, high + 1
        if high > math.log(_LARGEST_MULTIPLIER):
            raise ValueError(f"no noise reaches epsilon {epsilon} at delta {delta}")
    while excess(low) < 0:
        low, high = low - 1, low
        if low < -math.log(_LARGEST_MULTIPLIER):
            raise ValueError(f"delta {delta} is so large that it allows no noise at all")
    return math.exp(brentq(excess, low, high, xtol=1e-5))
