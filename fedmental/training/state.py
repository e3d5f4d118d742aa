"""The parts of a model that training changes."""

import hashlib
import inspect
from collections.abc import Iterable

import torch
from flwr.common import NDArrays

_LIBRARIES = ("torch", "lightning", "lightning_modules", "torchmetrics", "transformers", "peft")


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


def digest(model: torch.nn.Module) -> bytes:
    """Changes when a trainable weight does, and needs no copy of them all."""
    found = hashlib.sha256()
    for weight in trainable(model):
        found.update(weight.detach().float().cpu().contiguous().numpy().data)
    return found.digest()


def is_shipped(model: torch.nn.Module) -> bool:
    """Our own modules keep nothing but weights, so they need fewer precautions."""
    return type(model).__module__.startswith("lightning_modules.")


def own_classes(module: torch.nn.Module) -> list[type]:
    """Its class and ancestors that are the user's own code, the most derived last."""
    ancestors = reversed(type(module).__mro__)
    return [
        one
        for one in ancestors
        if one.__module__.partition(".")[0] not in _LIBRARIES and one is not object
    ]


def names_used(model: torch.nn.Module) -> set[str]:
    """The attributes and globals that the user's own methods mention."""
    members = (member for owner in own_classes(model) for member in vars(owner).values())
    functions = (inspect.unwrap(member) for member in members if inspect.isfunction(member))
    return {name for function in functions for name in function.__code__.co_names}
