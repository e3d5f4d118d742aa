"""Measure markers in each user's posts: rates of word lists, and similarities to sentences.

The lists and sentences are public and fixed. Nothing in them is fitted on anybody.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fedmental.config.markers import WordList, load_markers
from fedmental.config.settings import FeatureSettings, TrainerSettings
from fedmental.data.corpus import User
from fedmental.errors import InputError
from fedmental.features.embeddings import embedding_width, unit_vectors
from fedmental.features.featurisers import Vectors
from fedmental.features.ngrams import WORD, hash_ngrams
from fedmental.features.pretrained import followed
from fedmental.features.self_report import sentence_features
from fedmental.features.tokens import tokenize_posts
from fedmental.system.cache import shared

_TYPICAL_WORDS = 20  # Added to every history, so that a very short one has no extreme rates.
_GROUP_GAINS = (2.0, 1.5, 0.8)
# Of word rates and of self-report similarities, chosen on validation users.
_SENTENCE_GAINS, _GAINS_BESIDE_WORDS = (0.6, 0.8), (0.3, 0.9)
_RADIUS = 0.08  # A marker's usual distance from zero.


def measure_markers(
    users: Sequence[User], features: FeatureSettings, hardware: TrainerSettings
) -> Vectors:
    """Return a row a user: word rates, then any sentence similarities, embedding and n-grams."""
    groups = marker_groups(features)
    markers = load_markers(features.markers)
    lists = [*markers.pronouns_and_negation.values(), *markers.vocabulary.values()]
    columns = torch.tensor([_word_rates(user, lists) for user in users])
    sentences = list(markers.sentences.values())
    if features.encoder and (sentences or groups[3]):
        measure = _sentence_features if features.unit == "sentences" else _embedding_features
        # By content: each run that a sweep audits has its own copy of the markers file.
        histories, settings = tuple(u.posts for u in users), replace(features, markers="-")
        key = (hash(histories), sentences, settings, hardware.precision, followed())
        embedded = shared(key, lambda: measure(users, sentences, features, hardware))
        columns = torch.cat([columns, embedded], dim=1)
    columns = columns * marker_gains(features)
    if _word_count(features):
        words = hash_ngrams(users, word_block(features)).take(range(len(users)))
        columns = torch.cat([columns, words], dim=1)
    return Vectors(columns, marker_arguments(features))


def word_block(settings: FeatureSettings) -> FeatureSettings:
    """Return the settings of the hashed n-grams that follow the markers."""
    return replace(settings, buckets=settings.word_buckets)


def _word_count(settings: FeatureSettings) -> int:
    return settings.word_buckets if settings.blocks else 0


def _sentence_features(
    users: Sequence[User],
    sentences: list[str],
    features: FeatureSettings,
    hardware: TrainerSettings,
) -> torch.Tensor:
    """Return each user's self-report similarities, and their mean embedding or its projection."""
    # Each history once, so that equal ones cannot be rounded apart by their places in a batch.
    distinct = {user.posts: user for user in users}
    row_of = {posts: row for row, posts in enumerate(distinct)}
    rows = sentence_features(list(distinct.values()), sentences, features, hardware)
    similarities, means = rows[:, : len(sentences)], rows[:, len(sentences) :]
    if (projection := marker_groups(features)[3]) < means.shape[1]:
        means = means @ _projection_matrix(means.shape[1], projection)
    return torch.cat([similarities, means], dim=1)[[row_of[user.posts] for user in users]]


def _word_rates(user: User, lists: Sequence[WordList]) -> list[float]:
    """Return the square root of each word list's rate, minus that of its typical rate.

    Square roots vary about equally for common and for rare words.
    """
    counts = Counter(WORD.findall(" ".join(user.posts).lower()))
    length = counts.total() + _TYPICAL_WORDS
    return [
        ((sum(counts[word] for word in set(one.words)) + _TYPICAL_WORDS * one.typical) / length)
        ** 0.5
        - one.typical**0.5
        for one in lists
    ]


def _embedding_features(
    users: Sequence[User],
    sentences: list[str],
    features: FeatureSettings,
    hardware: TrainerSettings,
) -> torch.Tensor:
    """Return each user's similarities to the sentences, and their projected mean embedding.

    The similarity to a sentence is the largest cosine of any chunk of the user's posts.
    """
    histories = [*([sentence] for sentence in sentences), *(user.posts for user in users)]
    vectors = unit_vectors(tokenize_posts(histories, features), hardware, True)
    anchors = [next(vectors).mean(dim=0) for _ in sentences]
    rows, basis = [], None
    for posts in vectors:
        if basis is None:
            basis = _projection_matrix(posts.shape[1], marker_groups(features)[3])
        nearest = torch.tensor([(posts @ anchor).max() for anchor in anchors])
        # More posts come nearer to every sentence, so only the differences are kept.
        rows.append(torch.cat([nearest - nearest.mean(), posts.mean(dim=0) @ basis]))
    return torch.stack(rows)


def _projection_matrix(width: int, count: int) -> torch.Tensor:
    """Return a fixed random projection with `count` orthonormal columns."""
    # RandomState's stream is frozen, so a stored model keeps its meaning.
    basis, triangle = np.linalg.qr(np.random.RandomState(0).standard_normal((width, width)))
    return torch.from_numpy((basis * np.sign(np.diag(triangle)))[:, :count]).float()


def marker_arguments(settings: FeatureSettings) -> dict[str, Any]:
    """Return the model arguments for these markers. They depend on nobody's data."""
    groups, words = marker_groups(settings), _word_count(settings)
    arguments: dict[str, Any] = {"num_features": sum(groups) + words}
    if settings.blocks:
        blocks = [size for size in (sum(groups[:3]), groups[3], words) if size]
        return arguments | {
            "feature_groups": [*groups[:3], groups[3] + words],
            "feature_blocks": blocks,
        }
    return arguments | {"feature_groups": groups}


def marker_gains(settings: FeatureSettings) -> torch.Tensor:
    """Return the fixed factor by which each column, up to the n-grams, is multiplied."""
    groups = marker_groups(settings)
    if not settings.blocks:
        return torch.ones(sum(groups))
    gains = torch.tensor(_GROUP_GAINS).repeat_interleave(torch.tensor(groups[:3]))
    if settings.unit == "sentences" and groups[2]:
        rates = gains[: sum(groups[:2])]
        of_rates, of_sentences = _GAINS_BESIDE_WORDS if settings.word_buckets else _SENTENCE_GAINS
        rates *= of_rates / (_RADIUS * rates.norm())
        return torch.cat([rates, torch.full([groups[2]], of_sentences), torch.ones(groups[3])])
    return torch.cat([gains / (_RADIUS * gains.norm()), torch.ones(groups[3])])


def marker_groups(settings: FeatureSettings) -> list[int]:
    """Count each group's columns: pronouns and negation, vocabulary, sentences, projection."""
    markers = load_markers(settings.markers)
    groups = [len(markers.pronouns_and_negation), len(markers.vocabulary), 0, 0]
    if settings.encoder:
        groups[2] = len(markers.sentences)
    if settings.encoder and (settings.projection or settings.blocks):
        has_middle = settings.unit == "sentences" and settings.layers != []
        width = embedding_width(settings.encoder) * (1 + has_middle)
        groups[3] = min(settings.projection or width, width)
    if not sum(groups):
        raise InputError(
            f"{settings.markers}: gives nothing to measure. Add word lists, or sentences "
            "and --features.encoder."
        )
    return groups
