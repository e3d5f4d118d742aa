"""Validate after each epoch or round, keep the best model, checkpoint, and say when to stop."""

import math
from collections.abc import Callable
from typing import Any

import torch

from fedmental.config.settings import StoppingSettings
from fedmental.training.state import overwrite, snapshot, trainable

Row = dict[str, float]
State = dict[str, Any]


class Monitor:
    """Sees validation users only, so stopping early spends none of the training users' privacy.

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
        self._model, self._stopping = model, stopping
        self._validate, self._record, self._save = validate, record, save
        self.best_step = 0
        self.best_scores: Row = {}
        self.resumed: State | None = None
        self._rows: list[Row] = []
        self._best_merit = -math.inf
        self._best_state: list[torch.Tensor] = []

    @property
    def steps(self) -> int:
        return len(self._rows)

    def observe(
        self,
        step: int,
        epsilon: float | None,
        training: Callable[[], State] = dict,
        **effort: float,
    ) -> bool:
        """Returns whether training should go on. `training` gives its own state."""
        scores = self._validate()
        row = {f"validation_{name}": value for name, value in scores.items()} | effort
        self._rows.append(row if epsilon is None else row | {"epsilon": epsilon})

        watched, patience = self._stopping.monitor, self._stopping.patience
        merit = step if watched == "none" else scores[watched] * (-1 if watched == "loss" else 1)
        if merit > self._best_merit:
            self._best_merit, self.best_step, self.best_scores = merit, step, scores
            self._best_state = snapshot(self._changing())
        go_on = patience is None or step - self.best_step < patience
        # Stored before anything of it is logged or sent, so a crash cannot unspend a release.
        if self._save:
            self._save(self._state_dict() | {"training": training() | {"stopped": not go_on}})
        self._record(step, self._rows[-1])
        return go_on

    def restore_best(self) -> None:
        overwrite(self._changing(), self._best_state)

    def load_state_dict(self, state: State) -> None:
        self._rows, self.resumed = state["rows"], state["training"]
        self._best_merit, self.best_step, self.best_scores, self._best_state = state["best"]
        overwrite(self._changing(), state["latest"])
        for step, row in enumerate(self._rows, 1):
            self._record(step, row)

    def _state_dict(self) -> State:
        is_best = self.best_step == self.steps
        return {
            "rows": self._rows,
            "best": [self._best_merit, self.best_step, self.best_scores, self._best_state],
            "latest": self._best_state if is_best else snapshot(self._changing()),
        }

    def _changing(self) -> list[torch.Tensor]:
        return [*trainable(self._model), *self._model.buffers()]
