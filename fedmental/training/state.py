"""The parts of a model that training changes, and how to put them back between users.

Whatever one user left in it would reach every later user's update, past their own clipping.
"""

import copy
import hashlib
import inspect
import random
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from fedmental.errors import InputError
from lightning_modules.traits import traits_of
from strategies.weights import NDArrays

_LIBRARIES = ("torch", "lightning", "lightning_modules", "torchmetrics", "transformers", "peft")


def trainable(model: torch.nn.Module) -> list[torch.nn.Parameter]:
    """Return the model's parameters that require a gradient."""
    return [weight for weight in model.parameters() if weight.requires_grad]


def get_weights(model: torch.nn.Module) -> NDArrays:
    """Return a copy of the trainable weights, as NumPy arrays."""
    return [weight.detach().cpu().numpy().copy() for weight in trainable(model)]


def set_weights(model: torch.nn.Module, arrays: NDArrays) -> None:
    """Copy arrays in the order of `get_weights` into the model."""
    overwrite(trainable(model), map(torch.from_numpy, arrays))


def snapshot(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    """Return a detached copy of each tensor, on the CPU."""
    return [tensor.detach().to("cpu", copy=True) for tensor in tensors]


@torch.no_grad()
def overwrite(tensors: Iterable[torch.Tensor], values: Iterable[torch.Tensor]) -> None:
    """Copy each value into its tensor, in place."""
    for tensor, value in zip(tensors, values, strict=True):
        tensor.copy_(value)


def digest(model: torch.nn.Module) -> bytes:
    """Return a hash of the trainable weights, to notice a change without keeping a copy."""
    found = hashlib.sha256()
    for weight in trainable(model):
        found.update(weight.detach().float().cpu().contiguous().numpy().data)
    return found.digest()


def own_classes(module: torch.nn.Module) -> list[type]:
    """Return those of the module's classes that are the user's code, the most derived last."""
    ancestors = reversed(type(module).__mro__)
    return [
        one
        for one in ancestors
        if one.__module__.partition(".")[0] not in _LIBRARIES and one is not object
    ]


def names_used(model: torch.nn.Module) -> set[str]:
    """Return the attributes and globals that the user's own methods mention."""
    members = (member for owner in own_classes(model) for member in vars(owner).values())
    functions = (inspect.unwrap(member) for member in members if inspect.isfunction(member))
    return {name for function in functions for name in function.__code__.co_names}


_MUTABLE = (list, dict, set, torch.Tensor, np.ndarray)


class Snapshot:
    """A module's weights, buffers, frozen flags and plain attributes, down to its last layer.

    They are restored in place, so that closures and hooks keep pointing at the right layers.
    Global variables are out of its reach: `fedmental audit` finds those.
    """

    def __init__(self, model: torch.nn.Module, private: bool) -> None:
        self._model = model
        self._modules = list(model.modules())
        weights = list(model.parameters())
        self._frozen = [weight for weight in weights if not weight.requires_grad]
        self._trainable = [weight for weight in weights if weight.requires_grad]
        self._traits = traits_of(model)
        # A copy of a frozen language model would double the memory.
        watched = [*model.buffers(), *([] if self._traits.frozen_weights_stay else self._frozen)]
        self._values = [(tensor, tensor.detach().clone()) for tensor in watched]
        if self._traits.keeps_only_weights:
            return
        self._kept: dict[int, Any] = {id(one): one for one in (*self._modules, *weights, *watched)}
        self._attributes = [self._copied(module, private) for module in self._modules]

    @property
    def thawed(self) -> bool:
        """Whether training has since given a gradient to a weight that was frozen."""
        return any(weight.grad is not None for weight in self._frozen)

    @torch.no_grad()
    def restore(self) -> None:
        """Reset everything but the trainable weights' values, which the caller sets."""
        for tensor, value in self._values:
            if tensor.shape == value.shape:
                tensor.copy_(value)
            else:
                tensor.data = value.to(tensor.device, copy=True)
        for weight in self._trainable:
            weight.grad = None
        if self._traits.keeps_only_weights and self._traits.frozen_weights_stay:
            return
        for weight in self._trainable:
            weight.requires_grad_(True)
        for weight in self._frozen:
            weight.grad = None
            weight.requires_grad_(False)
        if self._traits.keeps_only_weights:
            return
        fresh = copy.deepcopy(self._attributes, dict(self._kept))
        for module, attributes in zip(self._modules, fresh, strict=True):
            vars(module).clear()
            vars(module).update(attributes)

    def seed(self, seed: int, device: str) -> None:
        """Seed every generator that a step might use, so one user's draws shift nobody else's."""
        torch.default_generator.manual_seed(seed)
        if device != "cpu":
            torch.cuda.manual_seed_all(seed)
        if not self._traits.keeps_only_weights:
            random.seed(seed)
            np.random.seed(seed % 2**32)

    def _copied(self, module: torch.nn.Module, private: bool) -> dict[str, Any]:
        attributes = _class_containers(module) | vars(module)
        trainer = attributes.get("_trainer")
        self._kept[id(trainer)] = trainer
        try:
            return copy.deepcopy(attributes, dict(self._kept))
        except (TypeError, RuntimeError, ValueError):
            for name, value in attributes.items():
                self._share_if_uncopyable(name, value, private)
        return copy.deepcopy(attributes, dict(self._kept))

    def _share_if_uncopyable(self, name: str, value: Any, private: bool) -> None:
        if isinstance(value, torch.Tensor) and value.grad_fn:  # Such as weight_norm's product.
            self._kept[id(value)] = value
            return
        try:
            copy.deepcopy(value, dict(self._kept))
        except (TypeError, RuntimeError, ValueError) as error:
            if private:
                raise InputError(
                    f"{type(self._model).__name__}: its attribute `{name}` cannot be copied, so "
                    "it could carry one user's data to the next. Make it where it is used."
                ) from error
            self._kept[id(value)] = value


def _class_containers(module: torch.nn.Module) -> dict[str, Any]:
    """`history = []` in a class body is shared by accident, so the instance gets its own."""
    return {
        name: value
        for owner in own_classes(module)
        for name, value in vars(owner).items()
        if isinstance(value, _MUTABLE) and not name.startswith("__")
    }
