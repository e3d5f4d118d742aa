"""The scores of a classifier, from class probabilities."""

from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score, MulticlassRecall


def classification_metrics(num_classes: int, prefix: str | None = None) -> MetricCollection:
    """FedMental's "F1" and "recall" are macro averages."""
    return MetricCollection(
        {
            "macro_f1": MulticlassF1Score(num_classes, average="macro"),
            "macro_recall": MulticlassRecall(num_classes, average="macro"),
            "accuracy": MulticlassAccuracy(num_classes, average="micro"),
        },
        prefix=prefix,
    )
