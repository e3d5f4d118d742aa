"""FedProx's term, which a client adds from outside the model."""

from collections.abc import Sequence

import torch
from lightning import Callback, LightningModule, Trainer

from fedmental.training.state import trainable


class ProximalTerm(Callback):
    """FedProx's mu/2 * ||w - start||², added as its gradient so that the model need not know."""

    def __init__(self, mu: float, start: list[torch.Tensor]) -> None:
        self._mu, self._start = mu, start

    @torch.no_grad()
    def add_gradient(self, weights: Sequence[torch.Tensor]) -> None:
        if not self._mu:
            return
        for weight, start in zip(weights, self._start, strict=True):
            if weight.grad is not None:
                weight.grad.add_(weight - start.to(weight.device), alpha=self._mu)

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: torch.optim.Optimizer
    ) -> None:
        self.add_gradient(trainable(pl_module))
