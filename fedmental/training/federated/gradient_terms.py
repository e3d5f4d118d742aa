"""What a client adds to its gradients, from outside the model."""

from collections.abc import Sequence

import torch
from lightning import Callback, LightningModule, Trainer

from strategies.randomness import Vector


@torch.no_grad()
def add_proximal_gradient(weight: torch.Tensor, start: torch.Tensor, mu: float) -> None:
    """Add the gradient of FedProx's mu/2 * ||w - start||² (Li et al. 2020, equation 2).

    The term does not depend on the batch, so it also pulls a weight that the batch did not use.
    """
    distance = weight - start.to(weight.device)
    if weight.grad is None:
        if distance.any():
            weight.grad = mu * distance
    elif weight.grad.is_sparse:
        weight.grad = mu * distance + weight.grad
    else:
        weight.grad.add_(distance, alpha=mu)


class GradientTerms(Callback):
    """Adds FedProx's term and a client rule's `correction` to each step's gradients.

    With a correction, it also keeps the mean of the gradients as they were before either.
    """

    def __init__(
        self,
        weights: Sequence[torch.Tensor],
        start: Sequence[torch.Tensor],
        mu: float,
        correction: Vector | None = None,
    ) -> None:
        self._weights = weights
        self._start = start
        self._mu = mu
        self._steps = 0
        self._corrections: list[torch.Tensor] = []
        if correction is not None:
            parts = torch.tensor(correction).split([one.numel() for one in start])
            self._corrections = [p.view_as(w).to(w) for p, w in zip(parts, weights, strict=True)]
        self._totals = [torch.zeros_like(one) for one in self._corrections]

    @property
    def mean_gradient(self) -> Vector:
        """The flattened mean of the steps' gradients, before the terms were added."""
        total = torch.cat([one.ravel() for one in self._totals]).double().cpu().numpy()
        return total / max(self._steps, 1)

    @torch.no_grad()
    def add(self) -> None:
        """Add the terms to the weights' gradients. Call it once before each step."""
        if not (self._mu or self._corrections):
            return
        self._steps += 1
        for at, weight in enumerate(self._weights):
            if self._corrections and weight.grad is not None:
                self._totals[at] += weight.grad.to(self._totals[at].device)
                weight.grad += self._corrections[at].to(weight.device)
            if self._mu:
                add_proximal_gradient(weight, self._start[at], self._mu)

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: torch.optim.Optimizer
    ) -> None:
        self.add()
