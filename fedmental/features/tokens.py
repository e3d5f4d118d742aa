"""Tokenise users' histories for an encoder, in chunks that fit its window."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch

from fedmental.config.settings import FeatureSettings
from fedmental.data.corpus import User
from fedmental.errors import InputError
from lightning_modules.pretrained import PretrainedError, load_pretrained

log = logging.getLogger(__name__)


@contextmanager
def loading_pretrained() -> Iterator[None]:
    """Turn a model that cannot be loaded into an InputError."""
    try:
        yield
    except PretrainedError as error:
        raise InputError(str(error)) from error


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


class Tokenizer:
    """An encoder's tokenizer, which cuts text into chunks that fit the encoder's window.

    With `may_shorten`, a window below `chunk_tokens` makes the chunks shorter, and is no error.
    Each chunk opens with the `prefix`.
    """

    def __init__(
        self, name: str, chunk_tokens: int, may_shorten: bool = False, prefix: str = ""
    ) -> None:
        with loading_pretrained():
            self._config = load_pretrained("AutoConfig", name)
            self.pretrained = tokenizer = load_pretrained("AutoTokenizer", name)
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            # Without its files, a tokenizer loads all the same and reads every word as unknown.
            raise InputError(
                f"{name}: the model has no tokenizer files. Save its tokenizer beside it."
            )
        window = min(tokenizer.model_max_length, _positions(self._config) or chunk_tokens)
        if chunk_tokens > window and not may_shorten:
            raise InputError(
                f"{name}: reads at most {window} tokens at once. Give --features.chunk_tokens "
                f"{window}, and raise --features.max_chunks to keep long histories."
            )
        self.name, self.pad_id = name, tokenizer.pad_token_id or 0
        # Python tokenizers cannot return a text's overflow, so the special tokens are added here.
        plain = tokenizer("a", add_special_tokens=False)["input_ids"]
        marked = tokenizer("a")["input_ids"]
        start = marked.index(plain[0])
        self.before, self.after = marked[:start], marked[start + len(plain) :]
        self.before += tokenizer(prefix.rstrip(), add_special_tokens=False)["input_ids"]
        self.room = max(min(chunk_tokens, window) - len(self.before) - len(self.after), 1)

    def chunks(self, texts: list[str]) -> list[list[list[int]]]:
        """Return each text's token ids in chunks. An empty text has one chunk."""
        tokens = self.pretrained(texts, add_special_tokens=False, verbose=False)["input_ids"]
        check_vocabulary(self.name, self._config, chain(self.before, self.after, *tokens))
        return [
            [
                [*self.before, *ids[at : at + self.room], *self.after] or [self.pad_id]
                for at in range(0, max(len(ids), 1), self.room)
            ]
            for ids in tokens
        ]


def check_vocabulary(name: str, config: Any, tokens: Iterable[int]) -> None:
    """Raise InputError if a token has no row in the model's embedding."""
    rows = config.get_text_config().vocab_size
    if max(tokens, default=0) >= rows:
        raise InputError(
            f"{name}: the tokenizer has more tokens than the model's {rows:,}. Use the tokenizer "
            "that the model was trained with."
        )


def _positions(config: Any) -> int | None:
    """Return how many tokens an encoder has positions for. RoBERTa's kin keep two back."""
    positions = getattr(config, "max_position_embeddings", None)
    keeps_two = any(kin in config.model_type for kin in ("roberta", "longformer", "mpnet", "camem"))
    return positions and positions - 2 * keeps_two


def tokenize(users: Sequence[User], settings: FeatureSettings) -> TokenChunks:
    """Join each user's posts and tokenise them, logging how many histories were cut short."""
    tokenizer = Tokenizer(str(settings.encoder), settings.chunk_tokens)
    histories, cut = [], 0
    for user in users:
        (chunks,) = tokenizer.chunks(["\n".join(user.posts)])
        histories.append(_kept(chunks, settings))
        cut += len(histories[-1]) < len(chunks)
    if cut:
        log.info(
            "%d of %d histories were cut to %d x %d tokens; --features.max_chunks null keeps all.",
            *(cut, len(users), settings.max_chunks, settings.chunk_tokens),
        )
    return TokenChunks(tokenizer.name, histories, tokenizer.pad_id)


def tokenize_posts(histories: Sequence[Sequence[str]], settings: FeatureSettings) -> TokenChunks:
    """Tokenise each post separately, so that no chunk spans two posts."""
    tokenizer = Tokenizer(str(settings.encoder), settings.chunk_tokens)
    chunks = [
        [chunk for post in tokenizer.chunks(list(posts)) for chunk in _kept(post, settings)]
        for posts in histories
    ]
    return TokenChunks(tokenizer.name, chunks, tokenizer.pad_id)


def _kept(chunks: list[list[int]], settings: FeatureSettings) -> list[torch.Tensor]:
    return [torch.tensor(chunk, dtype=torch.int32) for chunk in chunks[: settings.max_chunks]]
