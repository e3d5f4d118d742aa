"""Turn users into labelled examples, one a user, with the features that the config names."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch

from fedmental.config.settings import Config
from fedmental.data.corpus import Corpus, User
from fedmental.features.examples import Examples, Inputs
from fedmental.features.featurisers import Vectors, own_arguments, own_vectors
from fedmental.features.ngrams import hash_ngrams
from fedmental.features.pretrained import followed
from fedmental.features.sequences import make_sequences, sequence_arguments
from fedmental.system.cache import shared


def user_featuriser(
    corpus: Corpus, wanted: Iterable[User], config: Config
) -> Callable[[Sequence[User]], Examples]:
    """Return the function that gives the examples of any of the `wanted` users.

    They are featurised together, in the corpus's order, so that every seed finds the same cache
    entry.
    """
    people = {user.person for user in wanted}
    users = [user for user in (*corpus.users, *corpus.silent) if user.person in people]
    reading = replace(config.data, left_out=None)
    order = hash(tuple(user.person for user in users))
    key = (reading, config.features, config.trainer.precision, order, followed())
    return selector(shared(key, lambda: make_examples(users, corpus.classes, config)))


def selector(whole: Examples) -> Callable[[Sequence[User]], Examples]:
    """Return the function that picks users' examples out of `whole`."""
    row_of = {user.person: row for row, user in enumerate(whole.rows)}
    # The users that are asked for have their sites filled in.
    return lambda users: replace(whole.only([row_of[user.person] for user in users]), rows=users)


def make_examples(users: Sequence[User], classes: Sequence[str], config: Config) -> Examples:
    """Featurise the users, and label each with the index of their class."""
    labels = torch.tensor([0 if user.is_silent else classes.index(user.label) for user in users])
    sizes = tuple(0 if user.is_silent else len(user.posts) for user in users)
    keys = tuple(user.key for user in users) if config.data.partition == "keyed" else None
    return Examples(featurise(users, config), labels, sizes, keys, users)


def featurise(users: Sequence[User], config: Config) -> Inputs:
    """Compute the users' features: n-grams, markers, tokens, embeddings or a featuriser's."""
    if config.features.kind == "sequence":
        return make_sequences(users, config)
    if config.features.class_path:
        vectors = own_vectors([user.posts for user in users], config.features)
        return Vectors(vectors, own_arguments(config.features))
    if config.features.kind == "ngrams":
        return hash_ngrams(users, config.features)
    # Each other kind has a slow import of its own.
    if config.features.kind == "markers":
        from fedmental.features.markers import measure_markers

        return measure_markers(users, config.features, config.trainer)

    from fedmental.features.embeddings import embed
    from fedmental.features.tokens import tokenize

    tokens = tokenize(users, config.features)
    return tokens if config.features.kind == "tokens" else embed(tokens, config.trainer)


def feature_arguments(config: Config) -> dict[str, Any]:
    """Return the `model_arguments` of what `featurise` gives, without reading anybody's data."""
    settings = config.features
    if settings.kind == "sequence":
        return sequence_arguments(settings)
    if settings.class_path:
        return own_arguments(settings)
    if settings.kind == "ngrams":
        return {"num_features": settings.buckets}
    if settings.kind == "tokens":
        return {"encoder": str(settings.encoder)}
    if settings.kind == "markers":
        from fedmental.features.markers import marker_arguments

        return marker_arguments(settings)

    from fedmental.features.embeddings import embedding_width

    return {"num_features": embedding_width(str(settings.encoder))}
