"""Validate after each epoch or round, keep the best model, and say when to stop."""

import math
from collections.abc import Callable

import torch

from fedmental.config.settings import StoppingSettings
from fedmental.training.state import overwrite, snapshot, trainable

Row = dict[str, float]


class Monitor:
    """Sees validation users only, so stopping early spends none of the training users' privacy."""

    def __init__(
        self,
        model: torch.nn.Module,
        validate: Callable[[], Row],
        stopping: StoppingSettings,
        record: Callable[[int, Row], None],
    ) -> None:
        self._model, self._stopping = model, stopping
        self._validate, self._record = validate, record
        self.steps = 0
        self.best_step = 0
        self.best_scores: Row = {}
        self._best_merit = -math.inf
        self._best_state: list[torch.Tensor] = []

    def observe(self, step: int, epsilon: float | None, **effort: float) -> bool:
        """Returns whether training should go on."""
        scores = self._validate()
        row = {f"validation_{name}": value for name, value in scores.items()} | effort
        self._record(step, row if epsilon is None else row | {"epsilon": epsilon})

        watched, patience = self._stopping.monitor, self._stopping.patience
        merit = step if watched == "none" else scores[watched] * (-1 if watched == "loss" else 1)
        self.steps = step
        if merit > self._best_merit:
            self._best_merit, self.best_step, self.best_scores = merit, step, scores
            self._best_state = snapshot(self._changing())
        return patience is None or step - self.best_step < patience

    def restore_best(self) -> None:
        overwrite(self._changing(), self._best_state)

    def _changing(self) -> list[torch.Tensor]:
        return [*trainable(self._model), *self._model.buffers()]
