"""Who trains in a round. Users are numbered from 0, and rounds from 1."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from strategies.randomness import Purpose, Randomness

Cohort = NDArray[np.int64]


class Sampler(Protocol):
    """Chooses each round's users."""

    @property
    def users(self) -> int:
        """How many users there are to choose from."""
        ...

    @property
    def expected_size(self) -> float:
        """The mean number of users in a round."""
        ...

    def cohort(self, round_number: int) -> Cohort:
        """Return the round's users, in ascending order."""
        ...


@dataclass(frozen=True)
class FixedSizeSampler:
    """The same number of users in every round, without replacement."""

    users: int
    fraction: float
    randomness: Randomness

    @property
    def expected_size(self) -> int:
        """The number of users in every round."""
        return max(1, round(self.users * self.fraction))  # int(100 * 0.29) would be 28.

    def cohort(self, round_number: int) -> Cohort:
        """Draw the round's users, in ascending order."""
        draws = self.randomness.uniform(self.users, Purpose.SAMPLING, round_number)
        return np.sort(np.argsort(draws)[: self.expected_size])


@dataclass(frozen=True)
class PoissonSampler:
    """Each user by their own coin, as the accountant assumes. A round may be empty."""

    users: int
    rate: float
    randomness: Randomness

    @property
    def expected_size(self) -> float:
        """The mean number of users in a round."""
        return self.users * self.rate

    def cohort(self, round_number: int) -> Cohort:
        """Draw the round's users, in ascending order."""
        draws = self.randomness.uniform(self.users, Purpose.SAMPLING, round_number)
        return np.flatnonzero(draws < self.rate)


@dataclass(frozen=True, eq=False)
class Schedule:
    """Every round's cohort, drawn before training. `takes_part` is (rounds, users)."""

    takes_part: NDArray[np.bool_]

    @classmethod
    def draw(cls, sampler: Sampler, rounds: int) -> "Schedule":
        """Draw every round's cohort from `sampler` now."""
        takes_part = np.zeros((rounds, sampler.users), dtype=bool)
        for row in range(rounds):
            takes_part[row, sampler.cohort(row + 1)] = True
        takes_part.flags.writeable = False
        return cls(takes_part)

    @property
    def users(self) -> int:
        """How many users there are."""
        return self.takes_part.shape[1]

    @property
    def expected_size(self) -> float:
        """The mean number of users in the drawn rounds."""
        return int(self.takes_part.sum()) / len(self.takes_part)

    def cohort(self, round_number: int) -> Cohort:
        """Return the users who were drawn for this round."""
        return np.flatnonzero(self.takes_part[round_number - 1])
