"""A Lightning Trainer that writes and prints nothing: the run folder is the only record."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from fedmental.config.settings import TrainerSettings


def quiet_trainer(
    hardware: TrainerSettings, epochs: int, callbacks: Sequence[Callback], **options: Any
) -> Trainer:
    # With this environment there is one process, also inside a SLURM job.
    options.setdefault("plugins", [LightningEnvironment()])
    options.setdefault("devices", 1)
    return Trainer(
        accelerator=hardware.device,
        use_distributed_sampler=False,
        precision=hardware.precision,
        max_epochs=epochs,
        callbacks=list(callbacks),
        limit_val_batches=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )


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
        yield
