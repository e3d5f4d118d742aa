"""Score a model's answers. Every setting, and every model, is scored by this code."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from lightning.fabric.utilities import move_data_to_device
from torchmetrics.functional import classification

from fedmental.config.settings import TrainerSettings
from fedmental.errors import TrainingError
from fedmental.features.examples import Inputs
from fedmental.hardware import autocast
from fedmental.scoring.confusion import confusion_matrix, confusion_scores

Scores = dict[str, float | None]


@contextmanager
def evaluating(model: torch.nn.Module, hardware: TrainerSettings) -> Iterator[torch.device]:
    device = torch.device(hardware.device)
    modes = [(module, module.training) for module in model.modules()]
    model.to(device).eval()
    with torch.no_grad(), autocast(hardware):
        yield device
    for module, training in modes:
        module.training = training


def logits_of(
    model: torch.nn.Module, inputs: Inputs, hardware: TrainerSettings, users: int | None = None
) -> torch.Tensor:
    """For every user, or for the first `users`."""
    with evaluating(model, hardware) as device:
        batches = [
            model(move_data_to_device(inputs.take(batch.tolist()), device)).cpu().double()
            for batch in torch.arange(users or len(inputs)).split(hardware.batch_size)
        ]
    logits = torch.cat(batches)
    if not logits.isfinite().all():
        raise TrainingError("The model's outputs are no longer finite. Lower a learning rate.")
    return logits


def answer_scores(probabilities: torch.Tensor, labels: torch.Tensor) -> dict[str, float]:
    predictions = probabilities.argmax(dim=1).tolist()
    return confusion_scores(confusion_matrix(labels.tolist(), predictions, probabilities.shape[1]))


def all_scores(probabilities: torch.Tensor, labels: torch.Tensor, at_risk: Sequence[int]) -> Scores:
    """AUROC and AUPRC rank the at-risk classes against the rest; with none, each class in turn."""
    scores: Scores = {"at_risk_recall": None, "at_risk_precision": None}
    groups = [list(at_risk)] if at_risk else [[label] for label in range(probabilities.shape[1])]
    rankings = [
        (probabilities[:, group].sum(dim=1).clamp(0, 1), torch.isin(labels, torch.tensor(group)))
        for group in groups
    ]
    if at_risk:
        flagged = torch.isin(probabilities.argmax(dim=1), torch.tensor(at_risk))
        _, truth = rankings[0]
        if truth.any():
            scores["at_risk_recall"] = float(classification.binary_recall(flagged, truth))
        scores["at_risk_precision"] = float(classification.binary_precision(flagged, truth))
    for name, area in (
        ("auroc", classification.binary_auroc),
        ("auprc", classification.binary_average_precision),
    ):
        areas = [
            float(area(score, truth.long()))
            for score, truth in rankings
            if truth.any() and not truth.all()
        ]
        scores[name] = sum(areas) / len(areas) if areas else None
    return {**answer_scores(probabilities, labels), **scores}
