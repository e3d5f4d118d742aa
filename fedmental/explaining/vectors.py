"""Attributions for models that read one vector a user: n-grams, and markers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from captum.attr import IntegratedGradients, ShapleyValueSampling
from sklearn.utils import murmurhash3_32

from fedmental.config.markers import load_markers
from fedmental.config.settings import Config
from fedmental.data.corpus import User
from fedmental.features.markers import marker_gains
from fedmental.features.ngrams import WORD, ngrams_of
from fedmental.features.posts import featurise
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
            parts = [
                (word, abs(murmurhash3_32(ngram)) % config.features.buckets, count / len(words))
                for ngram, count in Counter(ngrams_of(user, config.features.longest_ngram)).items()
                for words in [ngram.split(" ")]
                for word in words
            ]
            yield Attribution(_shared_out(pushes, parts), error)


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
    if lists:
        words_only = replace(config, features=replace(config.features, encoder=None, blocks=False))
        rates = featurise(blank, words_only).take(range(len(users)))
        baselines[:, : len(lists)] = rates * marker_gains(config.features)[: len(lists)]
    names = [*(name for name, _ in lists), *(markers.sentences if config.features.encoder else ())]
    players = torch.arange(inputs.shape[1])
    if config.features.blocks and inputs.shape[1] > len(names):  # No one direction means anything.
        players = players.clamp(max=len(names))
        names.append("mean embedding")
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
        yield Attribution(_shared_out(pushes, parts), error, dict(zip(names, pushes, strict=False)))
