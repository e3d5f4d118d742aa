"""Attributions for models that read one vector a user: n-grams, and markers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from captum.attr import IntegratedGradients, ShapleyValueSampling
from sklearn.utils import murmurhash3_32

from fedmental.config.markers import load_markers
from fedmental.config.settings import Config, FeatureSettings
from fedmental.data.corpus import User
from fedmental.features.markers import marker_gains, word_block
from fedmental.features.ngrams import WORD, ngrams_of
from fedmental.features.posts import featurise
from fedmental.features.self_report import read_sentences, side_by_side
from fedmental.features.sentences import SentenceEncoder
from lightning_modules import LinearClassifier

_USERS_AT_ONCE = 50


@dataclass(frozen=True)
class Attribution:
    """How far each of one user's words and markers moves each class's logit from the mean logit.

    `error` is how far their sum is from the whole change since the baseline input.
    """

    words: dict[str, torch.Tensor]
    error: float
    markers: dict[str, torch.Tensor] = field(default_factory=dict)


def _by_feature(
    model: Any, inputs: torch.Tensor, baselines: torch.Tensor, players: torch.Tensor | None = None
) -> Iterator[tuple[torch.Tensor, float]]:
    """With `players`, Shapley values for those groups of features, numbered in order from 0."""

    def margins(rows: torch.Tensor) -> torch.Tensor:
        logits = model(rows)
        return logits - logits.mean(dim=1, keepdim=True)

    # On a linear model one step of integrated gradients is exact, and is the Shapley value.
    method: Any = IntegratedGradients(margins)
    steps: dict[str, Any] = {"n_steps": 2 if type(model) is LinearClassifier else 32}
    if players is not None:
        method = ShapleyValueSampling(margins)
        steps = {"feature_mask": players[None]}
    with torch.no_grad():
        change = margins(inputs) - margins(baselines)
    targets = range(change.shape[1])
    pushes = torch.stack([method.attribute(inputs, baselines, t, **steps) for t in targets], -1)
    if players is not None:  # Each of a group's features has been given the whole group's value.
        pushes = pushes[:, torch.searchsorted(players, players.unique())]
    errors = (pushes.sum(dim=1) - change).abs().amax(dim=1)
    return zip(pushes.detach().float(), errors.tolist(), strict=True)


def _shared_out(pushes: torch.Tensor, parts: list[tuple[str, int, float]]) -> dict[str, Any]:
    """`parts` are a word, its feature and its weight there."""
    totals, rows = defaultdict[int, float](float), dict[str, int]()
    for word, feature, weight in parts:
        totals[feature] += weight
        rows.setdefault(word, len(rows))
    shares = torch.tensor([weight / totals[feature] for _, feature, weight in parts])
    shared = pushes[[feature for _, feature, _ in parts]] * shares[:, None]
    owners = torch.tensor([rows[word] for word, _, _ in parts], dtype=torch.int64)
    return dict(
        zip(rows, torch.zeros(len(rows), pushes.shape[1]).index_add(0, owners, shared), strict=True)
    )


def ngram_attributions(model: Any, users: Sequence[User], config: Config) -> Iterator[Attribution]:
    """Attribute each user's logits to their words, against an empty history.

    A hash bucket's attribution is shared among its n-grams, and each n-gram's among its words.
    """
    for first in range(0, len(users), _USERS_AT_ONCE):
        block = users[first : first + _USERS_AT_ONCE]
        inputs = featurise(block, config).take(range(len(block)))
        found = _by_feature(model, inputs, torch.zeros_like(inputs))
        for user, (pushes, error) in zip(block, found, strict=True):
            yield Attribution(_ngram_words(pushes, user, config.features), error)


def _ngram_words(pushes: torch.Tensor, user: User, features: FeatureSettings) -> dict[str, Any]:
    """Share each bucket's attribution among the words of a user's n-grams."""
    counts = Counter(ngrams_of(user, features.longest_ngram, features.characters))
    parts = [
        (word, abs(murmurhash3_32(ngram)) % features.buckets, count / len(words))
        for ngram, count in counts.items()
        for words in [ngram.split(" ")]
        for word in words
    ]
    return _shared_out(pushes, parts)


def marker_attributions(model: Any, users: Sequence[User], config: Config) -> Iterator[Attribution]:
    """Attribute each user's logits to markers and their words, by Shapley values.

    The baseline is a history of the same length that has no listed word and is near no sentence.
    """
    markers = load_markers(config.features.markers)
    lists = [*markers.pronouns_and_negation.items(), *markers.vocabulary.items()]
    counts = [Counter(WORD.findall(" ".join(user.posts).lower())) for user in users]
    blank = [replace(u, posts=("_ " * own.total(),)) for u, own in zip(users, counts, strict=True)]
    inputs = featurise(users, config).take(range(len(users)))
    baselines = torch.zeros_like(inputs)
    features = config.features
    if lists:
        words_only = replace(config, features=replace(features, encoder=None, blocks=False))
        rates = featurise(blank, words_only).take(range(len(users)))
        baselines[:, : len(lists)] = rates * marker_gains(features)[: len(lists)]
    names = [*(name for name, _ in lists), *(markers.sentences if features.encoder else ())]
    players = torch.arange(inputs.shape[1])
    embedding = slice(len(names), len(marker_gains(features)))
    ngrams = slice(embedding.stop, inputs.shape[1])
    for name, block in (("mean embedding", embedding), ("n-grams", ngrams)):
        if features.blocks and block.stop > block.start:  # No one column means anything.
            players[block] = len(names)
            names.append(name)
    more_words = _block_words(model, users, inputs, (embedding, ngrams), config)
    torch.manual_seed(config.seed)
    for own, (pushes, error) in zip(
        counts, _by_feature(model, inputs, baselines, players), strict=True
    ):
        parts = [
            (word, at, float(own[word]))
            for at, (_, listed) in enumerate(lists)
            for word in dict.fromkeys(listed.words)
            if own[word]
        ]
        words = _shared_out(pushes, parts)
        for word, push in next(more_words):
            words[word] = words.get(word, 0) + push
        yield Attribution(words, error, dict(zip(names, pushes, strict=False)))


def _block_words(
    model: Any,
    users: Sequence[User],
    inputs: torch.Tensor,
    blocks: tuple[slice, slice],
    config: Config,
) -> Iterator[list[tuple[str, torch.Tensor]]]:
    """Trace each user's mean embedding and n-grams to words, as gradient times input.

    A sentence's part in the mean embedding is shared equally among its words.
    """
    features, (embedding, ngrams) = config.features, blocks
    histories = [read_sentences(user, features) for user in users]
    embedded, usual = None, inputs[:, embedding].mean(dim=0)
    if (
        features.unit == "sentences"
        and features.encoder
        and features.blocks
        and not features.projection
    ):
        embedded = SentenceEncoder(features, config.trainer).embed(histories)
    for user, sentences, row in zip(users, histories, inputs, strict=True):
        slopes = torch.autograd.functional.jacobian(lambda x: model(x[None])[0], row).T
        slopes = slopes - slopes.mean(dim=1, keepdim=True)
        found: list[tuple[str, torch.Tensor]] = []
        if ngrams.stop > ngrams.start:
            pushes = slopes[ngrams] * row[ngrams, None]
            found += _ngram_words(pushes, user, word_block(features)).items()
        if embedded:
            vectors = torch.from_numpy(side_by_side(next(embedded), config.features)) - usual
            parts = [
                (word, at, 1.0)
                for at, one in enumerate(sentences)
                for word in WORD.findall(one.lower())
            ]
            found += _shared_out(vectors @ slopes[embedding] / len(vectors), parts).items()
        yield found
