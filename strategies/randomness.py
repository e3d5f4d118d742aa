"""Where samples and noise come from.

A seeded draw depends only on the seed, its purpose, the round and the user, never on what was
drawn before, so neither the order of replies nor the number of workers can change a run.
Whoever knows the seed can subtract such noise, so it is for simulations. With no seed, draws come
from the operating system.
"""

import os
import secrets
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

Vector = NDArray[np.float64]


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
    """A source of draws: seeded, or with `seed=None` the operating system's."""

    seed: int | None

    def uniform(self, size: int, purpose: Purpose, round_number: int, user: int = 0) -> Vector:
        """Draw uniform numbers between 0 and 1."""
        if self.seed is None:
            return _system_uniform(size)
        seed = derived_seed(self.seed, purpose, round_number, user)
        return np.random.default_rng(seed).random(size)

    def skellam(self, size: int, variance: float, round_number: int, node: int) -> Vector:
        """Draw whole-number noise: the difference of two Poisson draws."""
        if self.seed is None:
            from randomgen import ChaCha  # NumPy's own generators can be predicted from output.

            generator = np.random.Generator(ChaCha(key=secrets.randbits(256), rounds=20))
        else:
            seed = derived_seed(self.seed, Purpose.NODE_NOISE, round_number, node)
            generator = np.random.default_rng(seed)
        first, second = generator.poisson(variance / 2, (2, size))
        return (first - second).astype(np.float64)

    def gaussian(self, size: int, purpose: Purpose, round_number: int, user: int = 0) -> Vector:
        """Draw standard normal numbers."""
        if self.seed is None:
            # One floating-point draw can take so few values that it can be guessed. Opacus's
            # secure mode sums four for the same reason.
            return sum((ndtri(_system_uniform(size)) for _ in range(4)), np.zeros(size)) / 2
        seed = derived_seed(self.seed, purpose, round_number, user)
        return np.random.default_rng(seed).standard_normal(size)


def _system_uniform(size: int) -> Vector:
    bits = np.frombuffer(os.urandom(8 * size), dtype=np.uint64) >> np.uint64(12)
    return (bits + 0.5) / 2**52  # Never 0 or 1.
