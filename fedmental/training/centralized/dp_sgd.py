"""Centralized DP-SGD (Abadi et al. 2016) through Opacus's optimiser, with a user as one example.

Users go through the model one at a time, and it is reset after each. So the gradient that is
clipped covers all of a user's chunks, and any module works: Opacus's per-layer hooks would clip
each chunk apart, and fail on a fully fine-tuned transformer.

The Trainer's batches are step numbers. It, its callbacks and the module's own optimiser and
scheduler see one noisy gradient a step, and no user.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from lightning import LightningModule
from lightning.fabric.utilities import move_data_to_device
from opacus.optimizers import DPOptimizer

from fedmental.config.settings import Config
from fedmental.errors import InputError
from fedmental.features.examples import Examples
from fedmental.hardware import autocast
from fedmental.privacy.planning import training_seed
from fedmental.training.isolation import Snapshot
from fedmental.training.state import overwrite, snapshot, trainable
from strategies import PrivacyPlan
from strategies.randomness import Purpose, Vector, derived_seed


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


def lot_sum(
    model: LightningModule,
    examples: Examples,
    users: Sequence[int],
    step: int,
    config: Config,
    plan: PrivacyPlan,
) -> Vector:
    """The sum of these users' clipped gradients, before noise."""
    summed = _clipped_sum(model, examples, users, step, config, plan)
    return (
        torch.cat([weight.summed_grad.ravel() for weight in summed.params]).double().cpu().numpy()
    )


def _clipped_sum(
    model: LightningModule,
    examples: Examples,
    users: Sequence[int],
    step: int,
    config: Config,
    plan: PrivacyPlan,
) -> PlannedOptimizer:
    """Opacus works on stand-ins for the weights, so the model never holds the unnoised sum."""
    stand_ins: list[Any] = [weight.detach().requires_grad_() for weight in trainable(model)]
    private = PlannedOptimizer(torch.optim.SGD(stand_ins), plan)
    private.planned_step = step

    def add(gradients: Sequence[torch.Tensor | None]) -> None:
        for weight, gradient in zip(stand_ins, gradients, strict=True):
            weight.grad_sample = (torch.zeros_like(weight) if gradient is None else gradient)[None]
        private.clip_and_accumulate()

    add([None] * len(stand_ins))  # An empty lot still gets its noise.
    for gradients in _user_gradients(model, examples, users, step, config):
        if all(one is None or one.isfinite().all() for one in gradients):
            add(gradients)
    return private


def _user_gradients(
    model: LightningModule, examples: Examples, users: Sequence[int], step: int, config: Config
) -> Iterator[list[torch.Tensor | None]]:
    weights = trainable(model)
    start = snapshot(weights)
    pristine = Snapshot(model, private=True)
    pristine.restore()  # This also gives the instance its own copy of its class's containers.
    seed = training_seed(config)
    # Format 1 drew dropout from one stream, and its runs must repeat.
    own_seeds = config.data.partition == "keyed" or config.privacy.noise == "secure"
    for user in users:
        if own_seeds:
            own = derived_seed(seed, Purpose.TRAINING, step, examples.seed_key(user))
            pristine.seed(own, config.trainer.device)
        model.zero_grad()
        _backpropagate(model, examples[[user]], config)
        gradients = [None if one.grad is None else one.grad.to_dense() for one in weights]
        pristine.restore()
        overwrite(weights, start)
        yield gradients
    # Or the last user's draws would decide whatever is drawn next.
    if own_seeds:
        pristine.seed(derived_seed(seed, Purpose.TRAINING, step), config.trainer.device)


def _backpropagate(model: LightningModule, batch: Any, config: Config) -> None:
    """One user's pass, with the hooks that a Trainer would call round it."""
    # The module is reset afterwards, and a user's loss must reach no logger.
    vars(model).update(log=_ignore, log_dict=_ignore)
    try:
        batch = move_data_to_device(model.on_before_batch_transfer(batch, 0), model.device)
        batch = model.on_after_batch_transfer(batch, 0)
        if model.on_train_batch_start(batch, 0) == -1:
            return
        with autocast(config.trainer):
            output = model.training_step(batch, 0)
        if output is None:
            return
        loss: Any = output["loss"] if isinstance(output, Mapping) else output
        model.on_before_backward(loss)
        model.backward(loss)
        model.on_after_backward()
    finally:
        del model.log, model.log_dict


def _ignore(*arguments: Any, **options: Any) -> None:
    return None


class PrivateSteps(LightningModule):
    """What the Trainer fits: the module's own optimiser, on one noisy gradient a lot."""

    def __init__(
        self, model: LightningModule, examples: Examples, config: Config, plan: PrivacyPlan
    ) -> None:
        super().__init__()
        self.model = model
        self._examples = examples
        self._config = config
        self._plan = plan
        self._steps_an_epoch = plan.rounds // config.trainer.epochs

    def lots(self) -> range:
        return range(1, self._steps_an_epoch + 1)

    def configure_optimizers(self) -> Any:
        self.model.trainer = self.trainer
        return self.model.configure_optimizers()

    def on_fit_start(self) -> None:
        if not self.model.automatic_optimization or len(self.trainer.optimizers) != 1:
            raise InputError(
                f"{type(self.model).__name__}: DP-SGD must take the steps itself. Use automatic "
                "optimisation with one optimiser, or a federated setting."
            )
        self.model.on_fit_start()

    def training_step(self, batch: int, batch_idx: int) -> torch.Tensor:
        step = self.current_epoch * self._steps_an_epoch + batch
        users = self._plan.sampler.cohort(step).tolist()
        private = _clipped_sum(self.model, self._examples, users, step, self._config, self._plan)
        private.add_noise()
        private.scale_grad()
        self._noisy = [weight.grad for weight in private.params]
        return torch.zeros(())

    def backward(self, loss: torch.Tensor, *arguments: Any, **options: Any) -> None:
        for weight, gradient in zip(trainable(self.model), self._noisy, strict=True):
            weight.grad = gradient


def _passed_on(hook: str) -> Callable[..., Any]:
    def call(self: PrivateSteps, *arguments: Any, **options: Any) -> Any:
        return getattr(self.model, hook)(*arguments, **options)

    return call


# These get no batch, and no gradient but the noisy one.
for _hook in (
    "configure_callbacks",
    "configure_gradient_clipping",
    "lr_scheduler_step",
    "on_before_optimizer_step",
    "on_train_start",
    "on_train_epoch_start",
    "on_train_epoch_end",
    "on_train_end",
    "on_fit_end",
):
    setattr(PrivateSteps, _hook, _passed_on(_hook))
