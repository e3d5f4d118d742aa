"""Survey samples as a tabular model's columns. The layout follows from the schemas alone.

Each field of each survey is a column, and one more says which outcome is asked. The classes are
all outcomes' answers side by side, of which a sample allows its own outcome's.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch.utils.data import Dataset

from fedmental.config.settings import Config
from fedmental.errors import InputError
from fedmental.features.featurisers import own_vectors
from fedmental.features.hiding import hidden_fields
from fedmental.records.surveys.schema import Schema
from fedmental.records.surveys.survey import Sample


@dataclass(frozen=True)
class Columns(Dataset):
    samples: Sequence[Sample]
    tensors: dict[str, torch.Tensor]
    model_arguments: dict[str, Any]

    def __len__(self) -> int:
        return len(self.samples)

    @cached_property
    def labels(self) -> torch.Tensor:
        """Among all outcomes' classes."""
        own = torch.tensor([sample.label for sample in self.samples], dtype=torch.int64)
        return self.tensors["allowed"].int().argmax(dim=1) + own

    def take(self, rows: Sequence[int]) -> Any:
        index = torch.tensor(list(rows), dtype=torch.int64)
        return {name: tensor[index] for name, tensor in self.tensors.items()}

    def __getitem__(self, rows: Sequence[int]) -> tuple[Any, torch.Tensor]:
        return self.take(rows), self.labels[torch.tensor(list(rows), dtype=torch.int64)]


class OwnColumns(Columns):
    """A featuriser's. A model gets plain vectors, and is scored among the outcome's own answers."""

    def take(self, rows: Sequence[int]) -> Any:
        return self.tensors["vectors"][list(rows)]


def make_own_columns(
    samples: Sequence[Sample], schemas: Sequence[Schema], config: Config
) -> OwnColumns:
    texts = [sample.lines(hidden_fields(sample.topic, config)) for sample in samples]
    vectors = own_vectors(texts, config.features)
    topics = topic_of_each_class(schemas)
    tensors = {"vectors": vectors, "allowed": allowed_classes(samples, topics)}
    arguments = {"num_features": vectors.shape[1], "num_classes": len(topics)}
    return OwnColumns(samples, tensors, arguments)


def topic_of_each_class(schemas: Sequence[Schema]) -> list[str]:
    return [
        f"{schema.name}/{outcome}"
        for schema in schemas
        for outcome in schema.outcomes
        for _ in schema.answers_of(schema.field_of(outcome))
    ]


def allowed_classes(samples: Sequence[Sample], topics: list[str]) -> torch.Tensor:
    rows = [[name == sample.topic.name for name in topics] for sample in samples]
    return torch.tensor(rows, dtype=torch.bool).reshape(len(samples), len(topics))


def make_columns(samples: Sequence[Sample], schemas: Sequence[Schema], config: Config) -> Columns:
    coded = []
    numeric = []
    for schema in schemas:
        for field in schema.fields:
            if answers := schema.answers_of(field):
                coded.append((schema.name, field, answers))
            elif schema.questions[field].number:
                numeric.append((schema.name, field))
            else:
                raise InputError(
                    f"{schema.name}: a tabular model cannot read the free text in {field!r}. "
                    "Move that column to the schema's `drop`."
                )

    topics = topic_of_each_class(schemas)
    names = list(dict.fromkeys(topics))
    categories, numbers = [], []
    for sample in samples:
        own, known = sample.topic.survey.name, sample.known(hidden_fields(sample.topic, config))
        given = [known.get(field) if name == own else None for name, field in numeric]
        categories.append(
            [
                names.index(sample.topic.name),
                *(a.index(known[f]) + 1 if n == own and f in known else 0 for n, f, a in coded),
                *(int(value is not None) for value in given),
            ]
        )
        # Tames large numbers with nothing fitted on respondents.
        numbers.append([math.asinh(float(value or 0)) for value in given])
    tensors = {
        "categories": torch.tensor(categories),
        "numbers": torch.tensor(numbers),
        "allowed": allowed_classes(samples, topics),
    }
    arguments = {
        "cardinalities": [len(names), *(len(a) + 1 for _, _, a in coded), *[2] * len(numeric)],
        "num_numbers": len(numeric),
        "num_classes": len(topics),
    }
    return Columns(samples, tensors, arguments)
