"""Turn noisy releases into epsilon, and epsilon into noise.

Without sampling, Gaussian releases compose into a single Gaussian, whose epsilon is exact (Balle
and Wang 2018). With Poisson sampling, and for Skellam noise, the bound is Renyi DP's, by Opacus.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_ndtr, logsumexp, ndtr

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
    """`count` Gaussian releases. The multiplier is the noise's deviation over the sensitivity.

    `add-remove` has the same arithmetic as `zero-out`, but also claims to hide how many people
    there are. No plan makes that claim.
    """

    neighbours: Literal["zero-out", "replace", "add-remove"]
    noise_multiplier: float
    sampling_rate: float = 1.0
    count: int = 1
    mechanism: Literal["gaussian"] = "gaussian"

    def replaced(self) -> Self:
        """Return this release for one person's data replaced: the sensitivity doubles."""
        if self.neighbours == "replace":
            return self
        return replace(self, neighbours="replace", noise_multiplier=self.noise_multiplier / 2)


@dataclass(frozen=True)
class SkellamRelease:
    """`count` sums of integers. The variance is the honest nodes' together, in integer units."""

    variance: float
    l2_sensitivity: float
    l1_sensitivity: float
    noise_multiplier: float
    count: int = 1
    neighbours: Literal["zero-out", "replace"] = "zero-out"
    sampling_rate: float = 1.0
    mechanism: Literal["skellam"] = "skellam"

    def replaced(self) -> Self:
        """Return this release for one person's data replaced: sensitivities double."""
        if self.neighbours == "replace":
            return self
        return replace(
            self,
            neighbours="replace",
            l2_sensitivity=2 * self.l2_sensitivity,
            l1_sensitivity=2 * self.l1_sensitivity,
            noise_multiplier=self.noise_multiplier / 2,
        )

    def with_share(self, share: float) -> Self:
        """Return this release as seen by someone who knows all but this share of its noise."""
        multiplier = self.noise_multiplier * share**0.5
        return replace(self, variance=self.variance * share, noise_multiplier=multiplier)

    def renyi(self, orders: Vector) -> Vector:
        """Return one release's Renyi divergences (Agarwal et al. 2021, Corollary 3.6).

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
        """Return the epsilon that the releases spend together, at this delta."""
        return epsilon_of(self.releases, delta)

    def epsilon_replace(self, delta: float) -> float:
        """Return the epsilon for one person's data replaced by any other.

        Only this compares across trust models.
        """
        return epsilon_of([release.replaced() for release in self.releases], delta)

    def state_dict(self) -> dict[str, Any]:
        """Return the releases as plain values, which JSON can hold."""
        return {"releases": [asdict(release) for release in self.releases]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Replace the releases with those of a `state_dict`."""
        self.releases = [
            (SkellamRelease if release["mechanism"] == "skellam" else Release)(**release)
            for release in state["releases"]
        ]


def epsilon_of(releases: Sequence[AnyRelease], delta: float) -> float:
    """Compose releases into one epsilon: exactly for unsampled Gaussians, else by Renyi DP."""
    if all(isinstance(one, Release) and one.sampling_rate == 1 for one in releases):
        mu = math.sqrt(sum(release.count / release.noise_multiplier**2 for release in releases))
        return gaussian_epsilon(mu, delta)

    from opacus.accountants.analysis import rdp  # Slow, and only these releases need it.

    total = sum(release.count * _renyi_of_one(release) for release in releases)
    return max(0.0, float(rdp.get_privacy_spent(orders=_ORDERS, rdp=total, delta=delta)[0]))


def total_epsilon(charges: Iterable[Mapping[str, Any]], delta: float, replaced: bool) -> float:
    """Compose stored releases, of any mechanisms, into one person's epsilon.

    A charge with an `epsilon` is pure, and adds it `count` times. With `replaced`, the result is
    for one person's data replaced. Without it, a release under `replace` still counts in full,
    since sending zero is one of the replacements that it covers.
    """
    charges = list(charges)
    pure = sum(one["epsilon"] * one["count"] for one in charges if "epsilon" in one)
    ledger = Ledger()
    ledger.load_state_dict({"releases": [one for one in charges if "epsilon" not in one]})
    return pure + (ledger.epsilon_replace(delta) if replaced else ledger.epsilon(delta))


def gaussian_epsilon(mu: float, delta: float) -> float:
    """Return the epsilon of telling apart two unit Gaussians that are `mu` apart."""

    def excess(epsilon: float) -> float:
        # In logarithms, since exp(epsilon) overflows long before the product does.
        allowed = math.exp(min(epsilon + log_ndtr(-epsilon / mu - mu / 2), 0))
        return ndtr(-epsilon / mu + mu / 2) - allowed - delta

    if mu == 0 or excess(0) <= 0:
        return 0.0
    return float(brentq(excess, 0, mu * (mu / 2 + 40)))


def _renyi_of_one(release: AnyRelease) -> Vector:
    if isinstance(release, SkellamRelease):
        return release.renyi(np.array(_ORDERS))
    if release.neighbours == "replace" and release.sampling_rate < 1:
        return _sampled_replace_renyi(release.noise_multiplier, release.sampling_rate)
    return _gaussian_renyi(release.noise_multiplier, release.sampling_rate)


@lru_cache(maxsize=256)
def _sampled_replace_renyi(noise_multiplier: float, sampling_rate: float) -> Vector:
    """Return the Renyi divergences of a sampled Gaussian when one person is replaced.

    A sampled person pushes one way in one file and the other way in the other.

    That pair is the worst (Koskela et al. 2020). Its divergence is integrated on a grid whose
    unit is the noise's deviation.
    """
    push = 0.5 / noise_multiplier
    step = 0.02

    def log_density(points: Vector, mean: float) -> Vector:
        absent = math.log1p(-sampling_rate) - points**2 / 2
        sampled = math.log(sampling_rate) - (points - mean) ** 2 / 2
        return np.logaddexp(absent, sampled) - math.log(2 * math.pi) / 2

    divergences = []
    for order in _ORDERS:
        points = np.arange(-push - 12, 2 * order * push + 12, step)
        integrand = order * log_density(points, push) + (1 - order) * log_density(points, -push)
        divergences.append((logsumexp(integrand) + math.log(step)) / (order - 1))
    return np.array(divergences).clip(min=0)


@lru_cache(maxsize=256)
def _gaussian_renyi(noise_multiplier: float, sampling_rate: float) -> Vector:
    from opacus.accountants.analysis import rdp

    return np.asarray(
        rdp.compute_rdp(q=sampling_rate, noise_multiplier=noise_multiplier, steps=1, orders=_ORDERS)
    )


def calibrate(
    releases: Callable[[float], Sequence[AnyRelease]], epsilon: float, delta: float
) -> float:
    """Return the noise multiplier at which `releases(multiplier)` spend just under `epsilon`."""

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


def against_one_site(record: dict[str, Any]) -> dict[str, Any]:
    """Restate a distributed run's record for a reader who knows one node's share of the noise."""
    honest = record["honest_nodes"]
    share = (honest - 1) / honest
    ledger = Ledger([SkellamRelease(**one).with_share(share) for one in record["releases"]])
    return record | {
        "epsilon": ledger.epsilon(record["delta"]),
        "epsilon_replace": ledger.epsilon_replace(record["delta"]),
        "honest_nodes": honest - 1,
        **ledger.state_dict(),
    }
