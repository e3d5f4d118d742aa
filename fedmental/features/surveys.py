"""Choose how survey samples are featurised, and group them into federated clients."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import torch

from fedmental.config.settings import Config
from fedmental.data.partition import seed_key
from fedmental.data.surveys.schema import Schema
from fedmental.data.surveys.survey import Sample
from fedmental.features.posts import Examples
from fedmental.features.prompts import Chat, Prompts, make_prompts
from fedmental.features.survey_columns import Columns, make_answers, make_columns, make_own_columns

SurveyInputs = Prompts | Columns


def survey_featuriser(
    schemas: Sequence[Schema], train: Sequence[Sample], config: Config
) -> Callable[[Sequence[Sample]], SurveyInputs]:
    """Return the function that turns samples into the inputs that the config asks for.

    `train` supplies few-shot examples.
    """
    if config.features.class_path:
        return partial(make_own_columns, schemas=schemas, config=config)
    if config.features.kind == "columns":
        return partial(make_columns, schemas=schemas, config=config)
    if config.features.kind == "answers":
        return partial(make_answers, schemas=schemas, config=config)
    return partial(make_prompts, train=train, chat=Chat(config.prompts), config=config)


@dataclass(frozen=True)
class Shards:
    """Clients that are institutions, each with a shard of the samples in many batches."""

    inputs: SurveyInputs | Examples
    rows: list[list[int]]
    batch_size: int

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def sizes(self) -> tuple[int, ...]:
        """Each client's number of samples."""
        return tuple(map(len, self.rows))

    def seed_key(self, client: int) -> int:
        """Return the integer from which this client's training seed is derived: its index."""
        return client

    def local_batches(self, client: int, seed: int) -> list[Any]:
        """Return this client's samples in shuffled batches."""
        generator = torch.Generator().manual_seed(seed)
        batches = shuffled_batches(self.rows[client], self.batch_size, generator)
        return [self.inputs[batch] for batch in batches]


@dataclass(frozen=True)
class People:
    """Clients that are respondents, each with one batch of all their samples, or none."""

    inputs: SurveyInputs
    rows: list[list[int]]
    keys: list[str]
    site_sizes: tuple[int, ...] = ()

    @classmethod
    def of(
        cls, held: Mapping[str, Sequence[Sample]], featurise: Callable[[list[Sample]], SurveyInputs]
    ) -> "People":
        """Featurise the samples in `held`, which maps each person's key to their samples."""
        stops = accumulate(map(len, held.values()))
        pairs = zip(held.values(), stops, strict=True)
        rows = [list(range(stop - len(own), stop)) for own, stop in pairs]
        return cls(featurise([sample for own in held.values() for sample in own]), rows, list(held))

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """Each person's number of samples."""
        return tuple(map(len, self.rows))

    def seed_key(self, person: int) -> int:
        """Return the integer from which this person's training seed is derived."""
        return seed_key(self.keys[person])

    def local_batches(self, person: int, seed: int) -> list[Any]:
        """Return one batch of this person's samples, or no batch if they have none."""
        return [self.inputs[self.rows[person]]] if self.rows[person] else []

    def samples_of(self, people: Sequence[int]) -> tuple[Any, torch.Tensor, list[int]]:
        """Return these people's inputs and labels, and each sample's position in `people`."""
        rows = [row for person in people for row in self.rows[person]]
        owners = [at for at, person in enumerate(people) for _ in self.rows[person]]
        inputs, labels = self.inputs[rows]
        return inputs, labels, owners


def shuffled_batches(rows: list[int], size: int, generator: torch.Generator) -> list[list[int]]:
    """Shuffle the rows, and cut them into batches of at most `size`."""
    order = torch.randperm(len(rows), generator=generator)
    return [batch.tolist() for batch in torch.tensor(rows)[order].split(size)]
