"""Train a block of users at once, each on their own copy of a small model's weights.

`vmap` runs the module's own `training_step` over the stacked copies. SGD and Adam work element by
element, so one optimiser over the stack steps each user as their own would.
"""

from collections import defaultdict
from typing import Any

import torch
from lightning import LightningModule

from fedmental.system.patching import overriding
from fedmental.training.federated.gradient_terms import GradientTerms
from fedmental.training.trainers import capturing, loss_of
from strategies.messages import TRAIN_LOSS

FUSED = {"fused": True, "foreach": None}  # One pass over the weights, where Adam takes ten.
_WEIGHTS_IN_A_BLOCK = 2**21  # Larger blocks fall out of the processor's cache, and are slower.


class _Loss(torch.nn.Module):
    """`functional_call` calls `forward`, so this makes `training_step` one."""

    def __init__(self, model: LightningModule) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: torch.Tensor, labels: torch.Tensor) -> Any:
        """The loss, and what the step logs."""
        logged: dict[str, torch.Tensor] = {}
        with overriding(self.model, **capturing(logged)):
            return loss_of(self.model.training_step((inputs, labels), 0)), logged


class _OneRowLinear(torch.overrides.TorchFunctionMode):
    """A user is one row, and batched matrix products of such thin shapes are slow on a CPU."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.linear and len(args) == 3 and args[0].shape[:-1] == (1,):
            row, weight, bias = args
            return (row * weight).sum(dim=-1)[None] + (0 if bias is None else bias)
        return func(*args, **(kwargs or {}))


class BatchedTrainer:
    """Trains many users in one pass, where each user's data is a single row."""

    def __init__(self, model: LightningModule, epochs: int, device: str) -> None:
        self._loss = _Loss(model)
        self._epochs, self._device = epochs, device
        self._weights = {n: w for n, w in self._loss.named_parameters() if w.requires_grad}
        self._optimizer: Any = model.configure_optimizers()
        size = sum(weight.numel() for weight in self._weights.values())
        self.block_size = max(1, _WEIGHTS_IN_A_BLOCK // size)
        self._moves = torch.empty(self.block_size, size, device=self._device)

    def updates(
        self, start: list[torch.Tensor], batch: Any, mu: float
    ) -> tuple[torch.Tensor, dict[str, float]]:
        """Train from `start`. Return each user's update as a row, and the logged sums.

        Raises if the step draws random numbers or branches on its data.
        """
        users = len(batch[1])
        stacks, totals = self.train([one.expand(users, *one.shape) for one in start], batch, mu)
        moves = self._moves[:users]
        parts = moves.split([weight.numel() for weight in start], dim=1)
        for stack, weight, part in zip(stacks, start, parts, strict=True):
            torch.sub(stack.view(users, -1), weight.ravel(), out=part)
        return moves, totals

    def train(
        self, starts: list[torch.Tensor], batch: Any, mu: float
    ) -> tuple[list[torch.Tensor], dict[str, float]]:
        """Train from stacked `starts`. Return the stacked weights and the logged sums."""
        inputs, labels = (part.to(self._device).unsqueeze(1) for part in batch)
        starts = [stack.to(self._device) for stack in starts]
        stacks = [stack.clone(memory_format=torch.contiguous_format) for stack in starts]
        stack_of = dict(zip(self._weights.values(), stacks, strict=True))
        for stack in stacks:
            stack.requires_grad_()
        optimizer = type(self._optimizer)(
            [
                group | FUSED | {"params": [stack_of[w] for w in group["params"] if w in stack_of]}
                for group in self._optimizer.param_groups
            ]
        )

        def loss(weights: list[torch.Tensor], *example: torch.Tensor) -> Any:
            named = dict(zip(self._weights, weights, strict=True))
            return torch.func.functional_call(self._loss, named, example)

        terms = GradientTerms(mu, stacks, starts)
        totals: dict[str, float] = defaultdict(float)
        for _ in range(self._epochs):
            optimizer.zero_grad()
            with _OneRowLinear():
                losses, logged = torch.vmap(loss)(stacks, inputs, labels)
            losses.sum().backward()
            terms.add(stacks)
            optimizer.step()
            for name, values in ({TRAIN_LOSS: losses.detach()} | logged).items():
                totals[name] += values.sum(dtype=torch.float64).item() / self._epochs
        return [stack.detach() for stack in stacks], totals
