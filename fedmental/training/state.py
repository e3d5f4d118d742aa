"""The parts of a model that training changes."""

from collections.abc import Iterable

import torch
from flwr.common import NDArrays


def trainable(model: torch.nn.Module) -> list[torch.nn.Parameter]:
    return [weight for weight in model.parameters() if weight.requires_grad]


def get_weights(model: torch.nn.Module) -> NDArrays:
    return [weight.detach().cpu().numpy().copy() for weight in trainable(model)]


def set_weights(model: torch.nn.Module, arrays: NDArrays) -> None:
    overwrite(trainable(model), map(torch.from_numpy, arrays))


def snapshot(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    return [tensor.detach().to("cpu", copy=True) for tensor in tensors]


@torch.no_grad()
def overwrite(tensors: Iterable[torch.Tensor], values: Iterable[torch.Tensor]) -> None:
    for tensor, value in zip(tensors, values, strict=True):
        tensor.copy_(value)
