"""Survey samples as one-hot answers, for a linear model. The layout follows from the schemas alone.

Each question has a column for each answer, and one for a blank. A number is shared between the two
knots on either side of it. A question that is hidden, or is another survey's, is not `shown`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, groupby

import numpy as np
import torch
from numpy.typing import NDArray

from fedmental.config.settings import Config
from fedmental.features.columns import Columns, allowed_classes, topic_of_each_class
from fedmental.features.hiding import hidden_fields
from fedmental.records.surveys.schema import Schema
from fedmental.records.surveys.survey import Sample, Survey, Topic

BLANK = "(blank)"

_KNOTS_IN_A_RANGE = 5
# With no range to go by, these suit a count, an age or an income alike.
_UNBOUNDED_KNOTS = (-100, -10, -1, 0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 1e3, 1e4, 3e4, 1e5, 1e6)


@dataclass(frozen=True)
class Field:
    """One question's columns. It has `answers` or `knots`."""

    survey: str
    name: str
    answers: tuple[str, ...]
    knots: tuple[float, ...]

    @property
    def columns(self) -> list[str]:
        return [*self.answers, *(f"{knot:g}" for knot in self.knots), BLANK]

    def encode(self, given: Sequence[str | None]) -> NDArray[np.float32]:
        identity = np.eye(len(self.columns), dtype=np.float32)
        if self.answers:
            place = {answer: at for at, answer in enumerate([*self.answers, None])}
            return identity[[place[answer] for answer in given]]
        is_blank = np.array([answer is None for answer in given], dtype=bool)
        numbers = [float(answer or 0) for answer in given]
        shares = [np.interp(numbers, self.knots, row[:-1]) * ~is_blank for row in identity[:-1]]
        return np.column_stack([*shares, is_blank]).astype(np.float32)


def fields_of(schemas: Sequence[Schema]) -> list[Field]:
    """All but free text."""
    fields = []
    for schema in schemas:
        for name in schema.fields:
            answers = tuple(schema.answers_of(name))
            if answers:
                fields.append(Field(schema.name, name, answers, ()))
            elif not schema.questions[name].text:
                fields.append(Field(schema.name, name, (), _knots(schema, name)))
    return fields


def _knots(schema: Schema, name: str) -> tuple[float, ...]:
    question = schema.questions[name]
    assert question.number is not None
    low, high = question.number
    if question.is_bounded:
        return tuple(np.linspace(low, high, _KNOTS_IN_A_RANGE).tolist())
    ends = [end for end in (low, high) if np.isfinite(end)]
    return tuple(sorted({*ends, *(knot for knot in _UNBOUNDED_KNOTS if low < knot < high)}))


def make_answers(samples: Sequence[Sample], schemas: Sequence[Schema], config: Config) -> Columns:
    fields = fields_of(schemas)
    sizes = [len(field.columns) for field in fields]
    edges = np.cumsum([0, *sizes])
    vectors = np.zeros((len(samples), edges[-1]), dtype=np.float32)
    shown = np.zeros(vectors.shape, dtype=bool)
    rows_of: dict[Topic, list[int]] = {}
    for row, sample in enumerate(samples):
        rows_of.setdefault(sample.topic, []).append(row)
    for topic, rows in rows_of.items():
        placed = zip(fields, edges[:-1], edges[1:], strict=True)
        for field, start, stop in compress(placed, _shown(fields, topic, config)):
            at = topic.survey.positions[field.name]
            given = [samples[row].respondent.answers[at] for row in rows]
            vectors[rows, start:stop] = field.encode(given)
            shown[rows, start:stop] = True

    topics = topic_of_each_class(schemas)
    tensors = {
        "vectors": torch.from_numpy(vectors),
        "shown": torch.from_numpy(shown),
        "allowed": allowed_classes(samples, topics),
    }
    arguments = {
        "num_features": int(edges[-1]),
        "num_classes": len(topics),
        "answer_groups": sizes,
        "class_groups": [len(list(own)) for _, own in groupby(topics)],
        "shown_groups": [
            _shown(fields, topic, config)
            for schema in schemas
            for topic in Survey(schema, "", []).topics
        ],
    }
    return Columns(samples, tensors, arguments)


def _shown(fields: Sequence[Field], topic: Topic, config: Config) -> list[bool]:
    hidden = hidden_fields(topic, config)
    return [field.survey == topic.survey.name and field.name not in hidden for field in fields]
