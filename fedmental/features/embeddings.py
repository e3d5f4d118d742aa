"""Embed users' posts with a frozen encoder, cached by the encoder's identity and the tokens."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning.fabric.utilities import move_data_to_device
from torch.nn import functional
from tqdm import tqdm

from fedmental.config.settings import TrainerSettings
from fedmental.features.featurisers import Vectors
from fedmental.features.pretrained import identity_of
from fedmental.features.tokens import TokenChunks, loading_pretrained
from fedmental.system.cache import cached
from fedmental.system.hardware import autocast
from lightning_modules.pretrained import load_encoder, load_pretrained, pooled_states


def embed(tokens: TokenChunks, hardware: TrainerSettings) -> Vectors:
    """Return one unit-length embedding for each user's whole history."""
    return Vectors(torch.cat(list(unit_vectors(tokens, hardware, by_chunk=False))))


def embedding_width(encoder: str) -> int:
    """Return the encoder's hidden size, without loading its weights."""
    with loading_pretrained():
        return load_pretrained("AutoConfig", encoder).hidden_size


def unit_vectors(
    tokens: TokenChunks, hardware: TrainerSettings, by_chunk: bool
) -> Iterator[torch.Tensor]:
    """Yield each user's unit-length embeddings: a row a chunk if `by_chunk`, or else one row."""
    with loading_pretrained():
        encoder = load_encoder(tokens.encoder).eval()
    fingerprint = hashlib.sha256(
        f"{identity_of(tokens.encoder).key} {hardware.precision} {by_chunk}".encode()
    )
    encoder.to(hardware.device)
    encoder.uses_global_attention = False  # Stored models of chunks were fitted without it.

    def vectors_of(chunks: Any) -> Any:
        rows = [[chunk] for chunk in sorted(chunks, key=len)] if by_chunk else [chunks]
        inputs = replace(tokens, chunks=rows).take(range(len(rows)))
        with torch.no_grad(), autocast(hardware):
            inputs = move_data_to_device(inputs, torch.device(hardware.device))
            return functional.normalize(pooled_states(encoder, **inputs)).cpu().numpy()

    for chunks in tqdm(tokens.chunks, "Embedding", unit="user", delay=2):
        key = fingerprint.copy()
        key.update(repr([chunk.tolist() for chunk in chunks]).encode())
        entry = f"embeddings-2/{key.hexdigest()}"
        yield torch.from_numpy(cached(entry, partial(vectors_of, chunks), np.save, np.load))
