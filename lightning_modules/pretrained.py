"""Load Hugging Face encoders, and pool a user's chunks into one vector."""

import inspect
import json
import os
from typing import Any

import torch

COMMITS_VARIABLE = "PRETRAINED_COMMITS"
"""An environment variable, whose JSON maps a Hub model's name to the commit to load."""
_CHUNKS_AT_ONCE = 8
_PLAIN_ATTENTION = ("bert", "roberta", "distilbert")  # Every token sees every other.


class PretrainedError(OSError):
    """A model could not be loaded. The message says what to do about it."""


def _commit(name: str) -> str:
    return str(json.loads(os.environ.get(COMMITS_VARIABLE, "{}")).get(name, "main"))


def pretrained_file(name: str, file: str, commit: str | None = None) -> str | None:
    """Return the path of one of a model's files, or None if it cannot be had."""
    from transformers.utils import cached_file

    try:
        return cached_file(name, file, revision=commit or _commit(name))
    except (OSError, ValueError):
        return None


def load_pretrained(auto_class: str, name: str, **options: Any) -> Any:
    """`transformers.<auto_class>.from_pretrained`, with errors that a user can act on."""
    import transformers  # Slow, and the linear model has no use for it.

    try:
        return getattr(transformers, auto_class).from_pretrained(
            name, trust_remote_code=False, **{"revision": _commit(name)} | options
        )
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split()[:30])
        raise PretrainedError(
            f"{name}: cannot load this model ({cause} ...). Check the name or folder. If the model "
            f"is gated, ask for access at https://huggingface.co/{name}, then run `hf auth login` "
            "or set HF_TOKEN."
        ) from error


def check_not_quantised(name: str, config: Any) -> None:
    """Raise PretrainedError for a 4-bit or 8-bit checkpoint, which cannot be trained here."""
    if getattr(config, "quantization_config", None):
        raise PretrainedError(
            f"{name}: is a quantised checkpoint. Name the model that it was made from. For a "
            "language model, --model.weights bfloat16 halves the memory."
        )


def load_encoder(name: str) -> Any:
    """Load the encoder alone, in float32, without its pretrained head or its pooler."""
    from transformers import logging

    check_not_quantised(name, load_pretrained("AutoConfig", name))
    # Its report lists the pretrained head as unexpected, though dropping that is the point.
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        encoder, loaded = load_pretrained(
            "AutoModel", name, dtype=torch.float32, output_loading_info=True
        )
    finally:
        logging.set_verbosity(verbosity)
    if missing := sorted(key for key in loaded["missing_keys"] if "pooler" not in key):
        raise PretrainedError(
            f"{name}: the checkpoint lacks {len(missing)} of the encoder's weights, such as "
            f"{missing[0]}. Save the whole model, or name another."
        )
    if "add_pooling_layer" in inspect.signature(type(encoder)).parameters:
        encoder.pooler = None
    return encoder


def encode(
    encoder: Any,
    input_ids: torch.Tensor | None,
    attention_mask: torch.Tensor | None = None,
    **more: Any,
) -> Any:
    """Run an encoder. A Longformer gets global attention on its first token, as it was made to."""
    is_wanted = getattr(encoder, "uses_global_attention", True)
    if is_wanted and "global_attention_mask" in inspect.signature(encoder.forward).parameters:
        tokens = more["inputs_embeds"][..., 0] if input_ids is None else input_ids
        more["global_attention_mask"] = torch.zeros_like(tokens, dtype=torch.int64)
        more["global_attention_mask"][:, 0] = 1
    return encoder(input_ids=input_ids, attention_mask=attention_mask, **more)


def pooled_states(
    encoder: torch.nn.Module, input_ids: torch.Tensor, attention_mask: torch.Tensor
) -> torch.Tensor:
    """(users, chunks, tokens) -> (users, hidden): the mean state over all of a user's tokens."""
    # Finding the padding would make a step wait for the GPU. Here, no chunk is all padding.
    if not input_ids.is_cpu and 1 in input_ids.shape[:2] and torch.is_grad_enabled():
        mask = attention_mask.flatten(0, 1)
        # transformers would wait too, to see whether a mask of two dimensions is all ones.
        config: Any = encoder.config
        is_plain = config.model_type in _PLAIN_ATTENTION and config._attn_implementation == "sdpa"
        sees = mask[:, None, None].bool() if is_plain else mask
        states = encode(encoder, input_ids.flatten(0, 1), sees)[0].float() * mask[..., None]
        by_user = states.unflatten(0, input_ids.shape[:2]).sum(dim=(1, 2))
        return by_user / attention_mask.sum(dim=(1, 2))[:, None]
    owners, chunks = attention_mask.any(dim=-1).nonzero(as_tuple=True)
    sums = []
    # A few at a time and cut to length: padding costs as much as text, and attention more.
    for ids, mask in zip(
        input_ids[owners, chunks].split(_CHUNKS_AT_ONCE),
        attention_mask[owners, chunks].split(_CHUNKS_AT_ONCE),
        strict=True,
    ):
        length = int(mask.sum(dim=-1).max())
        states = encode(encoder, ids[:, :length], mask[:, :length])[0]
        sums.append((states.float() * mask[:, :length, None]).sum(dim=1))
    by_chunk = torch.cat(sums)
    # Not by `index_add`, whose order of addition varies on a GPU.
    placed = by_chunk.new_zeros(*input_ids.shape[:2], by_chunk.shape[1])
    return (
        placed.index_put((owners, chunks), by_chunk).sum(dim=1)
        / attention_mask.sum(dim=(1, 2))[:, None]
    )
