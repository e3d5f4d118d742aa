"""Where samples and noise come from.

A seeded draw depends only on the seed, its purpose, the round and the user, never on what was
drawn before, so neither the order of replies nor the number of processes can change a run.
Whoever knows the seed can subtract such noise, so it is for simulations. With no seed, each draw
comes from AES in counter mode, under a new key from the operating system.
"""

import secrets
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]

_IN_A_BLOCK = 2**14  # So that the four draws stay in the processor's cache.


class Purpose(IntEnum):
    """What a draw is for. Each purpose has random streams of its own."""

    SAMPLING = 1
    SERVER_NOISE = 2
    USER_NOISE = 3
    TRAINING = 4
    NODE_NOISE = 5
    RESPONSE = 6
    AUDIT = 7


def derived_seed(seed: int, purpose: Purpose, round_number: int, user: int = 0) -> int:
    """Return an independent seed for this purpose, round and user."""
    sequence = np.random.SeedSequence(seed, spawn_key=(purpose, round_number, user))
    return int(sequence.generate_state(1, np.uint64)[0])


@dataclass(frozen=True)
class Randomness:
    """A source of draws: seeded, or secret with `seed=None`."""

    seed: int | None

    def uniform(self, size: int, purpose: Purpose, round_number: int, user: int = 0) -> Vector:
        """Draw uniform numbers between 0 and 1."""
        return self._generator(purpose, round_number, user).random(size)

    def skellam(self, size: int, variance: float, round_number: int, node: int) -> Vector:
        """Draw whole-number noise: the difference of two Poisson draws."""
        generator = self._generator(Purpose.NODE_NOISE, round_number, node)
        first, second = generator.poisson(variance / 2, (2, size))
        return (first - second).astype(np.float64)

    def gaussian(self, size: int, purpose: Purpose, round_number: int, user: int = 0) -> Vector:
        """Draw standard normal numbers."""
        generator = self._generator(purpose, round_number, user)
        if self.seed is not None:
            return generator.standard_normal(size)
        # One floating-point draw can take so few values that it can be guessed. Opacus's secure
        # mode sums four for the same reason.
        draws = np.empty(size)
        for first in range(0, size, _IN_A_BLOCK):
            block = draws[first : first + _IN_A_BLOCK]
            block[:] = generator.standard_normal((4, len(block))).sum(axis=0) / 2
        return draws

    def _generator(self, purpose: Purpose, round_number: int, user: int) -> np.random.Generator:
        if self.seed is not None:
            return np.random.default_rng(derived_seed(self.seed, purpose, round_number, user))
        from randomgen import AESCounter  # NumPy's own generators can be predicted from output.

        return np.random.Generator(AESCounter(key=secrets.randbits(128)))
