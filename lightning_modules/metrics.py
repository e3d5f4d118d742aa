"""What modules log: the training loss, and a classifier's scores."""

import torch
from lightning import LightningModule
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score, MulticlassRecall


def classification_metrics(num_classes: int, prefix: str | None = None) -> MetricCollection:
    """Return macro-F1, macro-recall and accuracy.

    FedMental's "F1" and "recall" are means over the classes in the truth or the answers.
    """
    return MetricCollection(
        {
            "macro_f1": MulticlassF1Score(num_classes, average="macro"),
            "macro_recall": MulticlassRecall(num_classes, average="macro"),
            "accuracy": MulticlassAccuracy(num_classes, average="micro"),
        },
        prefix=prefix,
    )


def log_train_loss(model: LightningModule, loss: torch.Tensor, examples: int) -> None:
    """Log the epoch's mean loss, unless no Trainer has called the step, as under `vmap`."""
    # A Trainer stays attached after `fit`, and `log` then raises.
    if model._current_fx_name == "training_step":
        model.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=examples)
