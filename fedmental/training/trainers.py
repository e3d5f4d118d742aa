"""A quiet Lightning Trainer, and how a module runs under it: overridden hooks and logged values."""

import logging
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from tqdm import tqdm

from fedmental.config.settings import TrainerSettings
from strategies.messages import TRAIN_LOSS

PROGRESS_DELAY = 3.0
"""Seconds after which an epoch or a round gets a progress bar of its own."""

# A Trainer gives these a training batch, or calls them with its gradient in place.
BATCH_HOOKS = (
    "on_train_batch_start",
    "on_train_batch_end",
    "on_before_zero_grad",
    "on_before_backward",
    "on_after_backward",
)
_TRANSFER_HOOKS = (
    "on_before_batch_transfer",
    "transfer_batch_to_device",
    "on_after_batch_transfer",
)


def ignore(*arguments: Any, **options: Any) -> None:
    """Do nothing. It stands in for a hook that must not run."""
    return


def without_batches(model: LightningModule) -> dict[str, Any]:
    """Return the hook overrides for a Trainer whose batches are only step numbers."""

    def validation_only(name: str) -> Any:
        own = getattr(model, name)

        def transfer(batch: Any, *arguments: Any) -> Any:
            return batch if isinstance(batch, int) else own(batch, *arguments)

        return transfer

    transfers = {name: validation_only(name) for name in _TRANSFER_HOOKS}
    return dict.fromkeys(BATCH_HOOKS, ignore) | transfers


def loss_of(output: Any) -> Any:
    """Return the loss in what `training_step` returned."""
    return output.get("loss") if isinstance(output, Mapping) else output


def _is_number(value: Any) -> bool:
    return value.numel() == 1 if isinstance(value, torch.Tensor) else isinstance(value, int | float)


def numbers(values: Mapping[str, Any]) -> dict[str, float]:
    """Return the logged values that are single numbers, as floats."""
    return {
        name: float(value.detach() if isinstance(value, torch.Tensor) else value)
        for name, value in values.items()
        if _is_number(value)
    }


class Means:
    """Keeps a weighted mean of each logged name, over the steps that logged it.

    The totals stay where the values are, so that no step waits for a GPU.
    """

    def __init__(self) -> None:
        self._totals: dict[str, Any] = {}
        self._counts: Counter[str] = Counter()

    def add(self, values: Mapping[str, Any], weight: int = 1) -> None:
        """Count one step's values with this weight."""
        for name, value in values.items():
            if _is_number(value):
                exact = value.detach().double() if isinstance(value, torch.Tensor) else value
                self._totals[name] = self._totals.get(name, 0) + weight * exact
                self._counts[name] += weight

    def means(self) -> dict[str, float]:
        """Return each name's mean so far."""
        return {name: float(total) / self._counts[name] for name, total in self._totals.items()}


def capturing(into: dict[str, Any]) -> dict[str, Any]:
    """Return overrides of `log` and `log_dict` that write to `into`, without a Trainer."""

    def log(name: str, value: Any, *arguments: Any, **options: Any) -> None:
        # A torchmetrics object keeps the value of the batch that it was last called on.
        value = getattr(value, "_forward_cache", value)
        if isinstance(value, int | float | torch.Tensor):
            into[name] = torch.as_tensor(value).detach().float().mean()

    def log_dict(dictionary: Mapping[str, Any], *arguments: Any, **options: Any) -> None:
        for name, value in dictionary.items():
            log(name, value)

    return {"log": log, "log_dict": log_dict}


class TrainLoss(Callback):
    """The mean loss of a Trainer's examples since `take` was last called."""

    def __init__(self, size_of: Callable[[Any], int] = lambda batch: len(batch[1])) -> None:
        self._size_of = size_of
        self._means = Means()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        loss = loss_of(outputs)
        if loss is not None:
            # The Trainer has divided it among the batches of one step.
            loss = loss * trainer.accumulate_grad_batches
            self._means.add({TRAIN_LOSS: loss}, self._size_of(batch))

    def take(self) -> dict[str, float]:
        """Return the mean loss, and start a new one."""
        means = self._means.means()
        self._means = Means()
        return means


class EpochProgress(Callback):
    """Shows how far a slow epoch has got, and the time that it has left."""

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        total = trainer.num_training_batches
        self._bar = tqdm(None, "This epoch", total, False, unit="batch", delay=PROGRESS_DELAY)

    def on_train_batch_end(self, *arguments: Any, **options: Any) -> None:
        self._bar.update()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.close()


def plain_trainer(callbacks: Sequence[Callback], **options: Any) -> Trainer:
    """Return a one-process Trainer that logs and saves nothing unless `options` say so."""
    defaults: dict[str, Any] = {
        "plugins": [LightningEnvironment()],  # So there is one process, also inside a SLURM job.
        "devices": 1,
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": any(isinstance(one, ProgressBar) for one in callbacks),
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
    }
    return Trainer(callbacks=list(callbacks), **defaults | options)


def quiet_trainer(
    hardware: TrainerSettings, epochs: int, callbacks: Sequence[Callback], **options: Any
) -> Trainer:
    """Return a plain Trainer on a config's hardware. It validates only if `options` say so."""
    devices = [hardware.gpu_number] if hardware.gpu_number else 1
    return plain_trainer(
        callbacks,
        accelerator=hardware.device_type,
        use_distributed_sampler=False,
        precision=hardware.precision,
        max_epochs=epochs,
        log_every_n_steps=1,
        **{"devices": devices, "limit_val_batches": 0} | options,
    )


def step_options(settings: TrainerSettings) -> dict[str, Any]:
    """Return the Trainer's options for accumulating and clipping gradients."""
    options: dict[str, Any] = {"accumulate_grad_batches": settings.accumulate_grad_batches}
    if settings.gradient_clip_val:
        options["gradient_clip_val"] = settings.gradient_clip_val
        options["gradient_clip_algorithm"] = settings.gradient_clip_algorithm
    return options


def skip_to(trainer: Trainer, epochs: int, steps: int) -> None:
    """Make a Trainer count epochs and steps on from these. Call it before `fit`."""
    progress: Any = trainer.fit_loop.epoch_progress.current
    progress.ready = progress.started = progress.processed = progress.completed = epochs
    loop = trainer.fit_loop.epoch_loop
    loop.automatic_optimization.optim_progress.optimizer.step.total.completed = steps
    loop.manual_optimization.optim_step_progress.total.completed = steps
    loop._batches_that_stepped = steps  # Loggers' own count.


@contextmanager
def hushed(name: str, level: int) -> Iterator[None]:
    """Set a logger's level for the length of a block."""
    logger = logging.getLogger(name)
    before = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(before)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hide Lightning's notices, and its warnings that do not apply here, in a block."""
    with hushed("lightning.pytorch", logging.WARNING), warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", r".*self\.log\(")
        warnings.filterwarnings("ignore", r".*LeafSpec")
        warnings.filterwarnings("ignore", r".*configure_optimizers` returned `None`")
        warnings.filterwarnings("ignore", r".*Trying to infer the `batch_size`")
        yield
