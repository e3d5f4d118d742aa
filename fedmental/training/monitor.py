"""Validate after each epoch or round, keep the best model, checkpoint, and say when to stop."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from fedmental.config.settings import StoppingSettings
from fedmental.errors import InputError
from fedmental.training.state import overwrite, snapshot, trainable
from lightning_modules.traits import traits_of

Row = dict[str, float]
State = dict[str, Any]


def validation_row(scores: Row) -> Row:
    """Return the task's scores under their names in `metrics.csv`."""
    return {f"validation_{name}": value for name, value in scores.items()}


class Monitor:
    """Records each epoch or round, keeps the best weights, checkpoints, and stops early.

    It sees validation people only, so stopping early tells nothing more of training people.

    After `load_state_dict`, `resumed` is the training's own state, and whether it had `stopped`.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        validate: Callable[[], Row],
        stopping: StoppingSettings,
        record: Callable[[int, Row], None],
        save: Callable[[State], None] | None = None,
    ) -> None:
        self._model = model
        self._stopping = stopping
        self.validate = validate
        self._record = record
        self._save = save
        self.best_step = 0
        self.best_scores: Row = {}
        self.resumed: State | None = None
        self.rows: list[Row] = []
        self.settled: State = {}
        """What was decided before the first step, and must hold when the run resumes."""
        self._best_merit = -math.inf
        self._best_state: list[torch.Tensor] = []

    @property
    def steps(self) -> int:
        """The epochs or rounds done, including those before a resume."""
        return len(self.rows)

    def observe(
        self,
        step: int,
        logged: Row,
        training: Callable[[], State] = dict,
        *,
        scores: Row | None = None,
        stop: bool = False,
        scored: Callable[[], AbstractContextManager[None]] | None = None,
    ) -> bool:
        """Validate, checkpoint and record one step. Return whether training should go on.

        `training` returns the training's own state, for the checkpoint. Within `scored`, the model
        has the weights that `scores` are of, if those are not the ones that go on training.
        """
        scores = self.validate() if scores is None else scores
        row = validation_row(scores)
        row |= {f"module_{name}" if name in row else name: value for name, value in logged.items()}
        self.rows.append(row)

        merit = self._merit(step, row)
        if merit > self._best_merit or not self.best_step:
            self._best_merit = merit
            self.best_step = step
            self.best_scores = scores
            with (scored or nullcontext)():
                self._best_state = snapshot(self._changing())
        patience = self._stopping.patience
        go_on = not stop and (patience is None or step - self.best_step < patience)
        # Stored before anything of it is logged or sent, so a crash cannot unspend a release.
        if self._save:
            state = self._state_dict(is_best=self.best_step == self.steps and not scored)
            self._save(state | {"training": training() | {"stopped": not go_on}})
        self._record(step, row)
        return go_on

    @property
    def was_still_improving(self) -> bool:
        """Whether the last step was the best, and the last tenth of the steps gained over 1%."""
        if self._stopping.monitor == "none" or not 1 < self.steps == self.best_step:
            return False
        earlier = self.steps - max(self.steps // 10, 1)
        gain = self._best_merit - self._merit(earlier, self.rows[earlier - 1])
        return gain > 0.01 * abs(self._best_merit)

    def keep_present(self) -> None:
        """Keep the model's present weights in place of the best step's, and validate them."""
        self.best_step, self.best_scores = self.steps, self.validate()
        self._best_state = snapshot(self._changing())

    def restore_best(self) -> None:
        """Put the best step's weights back in the model."""
        overwrite(self._changing(), self._best_state)

    def load_state_dict(self, state: State) -> None:
        """Resume from a checkpoint: load its weights, and record its rows again."""
        self.rows = state["rows"]
        self.settled = state["settled"]
        self.resumed = state["training"]
        self._best_merit, self.best_step, self.best_scores, best = state["best"]
        self._load(best)
        self._best_state = snapshot(self._changing())
        self._load(state["latest"])
        for step, row in enumerate(self.rows, 1):
            self._record(step, row)

    def _load(self, values: list[torch.Tensor]) -> None:
        """Put a checkpoint's tensors in the model. One without the frozen weights leaves them."""
        is_whole = len(values) == len(self._changing())
        unfrozen = [*trainable(self._model), *self._model.buffers()]
        overwrite(self._changing() if is_whole else unfrozen, values)

    def _merit(self, step: int, row: Row) -> float:
        """Return the monitored value, signed so that higher is better."""
        name = self._stopping.monitor
        if name == "none":
            return step
        value = row.get(f"validation_{name}", row.get(name))
        if value is None:
            raise InputError(
                f"--stopping.monitor is {name}, which nothing logs. Choose from: {', '.join(row)}."
            )
        if math.isnan(value):
            return -math.inf
        return -value if self._stopping.seeks_minimum else value

    def _state_dict(self, is_best: bool) -> State:
        return {
            "rows": self.rows,
            "settled": self.settled,
            "best": [self._best_merit, self.best_step, self.best_scores, self._best_state],
            "latest": self._best_state if is_best else snapshot(self._changing()),
        }

    def _changing(self) -> list[torch.Tensor]:
        """Return the tensors that training may change, which a checkpoint must hold."""
        model = self._model
        stay = traits_of(model).frozen_weights_stay
        weights = trainable(model) if stay else list(model.parameters())
        return [*weights, *model.buffers()]
