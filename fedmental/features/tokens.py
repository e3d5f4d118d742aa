"""Tokenise users' histories for an encoder, in chunks that fit its window."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from fedmental.config.settings import FeatureSettings
from fedmental.data.corpus import User
from fedmental.errors import InputError
from lightning_modules.pretrained import PretrainedError, load_pretrained

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TokenChunks:
    """Each user's history as chunks of token ids."""

    encoder: str
    chunks: list[list[torch.Tensor]]
    pad_id: int

    @property
    def model_arguments(self) -> dict[str, Any]:
        """The arguments that a model needs to read these inputs."""
        return {"encoder": self.encoder}

    def __len__(self) -> int:
        return len(self.chunks)

    def take(self, users: Sequence[int]) -> dict[str, torch.Tensor]:
        """Return padded ids and an attention mask, each of shape (users, chunks, tokens)."""
        histories = [self.chunks[user] for user in users]
        width = max(len(chunk) for history in histories for chunk in history)
        input_ids = torch.full((len(users), max(map(len, histories)), width), self.pad_id)
        attention_mask = torch.zeros_like(input_ids)
        for row, history in enumerate(histories):
            for position, chunk in enumerate(history):
                input_ids[row, position, : len(chunk)] = chunk
                attention_mask[row, position, : len(chunk)] = 1
        return {"input_ids": input_ids, "attention_mask": attention_mask}


def tokenize(users: Sequence[User], settings: FeatureSettings) -> TokenChunks:
    """Join each user's posts and tokenise them, logging how many histories were cut short."""
    name = str(settings.encoder)
    tokenizer = load_tokenizer(name, settings.chunk_tokens)
    histories, cut = [], 0
    for user in users:
        chunks, is_cut = _chunks(tokenizer, "\n".join(user.posts), settings)
        cut += is_cut
        histories.append(chunks)
    if cut:
        log.info(
            "%d of %d histories were cut to %d x %d tokens; --features.max_chunks null keeps all.",
            *(cut, len(users), settings.max_chunks, settings.chunk_tokens),
        )
    return TokenChunks(name, histories, tokenizer.pad_token_id or 0)


def tokenize_posts(histories: Sequence[Sequence[str]], settings: FeatureSettings) -> TokenChunks:
    """Tokenise each post separately, so that no chunk spans two posts."""
    name = str(settings.encoder)
    tokenizer = load_tokenizer(name, settings.chunk_tokens)
    chunks = [
        [chunk for post in posts for chunk in _chunks(tokenizer, post, settings)[0]]
        for posts in histories
    ]
    return TokenChunks(name, chunks, tokenizer.pad_token_id or 0)


def _chunks(
    tokenizer: Any, text: str, settings: FeatureSettings
) -> tuple[list[torch.Tensor], bool]:
    """Return a text's chunks, up to `max_chunks`, and whether any more were cut off."""
    chunks = tokenizer(
        text, truncation=True, max_length=settings.chunk_tokens, return_overflowing_tokens=True
    )["input_ids"]
    kept = [torch.tensor(chunk, dtype=torch.int32) for chunk in chunks[: settings.max_chunks]]
    return kept, len(kept) < len(chunks)


def load_tokenizer(name: str, chunk_tokens: int) -> Any:
    """Load an encoder's tokenizer, and check that a chunk fits the encoder's window."""
    try:
        model_config = load_pretrained("AutoConfig", name)
        tokenizer = load_pretrained("AutoTokenizer", name)
    except PretrainedError as error:
        raise InputError(str(error)) from error
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        # Without its files, a tokenizer loads all the same and reads every word as unknown.
        raise InputError(f"{name}: the model has no tokenizer files. Save its tokenizer beside it.")
    window = min(
        tokenizer.model_max_length, getattr(model_config, "max_position_embeddings", chunk_tokens)
    )
    if chunk_tokens > window:
        raise InputError(
            f"{name}: reads at most {window} tokens at once. Lower --features.chunk_tokens, and "
            "raise --features.max_chunks to keep long histories."
        )
    return tokenizer
