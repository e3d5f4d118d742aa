"""FedProx (Li et al. 2020): FedAvg whose clients minimise loss + mu/2 * ||w - w_global||²."""

from strategies.fedavg import FedAvg


class FedProx(FedAvg):
    """Pull each user's weights towards the global ones. It acts from the second local step on.

    Args:
        mu: The strength of the pull; 0 is FedAvg.
        server_learning_rate: Scales the server's step; 1 is plain averaging.
    """

    def __init__(self, mu: float = 0.01, server_learning_rate: float = 1.0) -> None:
        super().__init__(server_learning_rate)
        if not mu >= 0:
            raise ValueError("mu must be at least 0")
        self.proximal_mu = mu
