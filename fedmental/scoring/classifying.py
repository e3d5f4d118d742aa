"""A classifier's logits, in evaluation mode."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from lightning.fabric.utilities import move_data_to_device

from fedmental.config.settings import TrainerSettings
from fedmental.errors import TrainingError
from fedmental.features.examples import Inputs
from fedmental.hardware import autocast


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
