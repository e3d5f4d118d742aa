"""Hashed word n-grams. Hashing needs no vocabulary, and there is no IDF, so nothing is fitted."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_matrix
from sklearn.feature_extraction import FeatureHasher
from sklearn.preprocessing import normalize

from fedmental.config.settings import FeatureSettings
from fedmental.records.corpus import User

WORD = re.compile(r"\w+")  # One letter is enough: "I" is among the best-known markers.


@dataclass(frozen=True)
class NgramRows:
    matrix: csr_matrix

    @property
    def model_arguments(self) -> dict[str, Any]:
        return {"num_features": self.matrix.shape[1]}

    def __len__(self) -> int:
        return self.matrix.shape[0]

    def take(self, users: Sequence[int]) -> torch.Tensor:
        # SciPy's own row indexing costs more than a training step on one user.
        rows = np.zeros((len(users), self.matrix.shape[1]), dtype=np.float32)
        for row, user in zip(rows, users, strict=True):
            stored = slice(self.matrix.indptr[user], self.matrix.indptr[user + 1])
            row[self.matrix.indices[stored]] = self.matrix.data[stored]
        return torch.from_numpy(rows)


def hash_ngrams(users: Sequence[User], settings: FeatureSettings) -> NgramRows:
    """Damped counts, scaled to unit length so that long histories weigh no more."""
    hasher = FeatureHasher(settings.buckets, input_type="string", alternate_sign=False)
    counts = hasher.transform(_ngrams(user, settings.longest_ngram) for user in users)
    counts.data **= settings.count_power
    return NgramRows(normalize(counts).astype(np.float32))


def _ngrams(user: User, longest: int) -> Iterator[str]:
    for post in user.posts:
        words = WORD.findall(post.lower())
        for length in range(1, min(longest, len(words)) + 1):
            yield from map(" ".join, zip(*(words[skip:] for skip in range(length)), strict=False))
