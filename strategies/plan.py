"""One frozen plan holds a private run's sampler, clip norm, noise and accounting.

Training takes all four from it, so the epsilon reported is that of the mechanism that ran.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeVar

import numpy as np

from strategies.accounting import Ledger, Release, calibrate
from strategies.randomness import Purpose, Randomness, Vector
from strategies.sampling import FixedSizeSampler, PoissonSampler, Schedule

Plan = TypeVar("Plan", bound="PrivacyPlan")


@dataclass(frozen=True)
class PrivacyPlan:
    """A private run's sampler, clip norm, and noise multiplier for each round.

    `central_plan` and `local_plan` make one.
    """

    sampler: PoissonSampler | Schedule
    clip_norm: float
    noise_multipliers: tuple[float, ...]
    delta: float
    randomness: Randomness
    count_multiplier: float | None = field(default=None, kw_only=True)
    """The noise on one count of the classes before training, if the plan pays for one."""

    @property
    def trust(self) -> Literal["central", "local", "distributed"]:
        """Who adds the noise: the server (`central`) or each user (`local`)."""
        return "central" if isinstance(self.sampler, PoissonSampler) else "local"

    @property
    def rounds(self) -> int:
        """How many rounds the noise was calibrated for."""
        return len(self.noise_multipliers)

    def user_noise_std(self, round_number: int) -> float:
        """Return the deviation of the noise that each user adds under local trust.

        Replacing their data can move their update by twice the clip norm.
        """
        multiplier = self._multiplier(round_number)
        return 2 * self.clip_norm * multiplier if self.trust == "local" else 0.0

    def node_noise_variance(self, round_number: int) -> float:
        """Return the variance that each node adds under distributed trust."""
        return 0.0

    def noise_in_mean(self, round_number: int) -> float:
        """Return about how far noise moves each coordinate of a round's mean update.

        This is public, so a strategy may use it at no cost.
        """
        users = self.sampler.expected_size
        in_sum = self.user_noise_std(round_number) * users**0.5
        return (in_sum or self.clip_norm * self._multiplier(round_number)) / users

    def server_noise(self, size: int, round_number: int) -> Vector:
        """Draw the noise that the server adds to the sum of clipped updates."""
        if self.trust != "central":
            return np.zeros(size)
        std = self.clip_norm * self._multiplier(round_number)
        return std * self.randomness.gaussian(size, Purpose.SERVER_NOISE, round_number)

    def ledger_after(self, rounds: int) -> Ledger:
        """Return the most exposed user's releases in the first `rounds`."""
        spent = self.noise_multipliers[:rounds]
        if isinstance(self.sampler, Schedule):
            counts = Counter(most_exposed(self.sampler, spent).values())
            return Ledger([Release("replace", z, count=count) for z, count in counts.items()])
        counted = [Release("zero-out", self.count_multiplier)] if self.count_multiplier else []
        summed = [
            Release("zero-out", multiplier, self.sampler.rate, count)
            for multiplier, count in Counter(spent).items()
        ]
        return Ledger([*counted, *summed])

    def noisy_counts(self, counts: Vector) -> Vector:
        """Return the classes' counts with noise. The ledger pays for one call.

        A person is in one class, so moves the counts by 1.
        """
        if not self.count_multiplier:
            raise ValueError("the plan pays for no count of the classes")
        noise = self.randomness.gaussian(len(counts), Purpose.SERVER_NOISE, 0)
        return counts + self.count_multiplier * noise

    def state_dict(self) -> dict[str, Any]:
        """Return the schedule and the noise multipliers, which a resumed run must keep.

        A secure schedule is drawn once, and the noise is sized for that draw.
        """
        drawn = self.sampler.takes_part if isinstance(self.sampler, Schedule) else None
        return {"takes_part": drawn, "noise_multipliers": list(self.noise_multipliers)}

    def restored(self, state: dict[str, Any]) -> Self:
        """Return this plan with the schedule and noise of a `state_dict`."""
        sampler = self.sampler if state["takes_part"] is None else Schedule(state["takes_part"])
        return replace(self, sampler=sampler, noise_multipliers=tuple(state["noise_multipliers"]))

    def _scaled(self, multiplier: float) -> Self:
        """Return this plan with every round's noise multiplied."""
        return replace(
            self, noise_multipliers=tuple(multiplier * z for z in self.noise_multipliers)
        )

    def _multiplier(self, round_number: int) -> float:
        if not 1 <= round_number <= self.rounds:
            raise ValueError(f"round {round_number} is outside the {self.rounds} that were planned")
        return self.noise_multipliers[round_number - 1]


def central_plan(
    *,
    users: int,
    fraction: float,
    rounds: int,
    epsilon: float,
    delta: float,
    clip_norm: float,
    randomness: Randomness,
    budget_shares: Sequence[float] | None = None,
    count_share: float = 0.0,
) -> PrivacyPlan:
    """Calibrate a plan in which a trusted server samples in secret and noises the sum.

    `count_share` of epsilon² goes on one noisy count of the classes.
    """
    sampler = PoissonSampler(users, fraction, randomness)
    shape = noise_shape(rounds, budget_shares)
    counted = count_multiplier(epsilon, delta, count_share) if count_share else None
    draft = PrivacyPlan(sampler, clip_norm, shape, delta, randomness, count_multiplier=counted)
    return calibrated(draft, epsilon)


def count_multiplier(epsilon: float, delta: float, share: float) -> float:
    """Return the noise multiplier of one count that takes this share of the budget."""
    return calibrate(lambda z: [Release("zero-out", z)], epsilon, delta) / share**0.5


def local_plan(
    *,
    users: int,
    fraction: float,
    rounds: int,
    epsilon: float,
    delta: float,
    clip_norm: float,
    randomness: Randomness,
    noise_decay: float = 0.0,
    budget_shares: Sequence[float] | None = None,
) -> PrivacyPlan:
    """Calibrate a plan in which each user noises their own update (FedMental, section 3.5).

    The server sees who takes part, so sampling hides nothing. The schedule is drawn first, and
    the noise is sized for the user whom it exposes most. Round t's is the first's times t**-decay.
    """
    schedule = Schedule.draw(FixedSizeSampler(users, fraction, randomness), rounds)
    shape = tuple(z * t**-noise_decay for t, z in enumerate(noise_shape(rounds, budget_shares), 1))
    return calibrated(PrivacyPlan(schedule, clip_norm, shape, delta, randomness), epsilon)


def noise_shape(rounds: int, budget_shares: Sequence[float] | None) -> tuple[float, ...]:
    """Return each round's relative noise. Gaussians compose by adding 1 / multiplier²."""
    if budget_shares is not None and len(budget_shares) != rounds:
        raise ValueError("each round needs one share of the budget")
    return tuple(share**-0.5 for share in budget_shares or [1.0] * rounds)


def most_exposed(schedule: Schedule, multipliers: Sequence[float]) -> dict[int, float]:
    """Return the rounds and multipliers of the user whom these rounds expose most."""
    takes_part = schedule.takes_part[: len(multipliers)]
    user = np.argmax(np.array(multipliers, dtype=float) ** -2 @ takes_part)
    return {row + 1: z for row, z in enumerate(multipliers) if takes_part[row, user]}


def calibrated(draft: Plan, epsilon: float) -> Plan:
    """Return the plan whose noise has the draft's shape, and spends just under `epsilon`."""
    rounds, delta = draft.rounds, draft.delta
    multiplier = calibrate(lambda z: draft._scaled(z).ledger_after(rounds).releases, epsilon, delta)
    return draft._scaled(multiplier)
