"""Turn survey samples into a tabular or linear model's inputs. The schemas alone fix the layout.

`make_columns` is for tabular models: each item is a column, and one more says which outcome is
asked.

`make_answers` is for linear models: each item has a column for each answer, and one for a blank. A
number is shared between the two knots on either side of it. A question that is hidden, or that a
survey never asked, is not `shown`.

`make_own_columns` runs a user's own featuriser.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import compress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from fedmental.config.settings import Config
from fedmental.data.surveys.answers import answer_text
from fedmental.data.surveys.items import items_of, outcome_groups
from fedmental.data.surveys.schema import Schema
from fedmental.data.surveys.survey import Sample, Survey, Topic
from fedmental.errors import InputError
from fedmental.features.featurisers import own_arguments, own_vectors
from fedmental.privacy.mechanism import mechanism_of

_normalised = cache(answer_text)

BLANK = "(blank)"

_KNOTS_IN_A_RANGE = 5
# With no range to go by, these suit a count, an age or an income alike.
_UNBOUNDED_KNOTS = (-100, -10, -1, 0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 1e3, 1e4, 3e4, 1e5, 1e6)


@dataclass(frozen=True)
class Classes:
    """A model's output classes: one set for each group of outcomes that share them.

    The outcomes in `groups` are built from the schemas, and have no respondents.
    """

    groups: list[list[Topic]]

    @classmethod
    def of(cls, schemas: Sequence[Schema], config: Config) -> "Classes":
        """Group the schemas' outcomes as `--features.share_items` asks."""
        topics = {one.name: one for schema in schemas for one in Survey(schema, "", []).topics}
        groups = outcome_groups(schemas, config.features.share_items)
        return cls([[topics[name] for name in group] for group in groups])

    @property
    def sizes(self) -> list[int]:
        """The number of classes in each group."""
        return [len(group[0].answers) for group in self.groups]

    def groups_of(self, samples: Sequence[Sample]) -> list[int]:
        """Return the index of each sample's group."""
        number = {topic.name: at for at, group in enumerate(self.groups) for topic in group}
        return [number[sample.topic.name] for sample in samples]

    def allowed(self, samples: Sequence[Sample]) -> torch.Tensor:
        """Return a mask with a row a sample, which is True at its own outcome's classes."""
        group_of_class = np.repeat(np.arange(len(self.groups)), self.sizes)
        return torch.from_numpy(np.array(self.groups_of(samples))[:, None] == group_of_class)


@dataclass(frozen=True)
class SampleRows(Dataset):
    """Survey samples, a row each."""

    samples: Sequence[Sample]

    def __len__(self) -> int:
        return len(self.samples)

    @cached_property
    def own_labels(self) -> NDArray[np.int64]:
        """Each sample's label, as an index among its own outcome's answers."""
        return np.array([sample.label for sample in self.samples], dtype=np.int64)

    @cached_property
    def rows_by_topic(self) -> dict[Topic, list[int]]:
        """The rows of each outcome's samples."""
        rows: dict[Topic, list[int]] = {}
        for row, sample in enumerate(self.samples):
            rows.setdefault(sample.topic, []).append(row)
        return rows


@dataclass(frozen=True)
class Columns(SampleRows):
    """Survey samples as named tensors."""

    tensors: dict[str, torch.Tensor]
    model_arguments: dict[str, Any]

    @cached_property
    def labels(self) -> torch.Tensor:
        """Each sample's label, as an index among all outcomes' classes."""
        return self.tensors["allowed"].int().argmax(dim=1) + torch.from_numpy(self.own_labels)

    def take(self, rows: Sequence[int]) -> Any:
        """Return the model's inputs for these rows."""
        index = torch.tensor(list(rows), dtype=torch.int64)
        return {name: tensor[index] for name, tensor in self.tensors.items()}

    def __getitem__(self, rows: Sequence[int]) -> tuple[Any, torch.Tensor]:
        return self.take(rows), self.labels[torch.tensor(list(rows), dtype=torch.int64)]


def make_columns(samples: Sequence[Sample], schemas: Sequence[Schema], config: Config) -> Columns:
    """Encode samples as category codes and numbers, for a model such as the FT-Transformer."""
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
        row = [own[_normalised(one)] if one else 0 for one, own in zip(answers, codes, strict=True)]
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


@dataclass(frozen=True)
class Field:
    """One item's columns in a linear model.

    It has either `answers` or `knots`. `asked_as` maps each survey to the item's field there.
    """

    name: str
    asked_as: dict[str, str]
    answers: tuple[str, ...]
    knots: tuple[float, ...]

    @property
    def columns(self) -> list[str]:
        """The columns' names: each answer or knot, then the blank."""
        return [*self.answers, *(f"{knot:g}" for knot in self.knots), BLANK]

    def encode(self, given: Sequence[str | None]) -> NDArray[np.float32]:
        """Encode answers one-hot, or numbers by linear interpolation between the knots."""
        identity = np.eye(len(self.columns), dtype=np.float32)
        if self.answers:
            spelt = list(map(answer_text, self.answers))
            place = {one: spelt.index(answer_text(one)) if one else -1 for one in set(given)}
            return identity[[place[answer] for answer in given]]
        is_blank = np.array([answer is None for answer in given], dtype=bool)
        numbers = [float(answer or 0) for answer in given]
        shares = [np.interp(numbers, self.knots, row[:-1]) * ~is_blank for row in identity[:-1]]
        return np.column_stack([*shares, is_blank]).astype(np.float32)


