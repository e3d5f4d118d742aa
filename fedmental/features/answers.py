"""Survey samples as one-hot answers, for a linear model. The layout follows from the schemas alone.

Each question has a column for each answer, and one for a blank. A number is shared between the two
knots on either side of it. A question that is hidden, or that a survey never asked, is not `shown`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
import torch
from numpy.typing import NDArray

from fedmental.config.settings import Config
from fedmental.features.classes import Classes
from fedmental.features.columns import Columns
from fedmental.features.hiding import hidden_fields
from fedmental.records.surveys.answers import answer_text
from fedmental.records.surveys.items import items_of
from fedmental.records.surveys.schema import Schema
from fedmental.records.surveys.survey import Sample, Topic

BLANK = "(blank)"

_KNOTS_IN_A_RANGE = 5
# With no range to go by, these suit a count, an age or an income alike.
_UNBOUNDED_KNOTS = (-100, -10, -1, 0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 1e3, 1e4, 3e4, 1e5, 1e6)


@dataclass(frozen=True)
class Field:
    """One item's columns. It has `answers` or `knots`. `asked_as` is its field in each survey."""

    name: str
    asked_as: dict[str, str]
    answers: tuple[str, ...]
    knots: tuple[float, ...]

    @property
    def columns(self) -> list[str]:
        return [*self.answers, *(f"{knot:g}" for knot in self.knots), BLANK]

    def encode(self, given: Sequence[str | None]) -> NDArray[np.float32]:
        identity = np.eye(len(self.columns), dtype=np.float32)
        if self.answers:
            spelt = list(map(answer_text, self.answers))
            place = {one: spelt.index(answer_text(one)) if one else -1 for one in set(given)}
            return identity[[place[answer] for answer in given]]
        is_blank = np.array([answer is None for answer in given], dtype=bool)
        numbers = [float(answer or 0) for answer in given]
        shares = [np.interp(numbers, self.knots, row[:-1]) * ~is_blank for row in identity[:-1]]
        return np.column_stack([*shares, is_blank]).astype(np.float32)


def fields_of(schemas: Sequence[Schema], shared: bool = True) -> list[Field]:
    """All but free text."""
    return [
        Field(item.name, item.fields, item.answers, _knots(*item.number) if item.number else ())
        for item in items_of(schemas, shared)
        if item.answers or item.number
    ]


def _knots(low: float, high: float) -> tuple[float, ...]:
    ends = [end for end in (low, high) if np.isfinite(end)]
    if len(ends) == 2:
        return tuple(np.linspace(low, high, _KNOTS_IN_A_RANGE).tolist())
    return tuple(sorted({*ends, *(knot for knot in _UNBOUNDED_KNOTS if low < knot < high)}))


def make_answers(samples: Sequence[Sample], schemas: Sequence[Schema], config: Config) -> Columns:
    fields = fields_of(schemas, config.features.share_items)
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
            np.any([_shown(fields, topic, config) for topic in group], axis=0).tolist()
            for group in classes.groups
        ],
    }
    columns = Columns(samples, tensors, arguments)
    for topic, rows in columns.rows_by_topic.items():
        survey = topic.survey
        by_field = list(zip(*(samples[row].respondent.answers for row in rows), strict=True))
        own = np.zeros((len(rows), edges[-1]), dtype=np.float32)
        is_shown = _shown(fields, topic, config)
        placed = zip(fields, edges[:-1], edges[1:], strict=True)
        for field, start, stop in compress(placed, is_shown):
            own[:, start:stop] = field.encode(
                by_field[survey.positions[field.asked_as[survey.name]]]
            )
        vectors[rows] = torch.from_numpy(own)
        shown[rows] = torch.from_numpy(np.repeat(is_shown, sizes))
    return columns


def _shown(fields: Sequence[Field], topic: Topic, config: Config) -> list[bool]:
    unseen = {None, *hidden_fields(topic, config)}
    return [field.asked_as.get(topic.survey.name) not in unseen for field in fields]
