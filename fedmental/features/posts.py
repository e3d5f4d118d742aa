"""Users as a model sees them: one example a user."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import torch
from scipy.sparse import csr_matrix
from torch.utils.data import Dataset

from fedmental.cache import shared
from fedmental.config.settings import Config
from fedmental.data.corpus import Corpus, User
from fedmental.data.partition import seed_key
from fedmental.features.featurisers import Vectors, build_featuriser, own_vectors
from fedmental.features.ngrams import NgramRows, hash_ngrams


class Inputs(Protocol):
    @property
    def model_arguments(self) -> dict[str, Any]:
        """What a model must be told to fit these inputs."""
        ...

    def __len__(self) -> int: ...

    def take(self, users: Sequence[int]) -> Any:
        """The input of `forward` for these users."""
        ...


class Clients(Protocol):
    """Those who each train alone in a federated round: users, or institutions."""

    @property
    def sizes(self) -> tuple[int, ...]:
        """Their numbers of posts or samples."""
        ...

    def __len__(self) -> int: ...

    def seed_key(self, user: int, /) -> int:
        """What this one's training seed is derived from."""
        ...

    def local_batches(self, user: int, seed: int, /) -> list[Any]:
        """One pass over what this one holds."""
        ...


@dataclass(frozen=True)
class Examples(Dataset):
    """With `keys`, each user's seed follows from their own id. Without, from their position."""

    inputs: Inputs
    labels: torch.Tensor
    sizes: tuple[int, ...]
    keys: tuple[str, ...] | None = None
    site_sizes: tuple[int, ...] = ()
    """Where each site is a node, how many users each has, in their order."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, users: Sequence[int]) -> tuple[Any, torch.Tensor]:
        """A whole batch at once, so a DataLoader's sampler yields lists of users."""
        return self.inputs.take(users), self.labels[list(users)]

    def seed_key(self, user: int) -> int:
        return user if self.keys is None else seed_key(self.keys[user])

    def local_batches(self, user: int, seed: int) -> list[Any]:
        return [self[[user]]]

    def only(self, rows: list[int]) -> "Examples":
        sizes = tuple(self.sizes[row] for row in rows)
        keys = self.keys and tuple(self.keys[row] for row in rows)
        inputs = self.inputs
        if isinstance(inputs, _Chosen):
            chosen = _Chosen(inputs.inputs, [inputs.rows[row] for row in rows])
        else:
            chosen = _Chosen(inputs, rows)
        return Examples(chosen, self.labels[rows], sizes, keys)

    def samples_of(self, users: Sequence[int]) -> tuple[Any, torch.Tensor, list[int]]:
        """Their inputs and labels, and each sample's place among `users`."""
        inputs, labels = self[users]
        return inputs, labels, list(range(len(users)))

    @cached_property
    def sparse_rows(self) -> csr_matrix | None:
        """Everybody's inputs, if they are hashed n-grams."""
        inputs = self.inputs
        if isinstance(inputs, _Chosen) and isinstance(inputs.inputs, NgramRows):
            return inputs.inputs.matrix[inputs.rows]
        return inputs.matrix if isinstance(inputs, NgramRows) else None


def feature_arguments(config: Config) -> dict[str, Any]:
    """The `model_arguments` of whatever `featurise` gives. They depend on nobody's data."""
    settings = config.features
    if settings.class_path:
        return {"num_features": int(build_featuriser(settings).num_features)}
    if settings.kind == "ngrams":
        return {"num_features": settings.buckets}
    if settings.kind == "tokens":
        return {"encoder": str(settings.encoder)}
    if settings.kind == "markers":
        from fedmental.features.markers import marker_arguments

        return marker_arguments(settings)

    from fedmental.features.embeddings import embedding_width

    return {"num_features": embedding_width(str(settings.encoder))}


def featurise(users: Sequence[User], config: Config) -> Inputs:
    if config.features.class_path:
        return Vectors(own_vectors([user.posts for user in users], config.features))
    if config.features.kind == "ngrams":
        return hash_ngrams(users, config.features)
    # Each other kind has a slow import of its own.
    if config.features.kind == "markers":
        from fedmental.features.markers import measure_markers

        return measure_markers(users, config)

    from fedmental.features.embeddings import embed
    from fedmental.features.tokens import tokenize

    tokens = tokenize(users, config.features)
    return tokens if config.features.kind == "tokens" else embed(tokens, config.trainer)


def make_examples(users: Sequence[User], classes: Sequence[str], config: Config) -> Examples:
    labels = torch.tensor([classes.index(user.label) for user in users])
    sizes = tuple(len(user.posts) for user in users)
    return Examples(featurise(users, config), labels, sizes, _keys(users, config))


def _keys(users: Sequence[User], config: Config) -> tuple[str, ...] | None:
    return tuple(user.key for user in users) if config.data.partition == "keyed" else None


@dataclass(frozen=True)
class _Chosen:
    inputs: Inputs
    rows: list[int]

    @property
    def model_arguments(self) -> dict[str, Any]:
        return self.inputs.model_arguments

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, users: Sequence[int]) -> Any:
        return self.inputs.take([self.rows[user] for user in users])


def examples_by_side(
    corpus: Corpus, sides: Sequence[Sequence[User]], config: Config
) -> list[Examples]:
    """Featurised together, in the corpus's order, so that every seed finds the same cache."""
    wanted = {(user.source, user.id) for side in sides for user in side}
    users = [user for user in corpus.users if (user.source, user.id) in wanted]
    row_of = {(user.source, user.id): row for row, user in enumerate(users)}
    reading = replace(config.data, left_out=None)
    key = (reading, config.features, config.trainer.precision, hash(tuple(row_of)))
    whole = shared(key, lambda: make_examples(users, corpus.classes, config))
    found = []
    for side in sides:
        rows = [row_of[user.source, user.id] for user in side]
        sizes = tuple(whole.sizes[row] for row in rows)
        inputs = _Chosen(whole.inputs, rows)
        found.append(Examples(inputs, whole.labels[rows], sizes, _keys(side, config)))
    return found
