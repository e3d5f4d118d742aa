"""A learning-rate schedule runs over the whole run, and not afresh for each client.

In round r, every client's Trainer starts where r - 1 rounds of its own local epochs would have
left it. A plateau scheduler has seen each of those rounds' validation scores.
"""

import copy
import json
import warnings
from itertools import product
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import BaseFinetuning

from strategies import Instructions

Stored = list[tuple[dict[str, Any], list[dict[str, Any]]]]
"""For each scheduler: its state, and its optimiser's settings."""


class RoundOfSchedule(Callback):
    """Moves a client's schedulers on to this round, and stops after its local epochs.

    `known` caches where the schedules stand, so that only a round's first client steps them.
    """

    def __init__(
        self, asked: Instructions, epochs: int, steps_an_epoch: int, known: dict[Any, Stored]
    ) -> None:
        self._asked = asked
        self._known = known
        self.epochs_done = (asked.round_number - 1) * epochs
        self.steps_done = self.epochs_done * steps_an_epoch
        self.all_epochs = max(asked.rounds, asked.round_number) * epochs
        self._last_epoch = self.epochs_done + epochs - 1

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        schedules = trainer.lr_scheduler_configs
        key = self._asked.round_number, self._asked.validated, self.steps_done
        if key not in self._known:
            for stale in [other for other in self._known if other[0] != key[0]]:
                del self._known[stale]
            self._known[key] = [self._advanced(one) for one in schedules]
        for schedule, stored in zip(schedules, self._known[key], strict=True):
            state, groups = copy.deepcopy(stored)
            schedule.scheduler.load_state_dict(state)
            for group, own in zip(schedule.scheduler.optimizer.param_groups, groups, strict=True):
                group.update(own)
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, BaseFinetuning):  # It thaws in one epoch, and counts on that.
                for epoch, optimizer in product(range(self.epochs_done), trainer.optimizers):
                    callback.finetune_function(pl_module, epoch, optimizer)
        # A client has no validation people to step these by.
        schedules[:] = [one for one in schedules if not one.reduce_on_plateau]

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.current_epoch >= self._last_epoch:
            trainer.should_stop = True

    def _advanced(self, schedule: Any) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        scheduler = schedule.scheduler
        if schedule.reduce_on_plateau:
            history = json.loads(self._asked.validated or "{}")
            if history and schedule.monitor not in history:
                raise ValueError(
                    f"its scheduler monitors {schedule.monitor!r}, which nothing logs. Choose "
                    f"from: {', '.join(history)}"
                )
            for value in history.get(schedule.monitor, ()):
                scheduler.step(value)
        else:
            done = self.steps_done if schedule.interval == "step" else self.epochs_done
            with warnings.catch_warnings(action="ignore"):  # Of steps with no optimiser's step.
                for _ in range(done // schedule.frequency):
                    scheduler.step()
        groups = scheduler.optimizer.param_groups
        settings = [{key: own[key] for key in own if key != "params"} for own in groups]
        return copy.deepcopy((scheduler.state_dict(), settings))
