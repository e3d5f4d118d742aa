"""One unit vector a user from a frozen encoder, cached by the encoder's weights and the tokens."""

import hashlib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.fabric.utilities import move_data_to_device
from torch.nn import functional
from tqdm import tqdm

from fedmental.cache import private_cache
from fedmental.config.settings import TrainerSettings
from fedmental.errors import InputError
from fedmental.features.tokens import TokenChunks
from fedmental.hardware import autocast
from lightning_modules.pretrained import PretrainedError, load_encoder, pooled_states


@dataclass(frozen=True)
class Embeddings:
    vectors: torch.Tensor

    @property
    def model_arguments(self) -> dict[str, Any]:
        return {"num_features": self.vectors.shape[1]}

    def __len__(self) -> int:
        return len(self.vectors)

    def take(self, users: Sequence[int]) -> torch.Tensor:
        return self.vectors[list(users)]


def embed(tokens: TokenChunks, hardware: TrainerSettings) -> Embeddings:
    try:
        encoder = load_encoder(tokens.encoder).eval()
    except PretrainedError as error:
        raise InputError(str(error)) from error
    fingerprint = hashlib.sha256(hardware.precision.encode())
    for weight in encoder.parameters():
        fingerprint.update(weight.detach().contiguous().numpy().data)
    encoder.to(hardware.device)

    folder, vectors = private_cache("embeddings-1"), []
    for user, chunks in enumerate(tqdm(tokens.chunks, "Embedding", unit="user", delay=2)):
        key = fingerprint.copy()
        key.update(repr([chunk.tolist() for chunk in chunks]).encode())
        path = folder / f"{key.hexdigest()}.npy"
        if not path.exists():
            with torch.no_grad(), autocast(hardware):
                inputs = move_data_to_device(tokens.take([user]), torch.device(hardware.device))
                _store(functional.normalize(pooled_states(encoder, **inputs))[0], path)
        vectors.append(torch.from_numpy(np.load(path)))
    return Embeddings(torch.stack(vectors))


def _store(vector: torch.Tensor, path: Path) -> None:
    # Renamed into place, so that a worker beside this one never reads half a file.
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        np.save(file, vector.cpu().numpy())
    Path(file.name).replace(path)
