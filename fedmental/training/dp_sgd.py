"""Centralized DP-SGD (Abadi et al. 2016) through Opacus's optimiser, with a user as one example.

Users go through the model one at a time, and the optimiser steps once a lot. So the gradient that
is clipped covers all of a user's chunks, and any module works: Opacus's per-layer hooks would
clip each chunk apart, and fail on a fully fine-tuned transformer.
"""

from dataclasses import dataclass
from typing import Any

import torch
from lightning import Callback, LightningDataModule, LightningModule, Trainer
from opacus.optimizers import DPOptimizer
from torch.utils.data import DataLoader

from fedmental.errors import InputError
from fedmental.features.examples import Examples
from fedmental.training.state import overwrite, snapshot
from strategies import PrivacyPlan


@dataclass(frozen=True)
class _Turn:
    """One user's pass. An empty lot still needs its noisy step, so it gets a turn with no user."""

    step: int
    user: int | None
    ends_lot: bool


class PoissonLots(LightningDataModule):
    """Draws each epoch's lots from the plan's sampler."""

    def __init__(self, examples: Examples, plan: PrivacyPlan, epochs: int) -> None:
        super().__init__()
        self._examples, self._sampler = examples, plan.sampler
        self._steps_per_epoch = plan.rounds // epochs
        self.turns: list[_Turn] = []

    def train_dataloader(self) -> DataLoader:
        assert self.trainer is not None
        done = self.trainer.current_epoch * self._steps_per_epoch
        self.turns = []
        for step in range(done + 1, done + self._steps_per_epoch + 1):
            lot = self._sampler.cohort(step).tolist() or [None]
            self.turns += [_Turn(step, user, user == lot[-1]) for user in lot]
        batches = [[turn.user or 0] for turn in self.turns]
        # With its own generator, how often it is reloaded leaves dropout as it is.
        own = torch.Generator()
        return DataLoader(self._examples, None, sampler=batches, collate_fn=tuple, generator=own)


class PlannedOptimizer(DPOptimizer):
    """Opacus clips, sums and scales. The noise is the plan's, so that it can be secure."""

    def __init__(self, optimizer: torch.optim.Optimizer, plan: PrivacyPlan) -> None:
        super().__init__(
            optimizer,
            noise_multiplier=plan.noise_multipliers[0],
            max_grad_norm=plan.clip_norm,
            expected_batch_size=plan.sampler.expected_size,
        )
        self._plan = plan
        self.planned_step = 0

    def add_noise(self) -> None:
        sizes = [weight.numel() for weight in self.params]
        noise = torch.from_numpy(self._plan.server_noise(sum(sizes), self.planned_step))
        # A gradient points against an update, so this pairs the noise with a federated run's.
        for weight, part in zip(self.params, noise.split(sizes), strict=True):
            weight.grad = (weight.summed_grad - part.view_as(weight).to(weight.device)).to(weight)


class PrivateSteps(Callback):
    """Puts the private optimiser round the module's own, and hands it each user's gradient."""

    def __init__(self, plan: PrivacyPlan, lots: PoissonLots) -> None:
        self._plan, self._lots = plan, lots

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not pl_module.automatic_optimization or len(trainer.optimizers) != 1:
            raise InputError(
                f"{type(pl_module).__name__}: DP-SGD must take the steps itself. Use automatic "
                "optimisation with one optimiser, or a federated setting."
            )
        self._optimizer = PlannedOptimizer(trainer.optimizers[0], self._plan)
        trainer.optimizers = [self._optimizer]
        self._buffers = snapshot(pl_module.buffers())

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        self._turn = self._lots.turns[batch_idx]

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: torch.optim.Optimizer
    ) -> None:
        weights = self._optimizer.params
        usable = self._turn.user is not None and all(
            weight.grad is None or weight.grad.isfinite().all() for weight in weights
        )
        for weight in weights:
            gradient = (
                weight.grad if usable and weight.grad is not None else torch.zeros_like(weight)
            )
            weight.grad_sample = gradient[None]
        self._optimizer.planned_step = self._turn.step
        self._optimizer.signal_skip_step(not self._turn.ends_lot)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        # Running statistics would carry users' data into the model with no noise.
        overwrite(pl_module.buffers(), self._buffers)
