"""Turn each user's history into a sequence: a vector for each post, in order, with its time."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch.nn.utils.rnn import pad_sequence

from fedmental.config.settings import Config, FeatureSettings
from fedmental.data.corpus import User
from fedmental.features.featurisers import own_arguments, own_vectors
from fedmental.features.ngrams import hash_ngrams

log = logging.getLogger(__name__)

_SECONDS_A_DAY = 86_400


@dataclass(frozen=True)
class Sequences:
    """Everybody's posts, a row each. A user's begin at their entry in `starts`."""

    vectors: Any
    starts: list[int]
    days: list[torch.Tensor]
    model_arguments: dict[str, Any]

    def __len__(self) -> int:
        return len(self.days)

    def take(self, users: Sequence[int]) -> dict[str, torch.Tensor]:
        """Return `posts` (users, posts, features), and `mask` and `times` (users, posts).

        Each history is padded at its end with zeros, where the mask is False. Times are days since
        the sequence's first post, and are all 0 where the data has none.
        """
        posts = [self.vectors[self.starts[user] : self.starts[user + 1]] for user in users]
        if isinstance(self.vectors, csr_matrix):
            posts = [torch.from_numpy(own.toarray()) for own in posts]
        parts = {
            "posts": posts,
            "mask": [torch.ones(len(own), dtype=torch.bool) for own in posts],
            "times": [self.days[user] for user in users],
        }
        return {name: pad_sequence(own, batch_first=True) for name, own in parts.items()}


def make_sequences(users: Sequence[User], config: Config) -> Sequences:
    """Featurise each post alone: by the user's featuriser, the frozen encoder, or as n-grams."""
    settings = config.features
    latest = slice(-(settings.max_posts or 0), None)
    histories = [user.posts[latest] for user in users]
    if cut := sum(len(own) < len(user.posts) for own, user in zip(histories, users, strict=True)):
        log.warning(
            "%d of %d histories were cut to their last %d posts by --features.max_posts.",
            *(cut, len(users), settings.max_posts),
        )
    if users and not any(user.times or user.source == "synthetic" for user in users):
        log.warning(
            "Warning: the posts have no times, so the model reads them in the file's order, with "
            "no gaps. If a column orders them, name it with --data.time_column."
        )
    posts = [(post,) for own in histories for post in own]
    vectors: Any
    if settings.class_path:
        vectors = own_vectors(posts, settings)
    elif settings.encoder:
        from fedmental.features.sentences import SentenceEncoder  # Slow.

        embedded = SentenceEncoder(replace(settings, int8=False), config.trainer).embed(histories)
        vectors = torch.from_numpy(np.concatenate([own[:, -1] for own in embedded])).float()
    else:
        vectors = hash_ngrams([User("", "", post) for post in posts], settings).matrix
    # In float32, seconds since 1970 would round to minutes.
    times = (np.array((user.times or [0] * len(user.posts))[latest], float) for user in users)
    days = [torch.from_numpy((own - own[0]) / _SECONDS_A_DAY).float() for own in times]
    starts = np.cumsum([0, *map(len, histories)]).tolist()
    return Sequences(vectors, starts, days, sequence_arguments(settings))


def sequence_arguments(settings: FeatureSettings) -> dict[str, Any]:
    """Return the model arguments for a post's vector. They depend on nobody's data."""
    if settings.class_path:
        return own_arguments(settings)
    if not settings.encoder:
        return {"num_features": settings.buckets}

    from fedmental.features.embeddings import embedding_width

    return {"num_features": embedding_width(settings.encoder)}
