"""Estimate each `paper/` config's peak GPU memory, with no GPU and no download.

python -m benchmarks.gpu_memory

It measures what one layer of the real shape keeps for backward, on a row of the greatest length.
docs/how-to/gpu.md has the sum. It exits with 1 if a config needs more than 80 GB.
"""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks.shapes import shape_of
from fedmental.config.parsing import load_config
from fedmental.config.settings import Config
from lightning_modules import TabularClassifier
from lightning_modules.pretrained import _CHUNKS_AT_ONCE, pooled_states
from lightning_modules.split_client import SplitClient
from lightning_modules.trunk import Trunk

LIMIT = 80e9
_CUDA_CONTEXT = 2e9
_FRAGMENTATION = 1.1
_ANSWER_TOKENS = 32
_COLUMNS = 200


@dataclass(frozen=True)
class Estimate:
    """The GPU memory that training takes, in bytes."""

    frozen: int
    trainable: int
    activations: float
    models: int = 1

    @property
    def weights(self) -> int:
        """The bytes of the weights, in every copy of the model."""
        return self.models * (self.frozen + self.trainable)

    @property
    def training_state(self) -> int:
        """Gradients, Adam's two moments, its workspace, and a round's buffers.

        Those are its starting weights, an update, and a sum in float64.
        """
        return (8 if self.models > 1 else 5) * self.trainable

    @property
    def total(self) -> float:
        """The bytes in all, with fragmentation and the CUDA context."""
        tensors = self.weights + self.training_state + self.activations
        return _FRAGMENTATION * tensors + _CUDA_CONTEXT


def kept_for_backward(model: torch.nn.Module, forward: Callable[[], Any]) -> int:
    """Bytes, with each storage counted once and the weights left out."""
    weights = {weight.untyped_storage()._cdata for weight in model.parameters()}
    kept = {}

    def note(tensor: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        if storage._cdata not in weights:
            kept[storage._cdata] = storage

    with torch.autograd.graph.saved_tensors_hooks(note, lambda _: torch.empty(0)):
        forward()
    return sum(storage.nbytes() for storage in kept.values())


def _bytes(model: torch.nn.Module, trainable: bool) -> int:
    return sum(w.nbytes for w in model.parameters() if w.requires_grad == trainable)


def _option(config: Config, name: str) -> Any:
    default = inspect.signature(config.model.resolve()).parameters[name].default
    return config.model.init_args.get(name, default)


@cache
def _encoder_layer(name: str, tokens: int) -> int:
    """On the CPU, because a Longformer looks at its mask's values."""
    shape = shape_of(name, vocab_size=8)
    shape.num_hidden_layers = 1
    layer = transformers.AutoModel.from_config(shape).train()
    ids = torch.full((1, 1, tokens), 5)
    return kept_for_backward(layer, lambda: pooled_states(layer, ids, torch.ones_like(ids)))


def _encoder(config: Config) -> Estimate:
    name = str(config.features.encoder)
    shape = shape_of(name)
    with torch.device("meta"):
        whole = transformers.AutoModel.from_config(shape)
    tokens = config.features.chunk_tokens
    users = 1 if config.setting == "federated" else config.trainer.batch_size
    rows = users * (config.features.max_chunks or 1)
    layer = _encoder_layer(name, tokens)
    at_once = min(rows, _CHUNKS_AT_ONCE)
    if _option(config, "gradient_checkpointing"):
        inputs = (shape.num_hidden_layers + 4) * tokens * shape.hidden_size * 4  # 4 to embed, pool.
        activations = rows * inputs + 2 * at_once * layer
    else:
        activations = (shape.num_hidden_layers * rows + at_once) * layer
    return Estimate(0, _bytes(whole, True), activations)


def _llama(config: Config) -> Estimate:
    shape = shape_of(str(config.prompts.model))
    dtype = getattr(torch, _option(config, "weights"))
    rank = _option(config, "lora_rank")
    tokens = config.prompts.max_tokens
    with torch.device("meta"):
        whole: Any = transformers.AutoModelForCausalLM.from_config(shape, dtype=dtype)
        embedding = whole.get_input_embeddings()
        trunk = Trunk(whole, rank)
        frozen = _bytes(trunk, False) + embedding.weight.nbytes
        trainable = _bytes(trunk, True)
        if config.setting == "split":
            client = SplitClient(embedding, rank, head_width=_option(config, "head_width"))
            trainable += (config.shards.clients + 1) * _bytes(client, True)
        states = torch.empty(1, tokens, shape.hidden_size, dtype=dtype, requires_grad=True)
        angles = trunk.body.rotary_emb(states, torch.arange(tokens)[None])
        mask = torch.zeros(1, 1, tokens, tokens, dtype=dtype)
        first = trunk.body.layers[0]
        layer = kept_for_backward(
            trunk, lambda: first(states, attention_mask=mask, position_embeddings=angles)
        )
    layers = shape.num_hidden_layers
    cached = 2 * layers * tokens * shape.num_key_value_heads * shape.head_dim * dtype.itemsize
    answering = config.prompts.answer_batch_size * (cached + layer)
    if config.setting == "prompted":
        return Estimate(frozen, 0, answering)
    logits = 4 * _ANSWER_TOKENS * shape.vocab_size * 4  # With their softmax, and both gradients.
    if _option(config, "gradient_checkpointing"):
        row = layers * states.nbytes + 2 * layer + logits
    else:
        row = (layers + 1) * layer + logits
    return Estimate(frozen, trainable, max(answering, config.trainer.batch_size * row))


def _tabular(config: Config) -> Estimate:
    model = TabularClassifier([8] * _COLUMNS, 0, 16, _option(config, "layers"))
    inputs = {
        "categories": torch.zeros(1, _COLUMNS, dtype=torch.long),
        "numbers": torch.zeros(1, 0),
        "allowed": torch.ones(1, 16, dtype=torch.bool),
    }
    row = kept_for_backward(model, lambda: model(inputs))
    return Estimate(0, _bytes(model, True), 2 * config.trainer.batch_size * row)


def _linear(config: Config) -> Estimate:
    row = 4 * config.features.buckets
    return Estimate(0, 2 * row, config.trainer.batch_size * row)


def estimate(config: Config) -> Estimate:
    """Estimate the GPU memory that a config needs."""
    by_kind = {"tokens": _encoder, "prompts": _llama, "columns": _tabular, "ngrams": _linear}
    found = by_kind[config.features.kind](config)
    # The server scores one copy while a client trains another.
    return replace(found, models=2) if config.setting == "federated" else found


def main() -> int:
    """Print each paper config's estimate, and return 1 if any is over the limit."""
    print("| Config | Weights | Training state | Activations | Total, GB |\n|---|---|---|---|---|")
    totals = []
    for path in sorted((Path(__file__).parent.parent / "configs" / "paper").glob("*.yaml")):
        found = estimate(load_config(path))
        parts = found.weights, found.training_state, found.activations, found.total
        print(f"| `paper/{path.stem}` |", *(f"{part / 1e9:.1f} |" for part in parts))
        totals.append(found.total)
    unchecked = load_config("paper/mentallongformer", {"model.gradient_checkpointing": False})
    print(f"\nMentalLongformer with no checkpointing: {estimate(unchecked).total / 1e9:.0f} GB")
    return int(max(totals) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
