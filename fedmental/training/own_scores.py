"""Run a module's own `test_step` on the test people, for the scores that it logs."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from lightning import LightningModule
from lightning.pytorch.callbacks import LambdaCallback
from torch.utils.data import DataLoader

from fedmental.config.settings import TrainerSettings
from fedmental.features.examples import Examples
from fedmental.training.state import own_classes
from fedmental.training.trainers import numbers, quiet_lightning, quiet_trainer


def has_own_test_step(model: LightningModule) -> bool:
    """Return whether the user's code takes part in testing."""
    hooks = {"test_step", "on_test_epoch_end"}
    return any(hooks & vars(owner).keys() for owner in own_classes(model))


def logged_in_test(
    model: LightningModule,
    examples: Examples,
    groups: Mapping[str, list[int]],
    before_group: Callable[[str], None],
    settings: TrainerSettings,
) -> dict[str, float]:
    """Test groups of rows in one pass, and return each `test_NAME` that is logged as `NAME`."""
    size, firsts = settings.batch_size, {}
    batches: list[list[int]] = []
    for name, rows in groups.items():
        firsts[len(batches)] = name
        batches += [rows[at : at + size] for at in range(0, len(rows), size)]

    def before_batch(trainer: Any, module: Any, batch: Any, number: int, *_: Any) -> None:
        if number in firsts:
            before_group(firsts[number])

    loader = DataLoader(examples, None, sampler=batches, collate_fn=tuple)
    with quiet_lightning():
        callbacks = [LambdaCallback(on_test_batch_start=before_batch)]
        trainer = quiet_trainer(settings, 1, callbacks, inference_mode=False)
        trainer.test(model, loader, verbose=False)
    logged = numbers(trainer.callback_metrics).items()
    return {re.sub("^test[_/]", "", name): value for name, value in logged if math.isfinite(value)}
