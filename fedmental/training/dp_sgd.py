"""Centralized DP-SGD (Abadi et al. 2016) through Opacus's optimiser, with a user as one example.

Users go through the model one at a time, and it is reset after each. So the gradient that is
clipped covers all of a user's chunks, and any module works: Opacus's per-layer hooks would clip
each chunk apart, and fail on a fully fine-tuned transformer.

The Trainer's batches are step numbers. It, its callbacks and the module's own optimiser and
scheduler see one noisy gradient a step, and no user.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
from lightning import LightningModule
from lightning.fabric.utilities import move_data_to_device
from opacus.optimizers import DPOptimizer

from fedmental.config.settings import Config
from fedmental.errors import InputError
from fedmental.features.examples import Examples
from fedmental.privacy.planning import training_seed
from fedmental.system.hardware import autocast
from fedmental.system.patching import overriding
from fedmental.training.class_weights import acting_weights
from fedmental.training.epochs import Epochs, Session
from fedmental.training.state import Snapshot, overwrite, snapshot, trainable
from fedmental.training.trainers import ignore, loss_of, step_options, without_batches
from strategies import PrivacyPlan
from strategies.randomness import Purpose, Vector, derived_seed

log = logging.getLogger(__name__)


class PlannedOptimizer(DPOptimizer):
    """Opacus's DP optimiser, with the privacy plan's noise so that it can be secure."""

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
        """Set each gradient to the clipped sum plus the noise of `planned_step`."""
        sizes = [weight.numel() for weight in self.params]
        noise = torch.from_numpy(self._plan.server_noise(sum(sizes), self.planned_step))
        # A gradient points against an update, so this pairs the noise with a federated run's.
        for weight, part in zip(self.params, noise.split(sizes), strict=True):
            weight.grad = (weight.summed_grad - part.view_as(weight).to(weight.device)).to(weight)


@dataclass(frozen=True)
class Lots:
    """Works out the gradient of each step's users: their lot, in the paper's word."""

    model: LightningModule
    examples: Examples
    config: Config
    plan: PrivacyPlan
    class_weights: AbstractContextManager[Any]

    def total(self, users: Sequence[int], step: int) -> Vector:
        """Return the sum of these users' clipped gradients, before noise."""
        sums = [weight.summed_grad.ravel() for weight in self.clipped_sum(users, step).params]
        return torch.cat(sums).double().cpu().numpy()

    def clipped_sum(self, users: Sequence[int], step: int) -> PlannedOptimizer:
        """Return an optimiser that holds the sum of these users' clipped gradients.

        Opacus works on stand-ins for the weights, so the model never holds the unnoised sum.
        """
        stand_ins: list[Any] = [
            weight.detach().requires_grad_() for weight in trainable(self.model)
        ]
        private = PlannedOptimizer(torch.optim.SGD(stand_ins), self.plan)
        private.planned_step = step

        def add(gradients: Sequence[torch.Tensor | None]) -> None:
            for weight, gradient in zip(stand_ins, gradients, strict=True):
                weight.grad_sample = (torch.zeros_like(weight) if gradient is None else gradient)[
                    None
                ]
            private.clip_and_accumulate()

        add([None] * len(stand_ins))  # An empty batch still gets its noise.
        for gradients in self._gradients(users, step):
            if all(one is None or one.isfinite().all() for one in gradients):
                add(gradients)
        return private

    def _gradients(self, users: Sequence[int], step: int) -> Iterator[list[torch.Tensor | None]]:
        """Yield each user's gradients, and reset the model after each."""
        model, examples, config = self.model, self.examples, self.config
        weights = trainable(model)
        start = snapshot(weights)
        pristine = Snapshot(model, private=True)
        pristine.restore()  # This also gives the instance its own copy of its class's containers.
        seed = training_seed(config)
        # A seeded run on the stratified partition has no guarantee, and draws from one stream.
        own_seeds = config.data.partition == "keyed" or config.privacy.is_secret
        for user in users:
            if own_seeds:
                own = derived_seed(seed, Purpose.TRAINING, step, examples.seed_key(user))
                pristine.seed(own, config.trainer.device)
            model.zero_grad()
            with overriding(model, log=ignore, log_dict=ignore):  # No logger gets a user's loss.
                for batch in examples.local_batches(user, seed):  # One, or none.
                    self._backpropagate(batch)
            gradients = [None if one.grad is None else one.grad.to_dense() for one in weights]
            pristine.restore()
            overwrite(weights, start)
            yield gradients
        # Or the last user's draws would decide whatever is drawn next.
        if own_seeds:
            pristine.seed(derived_seed(seed, Purpose.TRAINING, step), config.trainer.device)

    def _backpropagate(self, batch: Any) -> None:
        """Run one user's forward and backward pass, with the hooks that a Trainer would call."""
        model = self.model
        own: Any = type(model)  # The instance's hooks are overridden for the Trainer.
        batch = own.on_before_batch_transfer(model, batch, 0)
        batch = own.on_after_batch_transfer(model, move_data_to_device(batch, model.device), 0)
        if own.on_train_batch_start(model, batch, 0) == -1:
            return
        with autocast(self.config.trainer), self.class_weights:
            loss = loss_of(own.training_step(model, batch, 0))
        if loss is not None:
            own.on_before_backward(model, loss)
            own.backward(model, loss)
            own.on_after_backward(model)


