"""Labelled rows as a model reads them, grouped into clients. Posts and surveys both become this."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import torch
from scipy.sparse import csr_matrix
from torch.utils.data import Dataset

from fedmental.data.corpus import User
from fedmental.data.partition import seed_key
from fedmental.data.surveys.survey import Sample
from fedmental.features.ngrams import NgramRows

Row = User | Sample
"""One person's `answer` to one `outcome`. It also has a `person`, `source` and `site`."""


class Outcome(NamedTuple):
    """Something to predict. Posts have one, with no name, and a survey's is `survey/outcome`.

    `at_risk` holds positions in `answers`. Outcomes with the same `group` share a model's classes.
    An outcome that only another site asks is not `is_held`.
    """

    name: str
    answers: Sequence[str]
    at_risk: list[int]
    group: int = 0
    is_held: bool = True


class Inputs(Protocol):
    """Rows' features, from which batches are taken."""

    @property
    def model_arguments(self) -> dict[str, Any]:
        """The arguments that a model needs to read these inputs."""
        ...

    def __len__(self) -> int: ...

    def take(self, rows: Sequence[int], /) -> Any:
        """Return the input of the model's `forward` for these rows."""
        ...


@dataclass(frozen=True)
class Examples(Dataset):
    """Rows with their inputs and labels, in clients. It is indexed by row, and counts clients.

    Attributes:
        inputs: The features. Those that can be indexed make their own labelled batches.
        labels: Each row's place among the model's classes, if it has any.
        sizes: Each client's number of posts or samples. One with 0 is silent, and sends zero.
        keys: The text from which each client's seed is derived. Without them, it is its position.
        rows: Whose each row is, with its outcome, answer and site.
        groups: Each client's rows. Without them, each row is a client.
        batch_size: For clients that are institutions. A person has one batch of all their rows.
        site_sizes: Where each site is a node, how many clients each has, in their order.
    """

    inputs: Any
    labels: torch.Tensor = field(default_factory=lambda: torch.empty(0))
    sizes: tuple[int, ...] = ()
    keys: Sequence[str] | None = None
    rows: Sequence[Row] = ()
    groups: list[list[int]] | None = None
    batch_size: int | None = None
    site_sizes: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, rows: Sequence[int]) -> tuple[Any, torch.Tensor]:
        """Return a whole batch at once. A DataLoader's sampler must yield lists of rows."""
        if self.is_plain:
            return self.inputs.take(rows), self.labels[list(rows)]
        return self.inputs[rows]

    @property
    def is_plain(self) -> bool:
        """Whether the inputs are features alone, from which a model gives one logit a class."""
        return not hasattr(self.inputs, "__getitem__")

    def grouped(
        self,
        groups: list[list[int]],
        keys: Sequence[str] | None = None,
        batch_size: int | None = None,
    ) -> "Examples":
        """Return the same rows with a client for each group: a person, or an institution."""
        sizes = tuple(map(len, groups))
        return replace(self, groups=groups, sizes=sizes, keys=keys, batch_size=batch_size)

    def rows_of(self, client: int) -> list[int]:
        """Return this client's rows."""
        return [client] if self.groups is None else self.groups[client]

    def seed_key(self, client: int) -> int:
        """Return the integer from which this client's training seed is derived."""
        return client if self.keys is None else seed_key(self.keys[client])

    def local_batches(self, client: int, seed: int) -> list[Any]:
        """Return the batches of one pass over this client's rows. A silent person has none."""
        rows = self.rows_of(client)
        if self.batch_size is None:
            return [self[rows]] if self.sizes[client] else []
        generator = torch.Generator().manual_seed(seed)
        return [self[batch] for batch in shuffled_batches(rows, self.batch_size, generator)]

    def samples_of(self, clients: Sequence[int]) -> tuple[Any, torch.Tensor, list[int]]:
        """Return these clients' inputs and labels, and each row's position in `clients`."""
        held = [self.rows_of(client) for client in clients]
        inputs, labels = self[[row for own in held for row in own]]
        return inputs, labels, [at for at, own in enumerate(held) for _ in own]

    def only(self, rows: list[int]) -> "Examples":
        """Return these rows of plain, ungrouped examples, without copying their features."""
        inputs = self.inputs
        if isinstance(inputs, _Subset):
            chosen = _Subset(inputs.inputs, [inputs.rows[row] for row in rows])
        else:
            chosen = _Subset(inputs, rows)
        sizes = tuple(self.sizes[row] for row in rows)
        keys = self.keys and tuple(self.keys[row] for row in rows)
        described = self.rows and [self.rows[row] for row in rows]
        return Examples(chosen, self.labels[rows], sizes, keys, described)

    def without_silent(self) -> "Examples":
        """Return the rows that have a label and something to read."""
        return self if all(self.sizes) else self.only([at for at, n in enumerate(self.sizes) if n])

    @cached_property
    def sparse_rows(self) -> csr_matrix | None:
        """Every row's inputs as a sparse matrix if they are hashed n-grams, or else None."""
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

    def take(self, rows: Sequence[int]) -> Any:
        """Return the inputs of these rows, which are numbered within the view."""
        return self.inputs.take([self.rows[row] for row in rows])


def shuffled_batches(rows: list[int], size: int, generator: torch.Generator) -> list[list[int]]:
    """Shuffle the rows, and cut them into batches of at most `size`."""
    order = torch.randperm(len(rows), generator=generator)
    return [batch.tolist() for batch in torch.tensor(rows)[order].split(size)]
