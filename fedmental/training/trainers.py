"""A Lightning Trainer that writes and prints nothing unless it is told to."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from fedmental.config.settings import TrainerSettings


def quiet_trainer(
    hardware: TrainerSettings, epochs: int, callbacks: Sequence[Callback], **options: Any
) -> Trainer:
    defaults: dict[str, Any] = {
        "plugins": [LightningEnvironment()],  # So there is one process, also inside a SLURM job.
        "devices": 1,
        "limit_val_batches": 0,
        "logger": False,
        "enable_checkpointing": False,
    }
    return Trainer(
        accelerator=hardware.device,
        use_distributed_sampler=False,
        precision=hardware.precision,
        max_epochs=epochs,
        callbacks=list(callbacks),
        num_sanity_val_steps=0,
        log_every_n_steps=1,
        enable_progress_bar=any(isinstance(one, ProgressBar) for one in callbacks),
        enable_model_summary=False,
        **defaults | options,
    )


def step_options(settings: TrainerSettings) -> dict[str, Any]:
    """For the Trainer that takes the optimiser's steps."""
    options: dict[str, Any] = {"accumulate_grad_batches": settings.accumulate_grad_batches}
    if settings.gradient_clip_val:
        options["gradient_clip_val"] = settings.gradient_clip_val
        options["gradient_clip_algorithm"] = settings.gradient_clip_algorithm
    return options


def skip_to(trainer: Trainer, epochs: int, steps: int) -> None:
    """Before `fit`: let `current_epoch` and `global_step` go on from there."""
    progress: Any = trainer.fit_loop.epoch_progress.current
    progress.ready = progress.started = progress.processed = progress.completed = epochs
    loop = trainer.fit_loop.epoch_loop
    loop.automatic_optimization.optim_progress.optimizer.step.total.completed = steps
    loop.manual_optimization.optim_step_progress.total.completed = steps
    loop._batches_that_stepped = steps  # Loggers' own count.


@contextmanager
def hushed(name: str, level: int) -> Iterator[None]:
    logger = logging.getLogger(name)
    before = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(before)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    with hushed("lightning.pytorch", logging.WARNING), warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", r".*self\.log\(")
        warnings.filterwarnings("ignore", r".*LeafSpec")
        warnings.filterwarnings("ignore", r".*configure_optimizers` returned `None`")
        warnings.filterwarnings("ignore", r".*Trying to infer the `batch_size`")
        yield
