"""Decide which schema reads each file, from the files' names and headers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedmental.errors import InputError
from fedmental.records.corpus import Notes
from fedmental.records.headers import column_key
from fedmental.records.surveys.schema import Schema
from fedmental.records.surveys.tables import endings, file_names, slug

_SHARE_TO_RECOGNISE = 0.6


@dataclass(frozen=True)
class Header:
    """`keys` are those of the file's columns. Unless `labelled`, it needs no outcomes."""

    path: Path
    keys: frozenset[str]
    labelled: bool = True

    def fits(self, schema: Schema) -> bool:
        needed = set(schema.required)
        if not self.labelled:
            needed -= set(map(schema.field_of, schema.outcomes))
        return self.share(schema) > 0 and all(self._has(schema, name) for name in needed)

    def share(self, schema: Schema) -> float:
        required = schema.required
        return sum(self._has(schema, name) for name in required) / len(required)

    def best(self, schemas: Sequence[Schema]) -> list[Schema]:
        """All that are as good as any. One that lacks a column can then be refused by name."""
        fitting = [schema for schema in schemas if self.fits(schema)]
        near = [schema for schema in schemas if self.share(schema) >= _SHARE_TO_RECOGNISE]
        scored = [(self._score(schema), schema) for schema in fitting or near]
        top = max((score for score, _ in scored), default=None)
        return [schema for score, schema in scored if score == top]

    def namesake(self, schemas: Sequence[Schema]) -> Schema | None:
        """The one schema that fits and is called as the file is."""
        for ending in reversed(endings(self.path)):
            for spelt in (str, slug):
                name = spelt(ending)
                named = [one for one in schemas if spelt(one.name) == name and self.fits(one)]
                if name and len(named) == 1:
                    return named[0]
        return None

    def _has(self, schema: Schema, question: str) -> bool:
        return column_key(schema.column_of(question)) in self.keys

    def _score(self, schema: Schema) -> tuple[float, int]:
        present = sum(self._has(schema, name) for name in schema.questions)
        share = 1.0 if self.fits(schema) else self.share(schema)
        return share, present


def match_schemas(
    headers: Sequence[Header], given: Sequence[Schema], known: Sequence[Schema], notes: Notes
) -> list[Schema]:
    """A schema a file: by name, then by position, then by columns."""
    named = [header.namesake(given) for header in headers]
    left = [header for header, schema in zip(headers, named, strict=True) if schema is None]
    free = [schema for schema in given if not any(schema is taken for taken in named)]
    is_paired = len(headers) == len(given) and len(left) == len(free)
    if is_paired and all(map(Header.fits, left, free)):
        others = iter(free)
    else:
        others = (_by_columns(header, given, known, notes) for header in left)
    return [schema or next(others) for schema in named]


def _by_columns(
    header: Header, given: Sequence[Schema], known: Sequence[Schema], notes: Notes
) -> Schema:
    candidates = [schema for schema in given if header.fits(schema)] or [*given, *known]
    best = header.best(candidates)
    if not best:
        raise InputError(
            f"{header.path}, header: fits none of the schemas {_names(candidates)}. Draft one with "
            "`fedmental schema PATH --outcome COLUMN`, and give it as --data.schema."
        )
    first = best[0]
    if len(best) == 1 or not header.fits(first):
        return first
    remedy = "Name the file after its schema, or give one schema a file, in the same order"
    if not header.labelled:
        remedy = "Choose one with --data.surveys"
    if any(schema.renamed(first.name) != first for schema in best):
        raise InputError(
            f"{header.path}, header: fits the schemas {_names(best)} equally well, and they "
            f"differ. {remedy}."
        )
    notes.warnings.append(
        f"{header.path.name}: fits the schemas {_names(best)} alike, and is read as {first.name}. "
        f"{remedy}."
    )
    return first


def _names(schemas: Sequence[Schema]) -> str:
    return ", ".join(schema.name for schema in schemas)


def named_apart(paths: Sequence[Path], schemas: Sequence[Schema]) -> list[Schema]:
    """Files whose schemas have one name take their own, so that their people's ids stay apart."""
    uses = Counter(schema.name for schema in schemas)
    sharing = [path for path, schema in zip(paths, schemas, strict=True) if uses[schema.name] > 1]
    names = dict(zip(sharing, file_names(sharing), strict=True)) if sharing else {}
    kept = {name.casefold() for name, count in uses.items() if count == 1}
    for path, name in names.items():
        if name.casefold() in kept:
            raise InputError(f"{path}: another file is the survey {name}. Rename this one.")
    return [
        schema.renamed(names[path]) if path in names else schema
        for path, schema in zip(paths, schemas, strict=True)
    ]
