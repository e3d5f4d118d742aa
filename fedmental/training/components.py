"""Build the model and the strategy that a config names."""

import inspect
from pkgutil import resolve_name
from typing import Any

import torch
from lightning import LightningModule

from fedmental.config.settings import Component, Config
from fedmental.errors import InputError
from fedmental.features.examples import Inputs
from lightning_modules.pretrained import PretrainedError
from strategies import FedAvg


def build_model(config: Config, inputs: Inputs, num_classes: int) -> LightningModule:
    """The same seed gives the same initial weights, in every setting and on every node."""
    torch.manual_seed(config.seed)
    model = _build(config.model, {"num_classes": num_classes, **inputs.model_arguments})
    if not any(weight.requires_grad for weight in model.parameters()):
        raise InputError(f"{config.model.class_path}: has no trainable weights. Unfreeze some.")
    return model


def build_strategy(config: Config) -> FedAvg:
    return _build(config.strategy, {})


def _build(component: Component, supplied: dict[str, Any]) -> Any:
    built = resolve_name(component.class_path)
    named = inspect.signature(built).parameters
    arguments = {name: value for name, value in supplied.items() if name in named}
    try:
        return built(**arguments, **component.init_args)
    except PretrainedError as error:
        raise InputError(str(error)) from error
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{component.class_path}: {error}. Check its init_args, and that --features.kind suits "
            "the model: `tokens` supplies `encoder`, and the other kinds `num_features`."
        ) from error
