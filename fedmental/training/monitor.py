"""Validate after each epoch or round, keep the best model, and say when to stop."""

import math
from collections.abc import Callable

import torch
from torch.nn import functional

from fedmental.config.settings import Config
from fedmental.features.examples import Examples
from fedmental.training.scoring import answer_scores, logits_of
from fedmental.training.state import overwrite, snapshot, trainable

Row = dict[str, float]


class Monitor:
    """Sees validation users only, so stopping early spends none of the training users' privacy."""

    def __init__(
        self,
        model: torch.nn.Module,
        validation: Examples,
        config: Config,
        record: Callable[[int, Row], None],
    ) -> None:
        self._model, self._validation, self._config, self._record = (
            model,
            validation,
            config,
            record,
        )
        self.steps = 0
        self.best_step = 0
        self.best_scores: Row = {}
        self._best_merit = -math.inf
        self._best_state: list[torch.Tensor] = []

    def observe(self, step: int, epsilon: float | None) -> bool:
        """Returns whether training should go on."""
        logits = logits_of(self._model, self._validation.inputs, self._config.trainer)
        labels = self._validation.labels
        scores = {
            "loss": float(functional.cross_entropy(logits, labels)),
            **answer_scores(logits.softmax(dim=1), labels),
        }
        row = {f"validation_{name}": value for name, value in scores.items()}
        self._record(step, row if epsilon is None else row | {"epsilon": epsilon})

        stopping = self._config.stopping
        merit = {"loss": -scores["loss"], "macro_f1": scores["macro_f1"], "none": step}
        self.steps = step
        if merit[stopping.monitor] > self._best_merit:
            self._best_merit, self.best_step, self.best_scores = (
                merit[stopping.monitor],
                step,
                scores,
            )
            self._best_state = snapshot(self._changing())
        return stopping.patience is None or step - self.best_step < stopping.patience

    def restore_best(self) -> None:
        overwrite(self._changing(), self._best_state)

    def _changing(self) -> list[torch.Tensor]:
        return [*trainable(self._model), *self._model.buffers()]
