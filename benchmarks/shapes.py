"""The papers' models by their sizes, so that a benchmark can build them with random weights."""

from typing import Any

import transformers

# Published sizes, where they differ from the architecture's defaults.
_ROBERTA = {"vocab_size": 50265, "max_position_embeddings": 514}
_LONGFORMER = {"vocab_size": 50265, "max_position_embeddings": 4098, "attention_window": 512}
_ENCODERS: dict[str, tuple[str, dict[str, Any]]] = {
    "google-bert/bert-base-uncased": ("bert", {}),
    "mental/mental-bert-base-uncased": ("bert", {}),
    "distilbert/distilbert-base-uncased": ("distilbert", {}),
    "FacebookAI/roberta-base": ("roberta", _ROBERTA),
    "distilbert/distilroberta-base": ("roberta", _ROBERTA | {"num_hidden_layers": 6}),
    "AIMH/mental-longformer-base-4096": ("longformer", _LONGFORMER),
}
_LLAMA_3 = {"vocab_size": 128256, "num_key_value_heads": 8}
_LLAMAS: dict[str, dict[str, Any]] = {
    "meta-llama/Llama-3.2-3B-Instruct": {
        "hidden_size": 3072,
        "intermediate_size": 8192,
        "num_hidden_layers": 28,
        "num_attention_heads": 24,
        "tie_word_embeddings": True,
    },
    "aaditya/Llama3-OpenBioLLM-8B": {"intermediate_size": 14336},
}
_ENCODERS["tiny"] = (
    "bert",
    {
        "hidden_size": 128,
        "intermediate_size": 512,
        "num_attention_heads": 2,
        "num_hidden_layers": 2,
    },
)
_ENCODERS["small"] = (
    "bert",
    {
        "hidden_size": 320,
        "intermediate_size": 1280,
        "num_attention_heads": 5,
        "num_hidden_layers": 5,
    },
)
_LLAMAS["HuggingFaceTB/SmolLM2-135M-Instruct"] = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}


def shape_of(name: str, **changes: Any) -> Any:
    """Return a model's config, by its Hub name. `tiny` and `small` are BERTs of 4M and 16M."""
    kind, sizes = ("llama", _LLAMA_3 | _LLAMAS[name]) if name in _LLAMAS else _ENCODERS[name]
    return transformers.AutoConfig.for_model(kind, **sizes | changes)
