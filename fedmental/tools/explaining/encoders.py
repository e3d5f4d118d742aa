"""Integrated gradients through an encoder, from padding in place of every word piece.

The head is linear in the mean of all tokens' states, so each chunk of a long history adds its own
part, and is explained alone.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from captum.attr import IntegratedGradients

from fedmental.config.settings import Config
from fedmental.data.corpus import User
from fedmental.errors import InputError
from fedmental.features.ngrams import WORD
from fedmental.features.tokens import Tokenizer
from fedmental.tools.explaining.vectors import Attribution
from lightning_modules import EncoderClassifier, LinearClassifier
from lightning_modules.pretrained import encode, load_encoder

_STEPS = 24


def encoder_attributions(
    model: Any, users: Sequence[User], config: Config
) -> Iterator[Attribution]:
    """Attribute each user's logits to their words (Sundararajan et al. 2017, section 3)."""
    features, frozen = config.features, config.features.kind == "embeddings"
    if not isinstance(model, LinearClassifier if frozen else EncoderClassifier):
        raise InputError(
            f"{config.model.class_path}: only a linear head on an encoder is explained."
        )
    parts: Any = model
    encoder = load_encoder(str(features.encoder)).eval() if frozen else parts.encoder
    if frozen:
        encoder.uses_global_attention = False
    weight = (parts.linear.weight if frozen else parts.head.weight * parts.head_scale).detach()
    tokenizer = Tokenizer(str(features.encoder), features.chunk_tokens).pretrained
    if not tokenizer.is_fast:
        raise InputError(
            f"{features.encoder}: its tokenizer does not say which word each token came from, so "
            "its words cannot be explained. Use an encoder that has a tokenizer.json."
        )
    for user in users:
        text = "\n".join(user.posts)
        encoded = tokenizer(
            text,
            truncation=True,
            max_length=features.chunk_tokens,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
        )
        chunks = [torch.tensor([ids]) for ids in encoded["input_ids"][: features.max_chunks]]
        divisor = float(sum(chunk.shape[1] for chunk in chunks))
        if frozen:  # Its embedding is scaled to unit length, by a factor that is taken as given.
            with torch.no_grad():
                divisor = float(
                    torch.cat([encode(encoder, ids)[0][0] for ids in chunks]).sum(dim=0).norm()
                )
        head, spans = (weight - weight.mean(dim=0)) / divisor, list(WORD.finditer(text))
        starts, error = [span.start() for span in spans], torch.zeros(len(head))
        words: dict[str, Any] = {}
        for ids, offsets in zip(chunks, encoded["offset_mapping"], strict=False):
            special = torch.tensor([[start == end for start, end in offsets]])
            padded = torch.where(special, ids, tokenizer.pad_token_id or 0)
            pushes, missed = token_attributions(encoder, head, ids, padded)
            error += missed
            for push, (start, end) in zip(pushes, offsets, strict=True):
                at = bisect_right(starts, end - 1) - 1
                if start < end and at >= 0 and start < spans[at].end():
                    word = spans[at][0].lower()
                    words[word] = words.get(word, 0) + push
        yield Attribution(words, float(error.abs().max()))


def token_attributions(
    encoder: Any, head: torch.Tensor, ids: torch.Tensor, baseline: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Run integrated gradients on one chunk of tokens.

    Returns the attributions, with a row a token and a column a class, and how much of each class's
    change they miss.
    """

    def margins(embedded: torch.Tensor) -> torch.Tensor:
        return encode(encoder, None, inputs_embeds=embedded)[0].sum(dim=1) @ head.T

    inputs, start = (encoder.get_input_embeddings()(one).detach() for one in (ids, baseline))
    options: Any = {"n_steps": _STEPS, "internal_batch_size": 8, "return_convergence_delta": True}
    method = IntegratedGradients(margins)
    found = [method.attribute(inputs, start, target, **options) for target in range(len(head) - 1)]
    pushes = torch.stack([push[0].sum(dim=1) for push, _ in found], dim=1).detach().float()
    missed = torch.cat([delta for _, delta in found]).float()
    # Margins add up to zero, so the last class's follow from the others'.
    return torch.cat([pushes, -pushes.sum(1, True)], 1), torch.cat([missed, -missed.sum(0, True)])
