"""Turn users into labelled examples, one a user, with the features that the config names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import torch
from scipy.sparse import csr_matrix
from torch.utils.data import Dataset

from fedmental.config.settings import Config
from fedmental.data.corpus import Corpus, User
from fedmental.data.partition import seed_key
from fedmental.features.featurisers import Vectors, own_arguments, own_vectors
from fedmental.features.ngrams import NgramRows, hash_ngrams
from fedmental.system.cache import shared


class Inputs(Protocol):
    """Users' features, from which batches are taken."""

    @property
    def model_arguments(self) -> dict[str, Any]:
        """The arguments that a model needs to read these inputs."""
        ...

    def __len__(self) -> int: ...

    def take(self, users: Sequence[int]) -> Any:
        """Return the input of the model's `forward` for these users."""
        ...


class Clients(Protocol):
    """The clients of a federated round, each of which trains alone: users or institutions."""

    @property
    def sizes(self) -> tuple[int, ...]:
        """Each client's number of posts or samples."""
        ...

    def __len__(self) -> int: ...

    def seed_key(self, user: int, /) -> int:
        """Return the integer from which this client's training seed is derived."""
        ...

    def local_batches(self, user: int, seed: int, /) -> list[Any]:
        """Return the batches of one pass over this client's data."""
        ...


@dataclass(frozen=True)
class Examples(Dataset):
    """Users' inputs and labels. In a federated run, each user is a client.

    With `keys`, each user's seed is derived from their own id, and otherwise from their position.
    `sizes` are their numbers of posts. A silent user's is 0, and nothing reads their label.
    """

    inputs: Inputs
    labels: torch.Tensor
    sizes: tuple[int, ...]
    keys: tuple[str, ...] | None = None
    site_sizes: tuple[int, ...] = ()
    """Where each site is a node, how many users each has, in their order."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, users: Sequence[int]) -> tuple[Any, torch.Tensor]:
        """Return a whole batch at once. A DataLoader's sampler must yield lists of users."""
        return self.inputs.take(users), self.labels[list(users)]

    def seed_key(self, user: int) -> int:
        """Return the integer from which this user's training seed is derived."""
        return user if self.keys is None else seed_key(self.keys[user])

    def local_batches(self, user: int, seed: int) -> list[Any]:
        """Return one batch, which holds this user's one example. A silent user has none."""
        return [self[[user]]] if self.sizes[user] else []

    def only(self, rows: list[int]) -> "Examples":
        """Return the examples of these rows, without copying their features."""
        sizes = tuple(self.sizes[row] for row in rows)
        keys = self.keys and tuple(self.keys[row] for row in rows)
        inputs = self.inputs
        if isinstance(inputs, _Subset):
            chosen = _Subset(inputs.inputs, [inputs.rows[row] for row in rows])
        else:
            chosen = _Subset(inputs, rows)
        return Examples(chosen, self.labels[rows], sizes, keys)

    def without_silent(self) -> "Examples":
        """Return the examples of the users who have a label and a post."""
        return self if all(self.sizes) else self.only([at for at, n in enumerate(self.sizes) if n])

    def samples_of(self, users: Sequence[int]) -> tuple[Any, torch.Tensor, list[int]]:
        """Return these users' inputs and labels, and each sample's position in `users`."""
        inputs, labels = self[users]
        return inputs, labels, list(range(len(users)))

    @cached_property
    def sparse_rows(self) -> csr_matrix | None:
        """Every user's inputs as a sparse matrix if they are hashed n-grams, or else None."""
        inputs = self.inputs
        if isinstance(inputs, _Subset) and isinstance(inputs.inputs, NgramRows):
            return inputs.inputs.matrix[inputs.rows]
        return inputs.matrix if isinstance(inputs, NgramRows) else None


@dataclass(frozen=True)
class _Subset:
    """A view of some rows of other inputs."""

    inputs: Inputs
    rows: list[int]

    @property
    def model_arguments(self) -> dict[str, Any]:
        """The arguments that a model needs to read these inputs."""
        return self.inputs.model_arguments

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, users: Sequence[int]) -> Any:
        """Return the inputs of these users, who are numbered within the view."""
        return self.inputs.take([self.rows[user] for user in users])


def examples_by_side(
    corpus: Corpus, sides: Sequence[Sequence[User]], config: Config
) -> list[Examples]:
    """Return the examples of each split.

    The splits are featurised together, in the corpus's order, so that every seed finds the same
    cache entry.
    """
    wanted = {(user.source, user.id) for split in sides for user in split}
    users = [user for user in (*corpus.users, *corpus.silent) if (user.source, user.id) in wanted]
    row_of = {(user.source, user.id): row for row, user in enumerate(users)}
    reading = replace(config.data, left_out=None)
    key = (reading, config.features, config.trainer.precision, hash(tuple(row_of)))
    whole = shared(key, lambda: make_examples(users, corpus.classes, config))
    found = []
    for split in sides:
        rows = [row_of[user.source, user.id] for user in split]
        sizes = tuple(whole.sizes[row] for row in rows)
        inputs = _Subset(whole.inputs, rows)
        found.append(Examples(inputs, whole.labels[rows], sizes, _keys(split, config)))
    return found


def make_examples(users: Sequence[User], classes: Sequence[str], config: Config) -> Examples:
    """Featurise the users, and label each with the index of their class."""
    labels = torch.tensor([0 if user.is_silent else classes.index(user.label) for user in users])
    sizes = tuple(0 if user.is_silent else len(user.posts) for user in users)
    return Examples(featurise(users, config), labels, sizes, _keys(users, config))


def featurise(users: Sequence[User], config: Config) -> Inputs:
    """Compute the users' features: n-grams, markers, tokens, embeddings or a featuriser's."""
    if config.features.class_path:
        vectors = own_vectors([user.posts for user in users], config.features)
        return Vectors(vectors, own_arguments(config.features))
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


def feature_arguments(config: Config) -> dict[str, Any]:
    """Return the `model_arguments` of what `featurise` gives, without reading anybody's data."""
    settings = config.features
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


def _keys(users: Sequence[User], config: Config) -> tuple[str, ...] | None:
    """Return the users' keys under the keyed partition, and otherwise None."""
    return tuple(user.key for user in users) if config.data.partition == "keyed" else None
