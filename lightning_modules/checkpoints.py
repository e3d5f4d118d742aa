"""Load a LLaMA-family checkpoint, whole or only its token embedding."""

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