def make_answers(
    samples: Sequence[Sample],
    schemas: Sequence[Schema],
    config: Config,
    fields: Sequence[Field] = (),
) -> Columns:
    """Encode samples one-hot for a linear model, with a mask of the columns that are shown.

    `fields` replace the schemas' own.
    """
    fields = fields or fields_of(schemas, config.features.share_items)
    classes = Classes.of(schemas, config)
    sizes = [len(field.columns) for field in fields]
    edges = np.cumsum([0, *sizes])
    vectors = torch.zeros(len(samples), edges[-1])
    shown = torch.zeros(vectors.shape, dtype=torch.bool)
    tensors = {"vectors": vectors, "shown": shown, "allowed": classes.allowed(samples)}
    arguments = {
        "num_features": int(edges[-1]),
        "num_classes": sum(classes.sizes),
        "answer_groups": sizes,
        "class_groups": classes.sizes,
        "shown_groups": [
            np.any([shown_fields(fields, topic, config) for topic in group], axis=0).tolist()
            for group in classes.groups
        ],
    }
    columns = Columns(samples, tensors, arguments)
    for topic, rows in columns.rows_by_topic.items():
        survey = topic.survey
        by_field = list(zip(*(samples[row].respondent.answers for row in rows), strict=True))
        own = np.zeros((len(rows), edges[-1]), dtype=np.float32)
        is_shown = shown_fields(fields, topic, config)
        placed = zip(fields, edges[:-1], edges[1:], strict=True)
        for field, start, stop in compress(placed, is_shown):
            own[:, start:stop] = field.encode(
                by_field[survey.positions[field.asked_as[survey.name]]]
            )
        vectors[rows] = torch.from_numpy(own)
        shown[rows] = torch.from_numpy(np.repeat(is_shown, sizes))
    return columns


def fields_of(schemas: Sequence[Schema], shared: bool = True) -> list[Field]:
    """Return the columns of every item that is not free text."""
    return [
        Field(item.name, item.fields, item.answers, _knots(*item.number) if item.number else ())
        for item in items_of(schemas, shared)
        if item.answers or item.number
    ]


def _knots(low: float, high: float) -> tuple[float, ...]:
    """Space knots evenly over a finite range, and about geometrically over an unbounded one."""
    ends = [end for end in (low, high) if np.isfinite(end)]
    if len(ends) == 2:
        return tuple(np.linspace(low, high, _KNOTS_IN_A_RANGE).tolist())
    return tuple(sorted({*ends, *(knot for knot in _UNBOUNDED_KNOTS if low < knot < high)}))


def shown_fields(fields: Sequence[Field], topic: Topic, config: Config) -> list[bool]:
    """Say for each field whether this outcome's survey asks it and the config leaves it visible."""
    unseen = {None, *hidden_fields(topic, config)}
    return [field.asked_as.get(topic.survey.name) not in unseen for field in fields]


class OwnColumns(Columns):
    """Survey samples as the vectors of a user's own featuriser.

    The model gets plain vectors, and is scored among each outcome's own answers.
    """

    def take(self, rows: Sequence[int]) -> Any:
        """Return the vectors of these rows."""
        return self.tensors["vectors"][list(rows)]


def make_own_columns(
    samples: Sequence[Sample], schemas: Sequence[Schema], config: Config
) -> OwnColumns:
    """Run the user's featuriser on each sample's visible answers."""
    texts = [sample.lines(hidden_fields(sample.topic, config)) for sample in samples]
    vectors = own_vectors(texts, config.features)
    classes = Classes.of(schemas, config)
    tensors = {"vectors": vectors, "allowed": classes.allowed(samples)}
    arguments = own_arguments(config.features) | {"num_classes": sum(classes.sizes)}
    return OwnColumns(samples, tensors, arguments)


def hidden_fields(topic: Topic, config: Config) -> set[str]:
    """Return the fields that the config leaves out of the input for this outcome."""
    # One sample's input would otherwise carry the label of the respondent's next.
    all_outcomes = config.data.hide_outcomes or config.split.labels == "client"
    hidden = topic.hidden(all_outcomes, config.data.hide_own_items)
    if hides_unbounded(config):
        questions = topic.survey.schema.questions
        hidden |= {name for name, question in questions.items() if not question.is_bounded}
    return hidden


def hides_unbounded(config: Config) -> bool:
    """Whether the privacy mechanism requires hiding free text and unbounded numbers.

    Those can be neither randomised nor synthesised.
    """
    return mechanism_of(config).replaces_answers
