"""What a client adds to its gradients, from outside the model."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from strategies.randomness import Vector


def _add_proximal_gradients(
    weights: list[torch.Tensor], starts: list[torch.Tensor], mu: float
) -> None:
    """Add the gradient of FedProx's mu/2 * ||w - start||² (Li et al. 2020, equation 2).

    The term does not depend on the batch, so it also pulls a weight that the batch did not use.
    """
    gradients, distances = [], []
    # A GPU takes a list of tensors in one launch.
    for weight, distance in zip(weights, torch._foreach_sub(weights, starts), strict=True):
        if weight.grad is None:
            if distance.any():
                weight.grad = mu * distance
        elif weight.grad.is_sparse:
            weight.grad = mu * distance + weight.grad
        else:
            gradients.append(weight.grad)
            distances.append(distance)
    if gradients:
        torch._foreach_add_(gradients, distances, alpha=mu)


class GradientTerms(Callback):
    """Adds FedProx's term and a client rule's `correction` to the gradients, once before each step.

    With a correction, it also keeps the mean of the gradients as they were before either.
    A weight that is not among `weights` is pulled back to where it began to train.
    """

    def __init__(
        self,
        mu: float,
        weights: Sequence[torch.Tensor] = (),
        start: Sequence[torch.Tensor] = (),
        correction: Vector | None = None,
    ) -> None:
        self._mu = mu
        self._start = dict(zip(weights, start, strict=True))
        self._has_begun = False
        self._steps: Counter[torch.Tensor] = Counter()
        self._corrections: dict[torch.Tensor, torch.Tensor] = {}
        if correction is not None:
            parts = torch.tensor(correction).split([one.numel() for one in start])
            self._corrections = {w: p.view_as(w).to(w) for p, w in zip(parts, weights, strict=True)}
        self._totals = {weight: torch.zeros_like(weight) for weight in self._corrections}

    @property
    def mean_gradient(self) -> Vector:
        """The flattened mean of the steps' gradients, before the terms were added."""
        means = [t.ravel().double().cpu() / max(self._steps[w], 1) for w, t in self._totals.items()]
        return torch.cat(means).numpy()

    @torch.no_grad()
    def add(self, weights: Iterable[torch.Tensor]) -> None:
        """Add the terms to the gradients of the weights that are about to take a step."""
        weights = list(weights)
        for weight in weights if self._corrections else ():
            self._steps[weight] += 1
            if weight in self._corrections and weight.grad is not None:
                self._totals[weight] += weight.grad.to(self._totals[weight].device)
                weight.grad += self._corrections[weight].to(weight.device)
        if self._mu and weights:
            _add_proximal_gradients(weights, list(map(self._start_of, weights)), self._mu)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if self._has_begun:
            return
        self._has_begun = True
        # Only now has a module that trains copies of its weights, as the split one does, set them.
        is_scaled = getattr(trainer.precision_plugin, "scaler", None) is not None
        for optimizer in trainer.optimizers:
            for weight in _weights(optimizer) if self._mu else ():
                self._start_of(weight)
            if not pl_module.automatic_optimization and not is_scaled:
                optimizer.register_step_pre_hook(self._before_bare_step)

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: torch.optim.Optimizer
    ) -> None:
        self.add(_weights(optimizer))

    def _before_bare_step(self, optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
        # A step through Lightning's wrapper has a closure, and calls the hook above.
        if kwargs.get("closure") is None:
            self.add(_weights(optimizer))

    def _start_of(self, weight: torch.Tensor) -> torch.Tensor:
        if weight not in self._start:  # It may have been unfrozen during the round.
            self._start[weight] = weight.detach().clone()
        return self._start[weight]


def _weights(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    every = (weight for group in optimizer.param_groups for weight in group["params"])
    return [weight for weight in every if weight.requires_grad]
