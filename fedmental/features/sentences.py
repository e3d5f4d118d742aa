"""Embed every sentence of users' histories with a frozen encoder, once.

Each sentence gets two unit vectors: the token mean of the middle layers, and the last layer as the
encoder pools it. The middle layers keep more of how something is said, and the last more of what it
is about.

A batch holds sentences of one length, so there is no padding, and no sentence affects another.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional
from tqdm import tqdm

from fedmental.config.settings import FeatureSettings, TrainerSettings
from fedmental.errors import InputError
from fedmental.features.pretrained import identity_of, is_older, prefix_of, runs_in_int8
from fedmental.features.tokens import Tokenizer, loading_pretrained
from fedmental.system.cache import read_cached, write_cached
from fedmental.system.hardware import autocast
from lightning_modules.int8 import quantise_linear_layers
from lightning_modules.pooling import Pooling
from lightning_modules.pretrained import encode, load_encoder, load_pretrained

Embedded = NDArray[np.float16]
"""A history's vectors, of shape (sentences, 2, width): the middle layers', then the last's."""

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n")
_MOST_WORDS = 60
_TOKENS_A_BATCH = {"cpu": 768, "cuda": 16384}  # On a CPU, a batch should fit in the cache.
_SENTENCES_AT_ONCE = 12_000


def sentences_of(posts: Sequence[str]) -> list[str]:
    """Split posts into sentences of at most 60 words. A history with no text has one empty one."""
    found: list[str] = []
    for sentence in chain.from_iterable(map(_SENTENCE_END.split, posts)):
        words = sentence.split()
        found += (
            " ".join(words[at : at + _MOST_WORDS]) for at in range(0, len(words), _MOST_WORDS)
        )
    return found or [""]


class SentenceEncoder:
    """A frozen Hugging Face encoder, whose vectors are cached on disk for each history.

    `key` changes with the encoder, and with how it is run.
    """

    def __init__(self, settings: FeatureSettings, hardware: TrainerSettings) -> None:
        self._name, self._settings, self._hardware = str(settings.encoder), settings, hardware
        identity = identity_of(self._name)
        with loading_pretrained():
            self._config = load_pretrained("AutoConfig", self._name)
            self._pooling = Pooling(None if is_older() else self._name)
        self._layers = _middle_layers(self._config.num_hidden_layers, settings)
        self._is_int8, self._prefix = runs_in_int8(settings, hardware), prefix_of(self._name)
        how = self._layers, self._is_int8, hardware.precision, settings.chunk_tokens
        self.key = repr(
            (identity.key, *how, self._prefix, self._pooling.mode, len(self._pooling.dense))
        )

    def embed(self, histories: Sequence[Sequence[str]]) -> Iterator[Embedded]:
        """Yield the vectors of each history, which is a list of sentences."""
        total = sum(map(len, histories))
        with tqdm(desc="Embedding", total=total, unit="sentence", delay=2, smoothing=0) as bar:
            for group in _groups(histories):
                entries = list(map(self._entry, group))
                found: list[Any] = [read_cached(entry, np.load) for entry in entries]
                missing = [at for at, own in enumerate(found) if own is None]
                bar.update(sum(len(own) for own in found if own is not None))
                new = iter(self._vectors([one for at in missing for one in group[at]], bar))
                for at in missing:
                    found[at] = np.stack(list(islice(new, len(group[at]))))
                    write_cached(entries[at], found[at], np.save)
                yield from found

    def _entry(self, sentences: Sequence[str]) -> str:
        key = hashlib.sha256(json.dumps([self.key, *sentences]).encode())
        return f"sentences/{key.hexdigest()}"

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self._name, self._settings.chunk_tokens, True, self._prefix)

    @cached_property
    def _ready_model(self) -> Any:
        with loading_pretrained():
            model = load_encoder(self._name).eval()
        if self._is_int8:
            quantise_linear_layers(model)
        self._pooling.to(self._hardware.device)
        return model.to(self._hardware.device)

    def _vectors(self, sentences: list[str], bar: tqdm) -> list[Embedded]:
        """Embed each distinct sentence. One that is longer than a chunk is its chunks' mean."""
        if not sentences:
            return []
        distinct = {text: at for at, text in enumerate(dict.fromkeys(sentences))}
        chunked = self._tokenizer.chunks(list(distinct))
        by_length = defaultdict(list)
        for at, chunks in enumerate(chunked):
            for chunk in chunks:
                by_length[len(chunk)].append((at, chunk))
        batches: list[list[tuple[int, list[int]]]] = []
        for length, same in sorted(by_length.items(), reverse=True):
            size = max(_TOKENS_A_BATCH[self._hardware.device_type] // length, 1)
            batches += (same[first : first + size] for first in range(0, len(same), size))

        sums = np.zeros((len(distinct), 2, self._config.hidden_size), dtype=np.float32)
        for batch, states in zip(batches, self._each_batch(batches), strict=True):
            np.add.at(sums, [at for at, _ in batch], states)
            bar.update(min(len(batch), bar.total - bar.n))
        vectors = functional.normalize(torch.from_numpy(sums), dim=-1).half().numpy()
        return [vectors[distinct[text]] for text in sentences]

    def _each_batch(self, batches: list[list[tuple[int, list[int]]]]) -> Iterator[NDArray[Any]]:
        """Yield each batch's summed states. On a CPU, each core takes whole batches."""
        model, threads = self._ready_model, torch.get_num_threads()

        def summed_states(batch: list[tuple[int, list[int]]]) -> NDArray[Any]:
            ids = torch.tensor([chunk for _, chunk in batch], device=self._hardware.device)
            with torch.no_grad(), autocast(self._hardware):
                states = encode(model, ids, output_hidden_states=True).hidden_states
            with torch.no_grad():
                last = self._pooling(states[-1].float())
            middle = sum((states[at].float().sum(dim=1) for at in self._layers), last * 0)
            return torch.stack([middle, last], dim=1).cpu().numpy()

        if self._hardware.device != "cpu" or threads == 1:
            yield from map(summed_states, batches)
            return
        pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
        try:
            yield from pool.map(summed_states, batches)
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads)


def _middle_layers(depth: int, settings: FeatureSettings) -> list[int]:
    """Return the hidden states to sum, where 0 is the embedding and `depth` the last layer."""
    if not settings.layers:  # An empty list shares the cache of the default.
        middle = round(0.58 * depth)
        return sorted({min(middle, depth - 1), min(middle + 1, depth - 1)})
    if not all(0 <= layer <= depth for layer in settings.layers):
        raise InputError(
            f"--features.layers is {settings.layers}, and {settings.encoder} has {depth} layers. "
            f"Give numbers from 0 to {depth}."
        )
    return settings.layers


def _groups(histories: Sequence[Sequence[str]]) -> Iterator[list[Sequence[str]]]:
    """Group histories so that batches are full, and memory stays bounded."""
    group, held = [], 0
    for history in histories:
        group.append(history)
        held += len(history)
        if held >= _SENTENCES_AT_ONCE:
            yield group
            group, held = [], 0
    if group:
        yield group
