"""Survey samples as a tabular model's columns. The layout follows from the schemas alone.

Each item is a column, and one more says which outcome is asked.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from fedmental.config.settings import Config
from fedmental.errors import InputError
from fedmental.features.classes import Classes
from fedmental.features.featurisers import own_vectors
from fedmental.features.hiding import hidden_fields
from fedmental.records.surveys.answers import answer_text
from fedmental.records.surveys.items import items_of
from fedmental.records.surveys.schema import Schema
from fedmental.records.surveys.survey import Sample, Topic

_spelt = cache(answer_text)


@dataclass(frozen=True)
class Columns(Dataset):
    samples: Sequence[Sample]
    tensors: dict[str, torch.Tensor]
    model_arguments: dict[str, Any]

    def __len__(self) -> int:
        return len(self.samples)

    @cached_property
    def own_labels(self) -> NDArray[np.int64]:
        """Among each sample's own outcome's answers."""
        return np.array([sample.label for sample in self.samples], dtype=np.int64)

    @cached_property
    def labels(self) -> torch.Tensor:
        """Among all outcomes' classes."""
        return self.tensors["allowed"].int().argmax(dim=1) + torch.from_numpy(self.own_labels)

    @cached_property
    def rows_by_topic(self) -> dict[Topic, list[int]]:
        rows: dict[Topic, list[int]] = {}
        for row, sample in enumerate(self.samples):
            rows.setdefault(sample.topic, []).append(row)
        return rows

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
    classes = Classes.of(schemas, config)
    tensors = {"vectors": vectors, "allowed": classes.allowed(samples)}
    arguments = {"num_features": vectors.shape[1], "num_classes": sum(classes.sizes)}
    return OwnColumns(samples, tensors, arguments)


def make_columns(samples: Sequence[Sample], schemas: Sequence[Schema], config: Config) -> Columns:
    items = items_of(schemas, config.features.share_items)
    for item in items:
        if not (item.answers or item.number):
            survey, field = next(iter(item.fields.items()))
            raise InputError(
                f"{survey}: a tabular model cannot read the free text in {field!r}. "
                "Move that column to the schema's `drop`."
            )
    coded = [item for item in items if item.answers]
    numeric = [item for item in items if item.number]
    codes = [{answer_text(one): at for at, one in enumerate(item.answers, 1)} for item in coded]
    # Code 0 is a blank. Where a shared item was never asked, it gets a last code of its own.
    has_unasked = [1 < len(item.fields) < len(schemas) for item in (*coded, *numeric)]
    sizes = [len(item.answers) + 1 for item in coded] + [2] * len(numeric)
    sizes = [size + 1 if more else size for size, more in zip(sizes, has_unasked, strict=True)]

    classes = Classes.of(schemas, config)
    categories = []
    numbers = []
    for sample, group in zip(samples, classes.groups_of(samples), strict=True):
        survey = sample.topic.survey.name
        known = sample.known(hidden_fields(sample.topic, config))
        answers = [known.get(item.fields.get(survey, "")) for item in coded]
        given = [known.get(item.fields.get(survey, "")) for item in numeric]
        row = [own[_spelt(one)] if one else 0 for one, own in zip(answers, codes, strict=True)]
        row += [int(value is not None) for value in given]
        for at, item in enumerate((*coded, *numeric)):
            if has_unasked[at] and survey not in item.fields:
                row[at] = sizes[at] - 1
        categories.append([group, *row])
        # Tames large numbers with nothing fitted on respondents.
        numbers.append([math.asinh(float(value or 0)) for value in given])
    tensors = {
        "categories": torch.tensor(categories),
        "numbers": torch.tensor(numbers),
        "allowed": classes.allowed(samples),
    }
    arguments = {
        "cardinalities": [len(classes.groups), *sizes],
        "num_numbers": len(numeric),
        "num_classes": sum(classes.sizes),
    }
    return Columns(samples, tensors, arguments)
