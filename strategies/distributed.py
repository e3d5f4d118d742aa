"""Distributed trust: each node adds a share of Skellam noise to its integers, under SecAgg+.

Skellam noise (Agarwal et al. 2021) is closed under sums, so the proof covers the integers that
the server really sees. Their sum wraps round only as post-processing, and is sized never to.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from strategies.accounting import Ledger, SkellamRelease, calibrate
from strategies.plan import PrivacyPlan, calibrated, most_exposed, noise_shape
from strategies.randomness import Randomness
from strategies.sampling import FixedSizeSampler, Schedule
from strategies.secure_sum import Quorum, SecureSum

DEVIATIONS = 20  # The room left for a node's noise.
LARGEST_DEVIATION = 2**18  # Beyond it, NumPy's Poisson sampler loses precision.


@dataclass(frozen=True)
class DistributedPlan(PrivacyPlan):
    """A privacy plan in which nodes add Skellam noise. `distributed_plan` makes one.

    `size` is the length of the longest update.
    """

    secure_sum: SecureSum
    honest_nodes: int
    size: int

    @property
    def trust(self) -> Literal["distributed"]:
        """Who adds the noise: here, the nodes together."""
        return "distributed"

    @property
    def sensitivity(self) -> float:
        """The L2 sensitivity of a node's integers.

        With and without a user, rounding differs by up to 1 a coordinate.
        """
        return self.secure_sum.scale * self.clip_norm + rounding_slack(self.size)

    def node_noise_variance(self, round_number: int) -> float:
        """Return one node's share of the round's noise variance."""
        return (self._multiplier(round_number) * self.sensitivity) ** 2 / self.honest_nodes

    def state_dict(self) -> dict[str, Any]:
        """Return the plan's state, with the scale of its integers."""
        return super().state_dict() | {"scale": self.secure_sum.scale}

    def restored(self, state: dict[str, Any]) -> Self:
        """Return this plan with a stored schedule, noise and scale."""
        secure_sum = replace(self.secure_sum, scale=state["scale"])
        return replace(super().restored(state), secure_sum=secure_sum)

    def ledger_after(self, rounds: int) -> Ledger:
        """Return the most exposed user's Skellam releases in the first `rounds`."""
        assert isinstance(self.sampler, Schedule)
        l2 = self.sensitivity
        l1 = l2 * min(math.sqrt(self.size), l2)
        spent = Counter(most_exposed(self.sampler, self.noise_multipliers[:rounds]).values())
        return Ledger([SkellamRelease((z * l2) ** 2, l2, l1, z, n) for z, n in spent.items()])

    def _scaled(self, multiplier: float) -> Self:
        """Also choose the largest scale at which the noised integers fit."""
        spread = multiplier * max(self.noise_multipliers) / math.sqrt(self.honest_nodes)
        room = self.secure_sum.quorum.limit / (self.sampler.users + DEVIATIONS * spread)
        scale = max(min(room, LARGEST_DEVIATION / spread) - rounding_slack(self.size), 0.0)
        secure_sum = replace(self.secure_sum, scale=scale / self.clip_norm)
        return replace(super()._scaled(multiplier), secure_sum=secure_sum)


def rounding_slack(size: int) -> float:
    """Return how much rounding `size` numbers can add to the L2 sensitivity."""
    return math.sqrt(size) + 1  # The 1 covers floating point's own error.


def distributed_plan(
    *,
    users: int,
    fraction: float,
    rounds: int,
    epsilon: float,
    delta: float,
    clip_norm: float,
    randomness: Randomness,
    quorum: Quorum,
    size: int,
    colluding_nodes: int = 0,
    budget_shares: Sequence[float] | None = None,
) -> DistributedPlan:
    """Calibrate the nodes' noise to `epsilon`, and choose the scale of their integers.

    The server sees who takes part, so the noise is sized for whoever does most.
    """
    if (honest := quorum.survivors - colluding_nodes) < 1:
        raise ValueError("no honest node is left after dropouts and collusion")
    schedule = Schedule.draw(FixedSizeSampler(users, fraction, randomness), rounds)
    shape = noise_shape(rounds, budget_shares)
    unscaled = SecureSum(quorum, 0.0)
    draft = DistributedPlan(schedule, clip_norm, shape, delta, randomness, unscaled, honest, size)
    chosen = calibrated(draft, epsilon)
    if chosen.secure_sum.scale * clip_norm < rounding_slack(size):
        raise ValueError(
            f"{size:,} noised weights of {users:,} users on {quorum.nodes} nodes would overflow"
        )
    return chosen


def with_less_noise(epsilon: float, delta: float, share: float) -> float:
    """Return about what an epsilon becomes if only this share of the noise's variance counts."""
    size = 1e6  # With integers this large, their rounding plays no part.

    def releases(multiplier: float) -> list[SkellamRelease]:
        return [SkellamRelease((multiplier * size) ** 2, size, size, multiplier)]

    (planned,) = releases(calibrate(releases, epsilon, delta))
    return Ledger([planned.with_share(share)]).epsilon(delta)
