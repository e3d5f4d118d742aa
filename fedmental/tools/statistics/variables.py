"""Lay out everybody's answers as one table of numbers. The schemas alone fix its columns."""

import difflib
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fedmental.data.headers import column_key
from fedmental.data.surveys.answers import answer_text, as_number
from fedmental.data.surveys.items import items_of
from fedmental.data.surveys.loading import links_by_answers
from fedmental.data.surveys.schema import Schema
from fedmental.data.surveys.survey import Respondent, Survey
from fedmental.errors import InputError
from fedmental.features.examples import Examples
from fedmental.metrics.decision import Array

SITE = "site"

Reader = Callable[[Survey, Respondent], str | float | None]
Rows = list[tuple[Survey, Respondent]]
_Values = list[str | float | None]


@dataclass(frozen=True)
class Variable:
    """A question, a scale's total, or a column to group by.

    It has a column for each of its `answers`. A number has one for its value and one that says
    whether it was given. Both end with a column for a blank. `surveys` are those that ask it, or
    empty if all do.
    """

    name: str
    other_names: tuple[str, ...]
    answers: tuple[str, ...]
    bounds: tuple[float, float] | None
    read: Reader
    surveys: Collection[str] = ()

    def is_in(self, survey: Survey) -> bool:
        """Whether a survey asks it."""
        return not self.surveys or survey.name in self.surveys

    @property
    def width(self) -> int:
        """How many columns it has."""
        return (len(self.answers) or 2) + 1

    @property
    def values(self) -> list[float] | None:
        """The numbers that its answers are, if it is a rating or a count with over two of them."""
        numbers = [as_number(answer_text(one)) for one in self.answers]
        return (
            [one for one in numbers if one is not None]
            if len(numbers) > 2 and None not in numbers
            else None
        )

    @property
    def scaling(self) -> tuple[float, float] | None:
        """The middle of its range and half that range's length, if it is a number with one."""
        low, high = self.bounds or (min(self.values or [-np.inf]), max(self.values or [np.inf]))
        return ((low + high) / 2, (high - low) / 2) if np.isfinite([low, high]).all() else None

    def encode(self, given: Sequence[str | float | None]) -> Array:
        """Return these answers' rows."""
        if self.bounds:
            return np.array(
                [(0, 0, 1) if one is None else (float(one), 1, 0) for one in given], float
            )
        spelt = {answer_text(one): at for at, one in enumerate(self.answers)}
        place = {one: -1 if one is None else spelt[answer_text(one)] for one in set(given)}
        return np.eye(self.width)[[place[one] for one in given]]


class Layout:
    """The variables of some surveys, and where each one's columns are.

    `questions` are those of the schemas. `sites` are the names that the variable `site` may have,
    and by default the surveys'. `extra` are further variables.
    """

    def __init__(
        self, schemas: Sequence[Schema], sites: Sequence[str] = (), extra: Sequence[Variable] = ()
    ) -> None:
        self.schemas = schemas
        self.questions = [*_questions(schemas), *_totals(schemas)]
        self.is_public = all(schema.public for schema in schemas)
        names = tuple(sites or (schema.name for schema in schemas))
        self.site = Variable(
            SITE, (), names, None, lambda survey, one: (one.site or None) if sites else survey.name
        )
        self.variables = [*self.questions, *extra, self.site]
        stops = np.cumsum([one.width for one in self.variables]).tolist()
        self._columns = {
            id(one): slice(stop - one.width, stop)
            for one, stop in zip(self.variables, stops, strict=True)
        }
        self.width = stops[-1]

    def columns(self, variable: Variable) -> slice:
        """Return a variable's columns."""
        return self._columns[id(variable)]

    def vector(self, variable: Variable, values: Sequence[float]) -> Array:
        """Return a vector as wide as the table, with these values at a variable's columns."""
        vector = np.zeros(self.width)
        vector[self.columns(variable)] = values
        return vector

    def find(self, name: str, option: str) -> Variable:
        """Return the variable with this name.

        Raises InputError, with the nearest, if there is none.
        """
        for key in (str.casefold, column_key):
            found = [
                one for one in self.variables if key(name) in map(key, (one.name, *one.other_names))
            ]
            found = [one for one in found if one is not self.site] or found
            if len(found) == 1:
                return found[0]
            if found:
                raise InputError(
                    f"{option}: the surveys ask {name!r} in different ways. If it is one question, "
                    "draft them with `fedmental schema PATH --out schemas`, give it the same "
                    "`item` and kind of answers in each, and give --data.schema schemas."
                )
        near = difflib.get_close_matches(name, [one.name for one in self.variables])
        hint = f" The nearest are {', '.join(map(repr, near))}." if near else ""
        raise InputError(
            f"{option}: no schema has a closed question or a number named {name!r}.{hint} If the "
            "schema drops that column, draft it again with --keep."
        )

    def people(self, everybody: Sequence[Rows], joined: Sequence[Variable] = ()) -> Examples:
        """Return these people as clients. One who gave no answer at all sends nothing.

        Where a row's survey does not ask one of `joined`, the person's other surveys supply it.
        """
        wanted = [at for at, one in enumerate(self.variables) if any(one is own for own in joined)]
        lines: list[_Values] = [[None] * len(self.variables)]
        held = []
        for rows in everybody:
            read = [
                (survey, [variable.read(survey, one) for variable in self.variables])
                for survey, one in rows
                if any(one.answers)
            ]
            start = len(lines)
            for survey, values in read:
                lacking = [at for at in wanted if not self.variables[at].is_in(survey)]
                lines += self._filled(values, lacking, read)
            # The blank first line carries what somebody sends for all their rows together.
            held.append([*range(start, len(lines)), *[0] * (len(lines) - start > 1)])
        columns = zip(self.variables, zip(*lines, strict=True), strict=True)
        inputs: Any = _Table(torch.from_numpy(np.hstack([one.encode(own) for one, own in columns])))
        keys = [f"{rows[0][0].name}:{rows[0][1].key}" for rows in everybody]
        return Examples(inputs).grouped(held, keys)

    def _filled(
        self, values: _Values, lacking: list[int], read: list[tuple[Survey, _Values]]
    ) -> Iterator[_Values]:
        """Yield a row once for each way in which its person's other rows give what it lacks.

        Rows that agree with it on every question that both answer, such as the visit, come first.
        """
        if not lacking:
            yield values
            return
        others = [(survey, own) for survey, own in read if own[lacking[0]] is not None]
        agreeing = [
            (survey, own)
            for survey, own in others
            if all(a == b or None in (a, b) for a, b in zip(values[:-1], own, strict=False))
        ]
        ways = dict.fromkeys(
            tuple((at, own[at]) for at in lacking if self.variables[at].is_in(survey))
            for survey, own in agreeing or others
        )
        for way in map(dict, ways or [((lacking[0], None),)]):
            filled = [way.get(at, value) for at, value in enumerate(values)]
            yield from self._filled(filled, [at for at in lacking if at not in way], read)


