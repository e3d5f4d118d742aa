"""Survey samples as a tabular model's columns. The layout follows from the schemas alone.

Each field of each survey is a column, and one more says which outcome is asked. The classes are
all outcomes' answers side by side, of which a sample allows its own outcome's.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import Dataset

from fedmental.config.settings import Config
from fedmental.errors import InputError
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

    def take(self, rows: Sequence[int]) -> dict[str, torch.Tensor]:
        return {name: tensor[list(rows)] for name, tensor in self.tensors.items()}

    def __getitem__(self, rows: Sequence[int]) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
        inputs = self.take(rows)
        labels = torch.tensor([self.samples[row].label for row in rows])
        return inputs, inputs["allowed"].int().argmax(dim=1) + labels


def make_columns(samples: Sequence[Sample], schemas: Sequence[Schema], config: Config) -> Columns:
    coded, numeric, topics = [], [], []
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
        for outcome in schema.outcomes:
            topics += [f"{schema.name}/{outcome}"] * len(
                schema.answers_of(schema.field_of(outcome))
            )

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
        "allowed": torch.tensor([[name == s.topic.name for name in topics] for s in samples]),
    }
    arguments = {
        "cardinalities": [len(names), *(len(a) + 1 for _, _, a in coded), *[2] * len(numeric)],
        "num_numbers": len(numeric),
        "num_classes": len(topics),
    }
    return Columns(samples, tensors, arguments)
