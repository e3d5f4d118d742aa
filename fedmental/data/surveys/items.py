"""Find the questions of several surveys that are one item, and so share a model's weights.

Fields are one item if their schemas give them the same `item`. With none given, they are one if
their names, wordings and answers are all the same.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from fedmental.data.headers import plain
from fedmental.data.surveys.answers import answer_text
from fedmental.data.surveys.schema import Schema
from fedmental.errors import InputError


@dataclass(frozen=True)
class Item:
    """One question, as one or more surveys ask it.

    `fields` maps each survey that asks it to its field there.

    It has `answers`, which are those of all its surveys, or a `number` range that covers theirs, or
    neither if it is free text.
    """

    name: str
    fields: dict[str, str]
    answers: tuple[str, ...]
    number: tuple[float, float] | None


def items_of(schemas: Sequence[Schema], shared: bool = True) -> list[Item]:
    """Group the schemas' fields into items, in order of first appearance.

    Unless `shared`, each field is an item of its own.
    """
    groups: dict[object, list[tuple[Schema, str]]] = {}
    for schema in schemas:
        for field in schema.fields:
            key = _key(schema, field) if shared else (schema.name, field)
            groups.setdefault(key, []).append((schema, field))
    return list(map(_merged, groups.values()))


def outcome_groups(schemas: Sequence[Schema], shared: bool = True) -> list[list[str]]:
    """Group the outcomes that share one set of a model's classes, named as `survey/outcome`.

    Raises InputError if two outcomes are one item but have different answers.
    """
    item_at = {
        place: number
        for number, item in enumerate(items_of(schemas, shared))
        for place in item.fields.items()
    }
    groups: dict[object, list[tuple[Schema, str]]] = {}
    for schema in schemas:
        for outcome in schema.outcomes:
            key = (
                item_at[schema.name, schema.field_of(outcome)] if shared else (schema.name, outcome)
            )
            groups.setdefault(key, []).append((schema, outcome))
    for (first, outcome), *others in groups.values():
        expected = _normalised_answers(first, first.field_of(outcome))
        for schema, other in others:
            if _normalised_answers(schema, schema.field_of(other)) != expected:
                raise InputError(
                    f"{schema.name}: the outcome {other!r} is the same item as {outcome!r} of "
                    f"{first.name}, but has other answers. Word them alike and in the same order, "
                    "with each file's own spellings as their codes."
                )
    return [[f"{schema.name}/{name}" for schema, name in group] for group in groups.values()]


def named_item(schema: Schema, field: str) -> str | None:
    """Return the `item` that a schema gives a field, or gives an outcome `of` that field."""
    outcomes = [one for name, one in schema.outcomes.items() if schema.field_of(name) == field]
    parts = [schema.scales.get(field) or schema.questions[field], *outcomes]
    return next((part.item for part in parts if part.item), None)


def _key(schema: Schema, field: str) -> object:
    """Return a value that is equal for fields that are the same item."""
    named = named_item(schema, field)
    if named:
        return plain(named)
    question = schema.questions.get(field)
    number = tuple(question.number or ()) if question else ()
    return plain(field), plain(schema.wording_of(field)), _normalised_answers(schema, field), number


def _normalised_answers(schema: Schema, field: str) -> tuple[str, ...]:
    return tuple(map(answer_text, schema.answers_of(field)))


def _merged(places: list[tuple[Schema, str]]) -> Item:
    """Merge the fields of one item, combining their answers or their number ranges."""
    first, first_field = places[0]
    name = named_item(first, first_field) or first_field
    fields = {schema.name: field for schema, field in places}
    if len(fields) < len(places):
        twice = next(schema.name for schema, field in places if fields[schema.name] != field)
        raise InputError(f"{twice}: two questions are the item {name!r}. Give one another `item`.")
    answers: dict[str, str] = {}
    ranges = []
    kinds = set()
    for schema, field in places:
        for answer in schema.answers_of(field):
            answers.setdefault(answer_text(answer), answer)
        question = schema.questions.get(field)
        if question and question.number:
            ranges.append(question.number)
        kinds.add((bool(schema.answers_of(field)), bool(question and question.number)))
    if len(kinds) > 1:
        raise InputError(
            f"{', '.join(fields)}: the item {name!r} is not of one kind in all of them. Give it "
            "`answers` everywhere, or a `number` everywhere."
        )
    number = (min(low for low, _ in ranges), max(high for _, high in ranges)) if ranges else None
    return Item(name, fields, tuple(answers.values()), number)