def fit_privately(session: Session, examples: Examples, plan: PrivacyPlan) -> None:
    """Train the task's model by DP-SGD, with the plan's batches, clip norm and noise."""
    model = session.task.model
    config = session.task.config
    steps_an_epoch = plan.rounds // config.trainer.epochs
    lots = Lots(model, examples, config, plan, acting_weights(model, private=True))
    noisy: dict[torch.nn.Parameter, Any] = {}

    def on_train_start() -> None:
        if not model.automatic_optimization or len(model.trainer.optimizers) != 1:
            raise InputError(
                f"{type(model).__name__}: DP-SGD must take the steps itself. Use automatic "
                "optimisation with one optimiser, or a federated setting."
            )
        type(model).on_train_start(model)

    def training_step(batch: int, batch_idx: int) -> torch.Tensor:
        step = model.current_epoch * steps_an_epoch + batch
        users = plan.sampler.cohort(step).tolist()
        accumulated = {weight: weight.grad for weight in trainable(model)}
        private = lots.clipped_sum(users, step)
        private.add_noise()
        private.scale_grad()
        for (weight, gradient), stand_in in zip(accumulated.items(), private.params, strict=True):
            weight.grad = gradient
            noisy[weight] = stand_in.grad / config.trainer.accumulate_grad_batches
        return torch.zeros(())

    def backward(*arguments: Any, **options: Any) -> None:
        while noisy:
            weight, gradient = noisy.popitem()
            weight.grad = gradient if weight.grad is None else weight.grad + gradient

    epochs = Epochs(session)
    epochs.facts = lambda: {
        "epsilon": plan.ledger_after(epochs.current * steps_an_epoch).epsilon(plan.delta)
    }
    methods = {
        "on_train_start": on_train_start,
        "training_step": training_step,
        "backward": backward,
        "on_train_epoch_end": _without_outputs(model),
    }
    with overriding(model, **without_batches(model) | methods):
        steps = range(1, steps_an_epoch + 1)
        epochs.fit(config.trainer.epochs, steps, sees_data=False, **step_options(config.trainer))


def _without_outputs(model: LightningModule) -> Callable[[], None]:
    """Return the model's `on_train_epoch_end`, made safe for an epoch with no outputs.

    `on_train_epoch_end` often sums up what the steps kept, and here they keep nothing.
    """

    def hook() -> None:
        try:
            with overriding(model, log=ignore, log_dict=ignore):
                type(model).on_train_epoch_end(model)
        except (RuntimeError, ValueError, ZeroDivisionError, IndexError) as error:
            if model.current_epoch == 0:
                log.warning("`on_train_epoch_end` sees no user's data, and is skipped: %r", error)

    return hook
