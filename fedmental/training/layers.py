"""Layers that need a hand before their weights can be counted, clipped or sent."""

from collections.abc import Mapping
from typing import Any

import torch
from lightning import LightningModule
from torch.nn.parameter import is_lazy

from fedmental.config.settings import Config
from fedmental.errors import InputError


def materialise(model: LightningModule, offered: Mapping[str, Any]) -> None:
    """A lazy layer learns its shape from a row of zeros, so that it sees nobody's data."""
    if _lazy_layer(model) and "num_features" in offered:
        modes = [(layer, layer.training) for layer in model.modules()]
        with torch.no_grad():
            model.eval()(torch.zeros(1, offered["num_features"]))
        for layer, training in modes:
            layer.training = training
    layer_name = _lazy_layer(model)
    if layer_name:
        raise InputError(
            f"{type(model).__name__}: the layer `{layer_name}` is lazy, and its shape is not known "
            "before training. Replace it with one that is given its sizes."
        )


def _lazy_layer(model: LightningModule) -> str | None:
    lazy = (name for name, weight in model.named_parameters() if is_lazy(weight))
    return next((name.rpartition(".")[0] or name for name in lazy), None)


def make_dense(model: LightningModule, config: Config) -> None:
    """A dense gradient gives the same steps, and can be clipped, noised and corrected."""
    sparse = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Embedding | torch.nn.EmbeddingBag) and layer.sparse
    }
    if not sparse:
        return
    if "SparseAdam" not in model.configure_optimizers.__code__.co_names:
        for layer in sparse.values():
            layer.sparse = False
    elif config.noises_training and config.setting == "centralized":
        raise InputError(
            f"{type(model).__name__}: the layer `{min(sparse)}` has sparse gradients, and DP-SGD "
            "noises every weight. Use Adam in place of SparseAdam."
        )
