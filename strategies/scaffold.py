"""SCAFFOLD (Karimireddy et al. 2020, Algorithm 1 with option II): a strategy and its client rule.

Over many local steps, a client drifts towards its own optimum. Each therefore remembers its last
mean gradient, the server keeps the mean of those, and every step is corrected by the difference.
"""

from typing import ClassVar

import numpy as np

from strategies.client_rules import Client, Rule
from strategies.fedavg import FedAvg
from strategies.randomness import Vector
from strategies.weights import NDArrays


class ScaffoldRule:
    """Sends how far the weights moved, then how far the client's control variate did."""

    def update(self, client: Client) -> Vector:
        """Train with the drift correction, and store the client's new control variate."""
        (shared,) = client.broadcast
        own = client.state.get("control", np.zeros_like(shared))
        training = client.train(correction=shared - own)
        # For SGD this is the paper's own - shared - update / (steps * rate). It suits Adam too.
        client.state["control"] = training.mean_gradient
        return np.concatenate([training.update, training.mean_gradient - own])


class Scaffold(FedAvg):
    """FedAvg with control variates. A client sends and receives twice as many numbers.

    Args:
        server_learning_rate: Scales the server's step; 1 is plain averaging.
    """

    _stored_arrays: ClassVar = {"control": "_control"}

    def __init__(self, server_learning_rate: float = 1.0) -> None:
        super().__init__(server_learning_rate)
        self._control: Vector = np.zeros(1)  # It takes the weights' size by broadcasting.

    def client_rule(self, number: int) -> Rule:
        """Ask clients to run `ScaffoldRule`."""
        return Rule.of(ScaffoldRule)

    def broadcast(self, number: int) -> NDArrays:
        """Send the server's control variate."""
        return [np.broadcast_to(self._control, super().update_size(number)).copy()]

    def update_size(self, number: int) -> int:
        """Return twice the model's size: an update, and a control variate's change."""
        return 2 * super().update_size(number)

    def longest_update(self, weights: int) -> int:
        """Return twice the model's size."""
        return 2 * weights

    def server_step(self, mean_update: Vector) -> Vector:
        """Move the server's control variate, and return the step of the weights."""
        half = len(mean_update) // 2
        move = mean_update[:half]
        control_move = mean_update[half:]
        self._control = self._control + self.share_sampled * control_move
        return self.server_learning_rate * move
