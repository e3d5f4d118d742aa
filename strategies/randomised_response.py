"""Randomised response (Warner 1965) on a field with several answers: pure, local DP."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from strategies.randomness import Vector


@dataclass(frozen=True)
class RandomisedResponse:
    """The true answer is exp(epsilon) times as likely as any other of the `answers`."""

    epsilon: float
    answers: int
    count: int = 1
    neighbours: Literal["replace"] = "replace"
    mechanism: Literal["randomised-response"] = "randomised-response"

    def respond(self, truths: NDArray[np.int64], uniforms: Vector) -> NDArray[np.int64]:
        """Return randomised answers, numbered from 0, using one uniform draw each."""
        each_other = 1 / (math.exp(self.epsilon) + self.answers - 1)
        shifts = 1 + np.minimum(uniforms // each_other, self.answers - 1).astype(np.int64)
        return (truths + shifts) % self.answers
