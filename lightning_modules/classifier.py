"""What all classifiers share: the loss, the metrics and the optimiser."""

from typing import Any, Literal

import torch
from lightning import LightningModule
from torch.nn import functional
from torchmetrics import MetricCollection

from lightning_modules.metrics import classification_metrics, log_train_loss
from lightning_modules.reloading import save_arguments

Batch = tuple[Any, torch.Tensor]
OptimizerName = Literal["sgd", "adam"]


class Classifier(LightningModule):
    """Cross-entropy on the logits of a subclass's `forward`.

    Set `class_weights` to weigh each example's loss by its class. The loss is not divided by the
    batch's weights, so they act on a batch of one too.

    Args:
        num_classes: How many logits `forward` gives.
        learning_rate: In a federated run, this is the clients' learning rate.
        optimizer: Plain SGD, or Adam.
        weight_decay: An L2 penalty on the trainable weights.
    """

    class_weights: torch.Tensor | None = None

    def __init__(
        self,
        num_classes: int,
        learning_rate: float = 1e-3,
        optimizer: OptimizerName = "adam",
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__()
        if not (learning_rate > 0 and weight_decay >= 0):
            raise ValueError("learning_rate must be above 0, and weight_decay at least 0")
        save_arguments(self)
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.optimizer_class = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[optimizer]
        self.validation_metrics = classification_metrics(num_classes, "validation_")
        self.test_metrics = classification_metrics(num_classes, "test_")

    def training_step(self, batch: Batch, batch_idx: int) -> torch.Tensor:
        """Return the batch's mean cross-entropy, weighed by class if that is set."""
        inputs, labels = batch
        loss = self._mean_loss(self(inputs), labels)
        log_train_loss(self, loss, labels.shape[0])
        return loss

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._log_scores(batch, self.validation_metrics)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self._log_scores(batch, self.test_metrics)

    def predict_step(self, batch: Batch, batch_idx: int) -> torch.Tensor:
        """Return each example's class probabilities."""
        return self(batch[0]).softmax(dim=-1)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        trainable = [weight for weight in self.parameters() if weight.requires_grad]
        return self.optimizer_class(
            trainable, lr=self.learning_rate, weight_decay=self.weight_decay
        )

    def _mean_loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        if self.class_weights is None:
            return functional.cross_entropy(logits, labels)
        losses = functional.cross_entropy(logits, labels, reduction="none")
        return (self.class_weights.to(losses)[labels] * losses).mean()

    def _log_scores(self, batch: Batch, metrics: MetricCollection) -> None:
        inputs, labels = batch
        logits = self(inputs)
        metrics.update(logits.softmax(dim=-1), labels)
        loss = self._mean_loss(logits, labels)
        self.log(f"{metrics.prefix}loss", loss, batch_size=len(labels), sync_dist=True)
        self.log_dict(metrics, batch_size=len(labels))
