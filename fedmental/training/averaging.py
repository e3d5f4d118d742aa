"""Reach the weights that Lightning's averaging callbacks keep beside those that train."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging

from fedmental.training.state import overwrite, snapshot


class Average:
    """The running average of one Trainer's model. Lightning has no public way to it."""

    def __init__(self, trainer: Trainer, callback: Any) -> None:
        self._trainer, self._callback = trainer, callback
        self._is_swa = isinstance(callback, StochasticWeightAveraging)

    @classmethod
    def of(cls, trainer: Trainer) -> "Average | None":
        """Return the Trainer's average, or None if no callback takes one."""
        kinds = (WeightAveraging, StochasticWeightAveraging)
        found = [one for one in trainer.callbacks if isinstance(one, kinds)]  # type: ignore[attr-defined]
        return cls(trainer, found[-1]) if found else None

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """At an epoch's end, give the model the averaged weights, if averaging has begun."""
        if not self._is_swa:  # It may be due to take in this epoch, and does so only once.
            self._callback.on_train_epoch_end(self._trainer, self._trainer.lightning_module)
        own, averaged = self._tensors() if self._count else ([], [])
        trained = snapshot(own)
        overwrite(own, averaged)
        try:
            yield
        finally:
            overwrite(own, trained)

    def state_dict(self) -> list[torch.Tensor]:
        """Return what the callback's own `state_dict` leaves out."""
        return [] if self._is_swa else snapshot([self._count, *self._tensors()[1]])

    def load_state_dict(self, state: list[torch.Tensor]) -> None:
        """Go on from a stored average."""
        if state and len(state) == len(held := [self._count, *self._tensors()[1]]):
            overwrite(held, state)

    @property
    def _count(self) -> Any:
        return (self._callback if self._is_swa else self._callback._average_model).n_averaged

    def _tensors(self) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        """Return the model's tensors that change, and their averages."""
        model, average = self._trainer.lightning_module, self._callback._average_model
        pairs = zip(model.parameters(), average.parameters(), strict=True)
        kept: list[Any] = [pair for pair in pairs if pair[0].requires_grad]
        if not self._is_swa:
            kept += zip(model.buffers(), average.module.buffers(), strict=True)
        return [own for own, _ in kept], [averaged for _, averaged in kept]