@dataclass(frozen=True)
class _Table:
    rows: torch.Tensor

    def __getitem__(self, rows: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
        return self.rows[rows], torch.zeros(len(rows), dtype=torch.int64)


def rows_by_person(surveys: Sequence[Survey]) -> list[Rows]:
    """Return each person's rows. A cross join's further rows are no further answers, and are left.

    A `same_person` that names questions links people between surveys. Within one it can join
    different people by chance, so there they are told apart by their ids.
    """
    found: dict[object, Rows] = {}
    first_seen: dict[str, tuple[Survey, object]] = {}
    for survey in surveys:
        is_crossed = bool(survey.schema.crossed_with)
        by_id = links_by_answers(survey) and not is_crossed
        for one in survey.counted:
            own = (survey.name, one.id) if by_id else one.person
            first, key = first_seen.setdefault(one.person, (survey, own))
            rows = found.setdefault(own if first is survey else key, [])
            if not (is_crossed and rows and rows[-1][0] is survey):
                rows.append((survey, one))
    return list(found.values())


def _questions(schemas: Sequence[Schema]) -> list[Variable]:
    by_name = {schema.name: schema for schema in schemas}
    items = [item for item in items_of(schemas) if item.answers or item.number]
    names = [item.name for item in items]
    variables = []
    for item in items:

        def read(
            survey: Survey, one: Respondent, fields: dict[str, str] = item.fields
        ) -> str | None:
            field = fields.get(survey.name)
            return None if field is None else one.answers[survey.positions[field]]

        outcomes = (
            name
            for survey, field in item.fields.items()
            for name in by_name[survey].outcomes
            if by_name[survey].field_of(name) == field
        )
        name = (
            item.name if names.count(item.name) == 1 else f"{item.name} ({', '.join(item.fields)})"
        )
        others = (item.name, *item.fields.values(), *outcomes)
        variables.append(Variable(name, others, item.answers, item.number, read, item.fields))
    return variables


def _totals(schemas: Sequence[Schema]) -> list[Variable]:
    """Return each scale's sum of its items' positions. `PHQ-9 positive` gives `PHQ-9 total`."""
    items: dict[str, dict[str, dict[str, list[str]]]] = {}
    for schema in schemas:
        for name, scale in schema.scales.items():
            own = items.setdefault(re.sub(r"( positive| severity|>=\d+)$", "", name), {})
            own[schema.name] = {item: schema.answers_of(item) for item in scale.items}
    fields = {field for schema in schemas for field in schema.fields}
    variables = []
    for name, by_survey in items.items():

        def read(survey: Survey, one: Respondent, by_survey: Any = by_survey) -> float | None:
            given = [
                (one.answers[survey.positions[item]], own)
                for item, own in by_survey.get(survey.name, {}).items()
            ]
            is_whole = given and all(answer is not None for answer, _ in given)
            return sum(own.index(answer) for answer, own in given) if is_whole else None

        most = max(sum(len(one) - 1 for one in own.values()) for own in by_survey.values())
        others = () if name in fields else (name,)
        variables.append(Variable(f"{name} total", others, (), (0, most), read, by_survey))
    return variables
