"""Collect the training loss, and what a module logs, as plain numbers."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from strategies.messages import TRAIN_LOSS


def loss_of(output: Any) -> Any:
    """From what `training_step` returned."""
    return output.get("loss") if isinstance(output, Mapping) else output


def numbers(values: Mapping[str, Any]) -> dict[str, float]:
    """The single numbers among logged values."""
    return {
        name: float(value.detach() if isinstance(value, torch.Tensor) else value)
        for name, value in values.items()
        if isinstance(value, int | float)
        or (isinstance(value, torch.Tensor) and value.numel() == 1)
    }


class Means:
    """Of each name, over the steps that logged it."""

    def __init__(self) -> None:
        self._totals: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()

    def add(self, values: Mapping[str, Any], weight: int = 1) -> None:
        for name, value in numbers(values).items():
            self._totals[name] += weight * value  # type: ignore[assignment]
            self._counts[name] += weight

    def means(self) -> dict[str, float]:
        return {name: total / self._counts[name] for name, total in self._totals.items()}


def capturing(into: dict[str, Any]) -> dict[str, Any]:
    """Overrides of `log` and `log_dict` for a step that runs without a Trainer."""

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

    def __init__(self) -> None:
        self._means = Means()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        loss = loss_of(outputs)
        if loss is not None:
            # The Trainer has divided it among the batches of one step.
            self._means.add({TRAIN_LOSS: loss * trainer.accumulate_grad_batches}, len(batch[1]))

    def take(self) -> dict[str, float]:
        means = self._means.means()
        self._means = Means()
        return means
