"""Load a LLaMA-family checkpoint: whole, or only its token embedding or its first layers."""

import json
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors import safe_open

from lightning_modules.pretrained import (
    PretrainedError,
    check_not_quantised,
    load_pretrained,
    pretrained_file,
)

WeightType = Literal["float32", "bfloat16"]

# A plain embedding table below, seven projections a layer, and a plain linear head above.
_FAMILY = ("llama", "mistral", "qwen2", "qwen3")
_EMBEDDING = "model.embed_tokens.weight"
_WEIGHT_FILES = (
    "model.safetensors.index.json",
    "model.safetensors",
    "pytorch_model.bin.index.json",
    "pytorch_model.bin",
)


def _check_family(name: str) -> None:
    config = load_pretrained("AutoConfig", name)
    check_not_quantised(name, config)
    if (kind := config.model_type) not in _FAMILY:
        raise PretrainedError(
            f"{name}: is a {kind} model. Name one of these kinds: {', '.join(_FAMILY)}."
        )


def load_language_model(name: str, weights: WeightType) -> Any:
    """Load a whole LLaMA-family model, frozen. Raises PretrainedError if it cannot."""
    _check_family(name)
    model, loaded = load_pretrained(
        "AutoModelForCausalLM", name, dtype=getattr(torch, weights), output_loading_info=True
    )
    if missing := sorted(loaded["missing_keys"]):
        raise PretrainedError(
            f"{name}: the checkpoint lacks {len(missing)} weights, such as {missing[0]}. "
            "Save the whole model, or name another."
        )
    return model.requires_grad_(False)


def load_first_layers(name: str, count: int, weights: WeightType) -> Any:
    """Load a body of only the first `count` layers, frozen, with no final norm."""
    from transformers import logging

    config = load_pretrained("AutoConfig", name)
    _keep_layers(config, slice(count))
    # Its report lists the later layers as unexpected, though leaving them is the point.
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        body = load_pretrained("AutoModel", name, config=config, dtype=getattr(torch, weights))
    finally:
        logging.set_verbosity(verbosity)
    body.norm = torch.nn.Identity()
    return body.requires_grad_(False)


def drop_first_layers(body: Any, count: int) -> None:
    """Leave a loaded body with the layers after its first `count`."""
    if not 0 <= count < len(body.layers):
        raise ValueError(f"client_layers must be 0 to {len(body.layers) - 1}, for this model")
    _keep_layers(body.config, slice(count, None))
    body.layers = body.layers[count:]
    for number, layer in enumerate(body.layers):
        layer.self_attn.layer_idx = number  # Its place in the cache.


def _keep_layers(config: Any, kept: slice) -> None:
    config.num_hidden_layers = len(range(config.num_hidden_layers)[kept])
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[kept]


def load_embedding(name: str, weights: WeightType) -> torch.nn.Embedding:
    """Load only the token embedding. Of a sharded checkpoint, one shard is downloaded."""
    _check_family(name)
    found = (pretrained_file(name, file) for file in _WEIGHT_FILES)
    if not (path := next(filter(None, found), None)):
        raise PretrainedError(f"{name}: has no weights file. Save the whole model.")
    if path.endswith(".json"):
        shard = json.loads(Path(path).read_bytes())["weight_map"][_EMBEDDING]
        if not (path := pretrained_file(name, shard)):
            raise PretrainedError(f"{name}: lacks {shard}. Save the whole model.")
    if path.endswith(".safetensors"):
        with safe_open(path, "pt") as file:
            table = file.get_tensor(_EMBEDDING)
    else:
        table = torch.load(path, "cpu", weights_only=True, mmap=True)[_EMBEDDING]
    return torch.nn.Embedding.from_pretrained(table.to(getattr(torch, weights), copy=True))
