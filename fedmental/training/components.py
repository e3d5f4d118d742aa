"""Build the model and the strategy that a config names."""

import inspect
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

import torch
from lightning import LightningModule

from fedmental.config.settings import Component, Config
from fedmental.errors import InputError
from fedmental.features.examples import Inputs
from fedmental.training.split.activation_noise import protect_activations
from lightning_modules import SplitLanguageModel
from lightning_modules.pretrained import PretrainedError
from strategies import FedAvg


def build_model(config: Config, inputs: Inputs, num_classes: int) -> LightningModule:
    """The same seed gives the same initial weights, in every setting and on every node."""
    return _seeded_model(config, {"num_classes": num_classes, **inputs.model_arguments})


def build_survey_model(config: Config, inputs: Inputs) -> LightningModule:
    clients = {"num_clients": config.shards.clients, "label_holder": config.split.labels}
    model = _seeded_model(config, inputs.model_arguments | clients)
    if isinstance(model, SplitLanguageModel) != (config.setting == "split"):
        raise InputError(
            f"{config.model.class_path}: does not suit the setting {config.setting}. "
            "SplitLanguageModel is for split runs, and only for them."
        )
    if config.features.kind == "prompts" and not hasattr(model, "generate"):
        raise InputError(f"{config.model.class_path}: has no `generate`, so cannot answer prompts.")
    if isinstance(model, SplitLanguageModel):
        protect_activations(model, config)
    return model


def build_split_model(config: Config) -> Any:
    """For a server, which has no inputs."""
    nothing: Any = SimpleNamespace(model_arguments={"checkpoint": config.prompts.model})
    return build_survey_model(config, nothing)


def _seeded_model(config: Config, supplied: dict[str, Any]) -> LightningModule:
    torch.manual_seed(config.seed)
    model = _build(config.model, supplied)
    if config.setting != "prompted" and not any(w.requires_grad for w in model.parameters()):
        raise InputError(f"{config.model.class_path}: has no trainable weights. Unfreeze some.")
    return model


def build_strategy(config: Config, inputs: Inputs) -> FedAvg:
    return _build(config.strategy, inputs.model_arguments)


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
            "the model."
        ) from error
