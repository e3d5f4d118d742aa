"""FedAdam, FedYogi and FedAdagrad (Reddi et al. 2021, Algorithm 2).

As in that algorithm, there is no bias correction, and the second moment starts at tau².
"""

from typing import ClassVar, Literal

import numpy as np

from strategies.fedavg import FedAvg
from strategies.randomness import Vector


class FedOpt(FedAvg):
    """Take the mean update as the negative gradient of an adaptive server optimiser.

    Args:
        optimizer: How the second moment is kept.
        server_learning_rate: The size of the server's step.
        beta1: The decay of the first moment.
        beta2: The decay of the second moment; Adagrad has none.
        tau: Added to the second moment's root. The smaller, the more adaptive.
    """

    _stored_arrays: ClassVar = {"first": "_first", "second": "_second"}

    def __init__(
        self,
        optimizer: Literal["adam", "yogi", "adagrad"] = "adam",
        server_learning_rate: float = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.99,
        tau: float = 1e-3,
    ) -> None:
        super().__init__(server_learning_rate)
        if optimizer not in ("adam", "yogi", "adagrad"):
            raise ValueError("optimizer must be adam, yogi or adagrad")
        if not (0 <= beta1 < 1 and 0 <= beta2 < 1 and tau > 0):
            raise ValueError("beta1 and beta2 must be in [0, 1), and tau above 0")
        self.optimizer = optimizer
        self.beta1, self.beta2, self.tau = beta1, beta2, tau
        # These take the update's shape by broadcasting, in the first round.
        self._first: Vector = np.zeros(1)
        self._second: Vector = np.full(1, tau**2)

    def server_step(self, mean_update: Vector) -> Vector:
        """Update both moments, and return the adaptive step."""
        square = mean_update**2
        self._first = self.beta1 * self._first + (1 - self.beta1) * mean_update
        if self.optimizer == "adagrad":
            self._second = self._second + square
        elif self.optimizer == "yogi":
            self._second = self._second - (1 - self.beta2) * square * np.sign(self._second - square)
        else:
            self._second = self.beta2 * self._second + (1 - self.beta2) * square
        return self.server_learning_rate * self._first / (np.sqrt(self._second) + self.tau)
