"""One frozen plan holds a private run's sampler, clip norm, noise and accounting.

Training takes all four from it, so the epsilon reported is that of the mechanism that ran.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from strategies.accounting import Ledger, Release, calibrate
from strategies.randomness import Purpose, Randomness, Vector
from strategies.sampling import FixedSizeSampler, PoissonSampler, Schedule


@dataclass(frozen=True)
class PrivacyPlan:
    """Made by `central_plan` or `local_plan`. It has one noise multiplier for each round."""

    sampler: PoissonSampler | Schedule
    clip_norm: float
    noise_multipliers: tuple[float, ...]
    delta: float
    randomness: Randomness

    @property
    def trust(self) -> Literal["central", "local"]:
        return "central" if isinstance(self.sampler, PoissonSampler) else "local"

    @property
    def rounds(self) -> int:
        return len(self.noise_multipliers)

    def user_noise_std(self, round_number: int) -> float:
        """What each user adds. Replacing their data can move their update by twice the bound."""
        multiplier = self._multiplier(round_number)
        return 2 * self.clip_norm * multiplier if self.trust == "local" else 0.0

    def server_noise(self, size: int, round_number: int) -> Vector:
        """What the server adds to the sum of clipped updates."""
        if self.trust == "local":
            return np.zeros(size)
        std = self.clip_norm * self._multiplier(round_number)
        return std * self.randomness.gaussian(size, Purpose.SERVER_NOISE, round_number)

    def ledger_after(self, rounds: int) -> Ledger:
        spent = self.noise_multipliers[:rounds]
        if isinstance(self.sampler, Schedule):
            return Ledger(_most_exposed_releases(self.sampler, spent))
        return Ledger(
            [
                Release("add-remove", multiplier, self.sampler.rate, count)
                for multiplier, count in Counter(spent).items()
            ]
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
) -> PrivacyPlan:
    """A trusted server noises the sum, and gains from sampling users in secret."""
    multiplier = calibrate(lambda z: [Release("add-remove", z, fraction, rounds)], epsilon, delta)
    sampler = PoissonSampler(users, fraction, randomness)
    return PrivacyPlan(sampler, clip_norm, (multiplier,) * rounds, delta, randomness)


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
) -> PrivacyPlan:
    """Each user noises their own update: FedMental's mechanism (its section 3.5).

    The server sees who takes part, so sampling hides nothing. The schedule is drawn first, and
    the noise is sized for the user whom it exposes most. Round t's is the first's times t**-decay.
    """
    schedule = Schedule.draw(FixedSizeSampler(users, fraction, randomness), rounds)
    shape = [number**-noise_decay for number in range(1, rounds + 1)]
    first = calibrate(
        lambda z: _most_exposed_releases(schedule, [z * scale for scale in shape]), epsilon, delta
    )
    multipliers = tuple(first * scale for scale in shape)
    return PrivacyPlan(schedule, clip_norm, multipliers, delta, randomness)


def _most_exposed_releases(schedule: Schedule, multipliers: Sequence[float]) -> list[Release]:
    takes_part = schedule.takes_part[: len(multipliers)]
    by_round = np.array(multipliers, dtype=float)
    user = np.argmax(by_round**-2 @ takes_part)  # Gaussians compose by adding 1 / multiplier².
    return [
        Release("replace", multiplier, count=count)
        for multiplier, count in Counter(by_round[takes_part[:, user]].tolist()).items()
    ]
