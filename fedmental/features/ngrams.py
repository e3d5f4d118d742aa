"""Count each user's word n-grams in hashed buckets.

Hashing needs no vocabulary, and there is no IDF, so nothing is fitted across users.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csr_matrix

from fedmental.config.settings import FeatureSettings
from fedmental.data.corpus import User
from fedmental.system.cache import cached

WORD = re.compile(r"\w+")  # One letter is enough: "I" is among the best-known markers.
# Thai, Lao, Myanmar, Khmer, kana and Han put no spaces between words.
_UNSPACED = (
    r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
    r"\U00020000-\U0002ffff"
)
_WORD_OR_CHARACTER = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")
_USERS_AT_ONCE = 200
_LEAST_CACHED_CHARACTERS = 10**7


@dataclass(frozen=True)
class NgramRows:
    """Hashed n-gram counts, as a sparse matrix with one row for each user."""

    matrix: csr_matrix

    @property
    def model_arguments(self) -> dict[str, Any]:
        """The arguments that a model needs to read these inputs."""
        return {"num_features": self.matrix.shape[1]}

    def __len__(self) -> int:
        return self.matrix.shape[0]

    def take(self, users: Sequence[int]) -> torch.Tensor:
        """Return these users' rows as a dense tensor."""
        # SciPy's own row indexing costs more than a training step on one user.
        rows = np.zeros((len(users), self.matrix.shape[1]), dtype=np.float32)
        for row, user in zip(rows, users, strict=True):
            stored = slice(self.matrix.indptr[user], self.matrix.indptr[user + 1])
            row[self.matrix.indices[stored]] = self.matrix.data[stored]
        return torch.from_numpy(rows)


def hash_ngrams(users: Sequence[User], settings: FeatureSettings) -> NgramRows:
    """Return each user's hashed n-gram counts, from the disk cache for a large corpus.

    Counts are raised to `--features.count_power`, then scaled to unit length so that long histories
    weigh no more than short ones.
    """
    if sum(len(post) for user in users for post in user.posts) < _LEAST_CACHED_CHARACTERS:
        return NgramRows(_hashed(users, settings))
    key = hashlib.sha256(repr(settings).encode() + Path(__file__).read_bytes())
    for user in users:
        key.update(json.dumps(user.posts).encode())
    compute = partial(_hashed, users, settings)
    dump = partial(sparse.save_npz, compressed=False)
    return NgramRows(cached(f"ngrams/{key.hexdigest()}", compute, dump, sparse.load_npz))


def _hashed(users: Sequence[User], settings: FeatureSettings) -> csr_matrix:
    """Compute the rows of `hash_ngrams`, a block of users at a time to limit memory."""
    from sklearn.feature_extraction import FeatureHasher
    from sklearn.preprocessing import normalize

    hasher = FeatureHasher(settings.buckets, input_type="dict", alternate_sign=False)
    blocks = []
    for first in range(0, len(users), _USERS_AT_ONCE):
        block = users[first : first + _USERS_AT_ONCE]
        found = (Counter(ngrams_of(u, settings.longest_ngram, settings.characters)) for u in block)
        if settings.common_weight == settings.phrase_weight == 1:
            counts = hasher.transform(found)
            counts.data **= settings.count_power
        else:
            counts = hasher.transform(_weighted(own, settings) for own in found)
        blocks.append(normalize(counts).astype(np.float32))
    return sparse.vstack(blocks, "csr")


def _weighted(counts: Counter[str], settings: FeatureSettings) -> dict[str, float]:
    """Damp a user's counts, and lower those of common words and of phrases."""
    values, lowered, common = {}, 1 - settings.common_weight, _common_words()
    for ngram, count in counts.items():
        words = ngram.split(" ")
        weight = 1 - lowered * sum(map(common.__contains__, words)) / len(words)
        values[ngram] = count**settings.count_power * weight
        if len(words) > 1:
            values[ngram] *= settings.phrase_weight
    return values


def ngrams_of(user: User, longest: int, characters: bool = False) -> list[str]:
    """List a user's lower-case word n-grams, of up to `longest` words. None spans two posts.

    With `characters`, each character of a script without spaces counts as a word.
    """
    found, word = [], _WORD_OR_CHARACTER if characters else WORD
    for post in user.posts:
        words = word.findall(post.lower())
        found += (ngrams := words)
        for skip in range(1, min(longest, len(words))):
            ngrams = [f"{head} {last}" for head, last in zip(ngrams, words[skip:], strict=False)]
            found += ngrams
    return found


@cache
def _common_words() -> frozenset[str]:
    """Return scikit-learn's English stop words, without those that speak of how somebody is."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    telling = "alone always cry empty everything interest myself never nobody noone nothing serious"
    return frozenset(ENGLISH_STOP_WORDS - set(telling.split()))
