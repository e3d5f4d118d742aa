"""Find the survey files, match each to a schema, and drop optional questions that it lacks."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedmental.config.sections import MAX_SITES
from fedmental.config.settings import DataSettings
from fedmental.data.corpus import Notes, first_few
from fedmental.data.files import (
    FURTHER_SUFFIXES,
    SYSTEM_FILES,
    TABLE_SUFFIXES,
    data_paths,
    only_table,
    table_suffix,
)
from fedmental.data.headers import column_key, plain
from fedmental.data.surveys.schema import MAX_NAME_CHARACTERS, Question, Schema
from fedmental.data.surveys.sheet import Sheet
from fedmental.errors import InputError

_PACKED = {".gz", ".bz2", ".xz", ".zip"}
_CODEBOOK = re.compile("codebook|datadictionary")

_SHARE_TO_RECOGNISE = 0.6


def survey_tables(settings: DataSettings, notes: Notes) -> list[Path]:
    """List the survey tables in the order of the paths, with a folder's sorted by name."""
    tables = [table for path in data_paths(settings) for table in tables_in(path, settings, notes)]
    if len({table.resolve() for table in tables}) < len(tables):
        raise InputError("--data.path names the same table twice. Give each one once.")
    if len(tables) > MAX_SITES:
        raise InputError(f"--data.path: over {MAX_SITES:,} tables. Give fewer.")
    return tables


def tables_in(path: Path, settings: DataSettings, notes: Notes) -> list[Path]:
    """List a path's tables: the file itself, or every table in a folder except its codebook."""
    if settings.reader or not path.is_dir():
        return [only_table(path, settings)]
    entries = sorted(one for one in path.iterdir() if not one.name.startswith(SYSTEM_FILES))
    files = [one for one in entries if not (one.is_dir() or _CODEBOOK.search(column_key(one.name)))]
    surveys = [one for one in files if table_suffix(one) in TABLE_SUFFIXES]
    surveys = surveys or [one for one in files if table_suffix(one) in FURTHER_SUFFIXES]
    if not surveys:
        raise InputError(
            f"{path}: the folder holds no survey table, such as a CSV or xlsx file. Give the file "
            "itself, or a list such as --data.path '[a.csv, b.csv]'."
        )
    if listed := first_few([one.name for one in sorted(set(entries) - set(surveys))]):
        notes.warnings.append(f"{path.name}: not read, as codebooks or not tables: {listed}.")
    return surveys


@dataclass(frozen=True)
class Header:
    """A file's column names, to be compared with schemas.

    `keys` are the normalised names. Unless `labelled`, the file needs no outcome columns.
    """

    path: Path
    keys: frozenset[str]
    labelled: bool = True

    def fits(self, schema: Schema) -> bool:
        """Whether the file has every column that the schema requires."""
        needed = set(schema.required)
        if not self.labelled:
            needed -= set(map(schema.field_of, schema.outcomes))
        return self.share(schema) > 0 and all(self._has(schema, name) for name in needed)

    def share(self, schema: Schema) -> float:
        """Return the fraction of the schema's required questions that the file has."""
        required = schema.required
        return sum(self._has(schema, name) for name in required) / max(len(required), 1)

    def best(self, schemas: Sequence[Schema]) -> list[Schema]:
        """Return the schemas that match the file best, ties included.

        If none fits, near matches count, so that the error can name the column that is missing.
        """
        fitting = [schema for schema in schemas if self.fits(schema)]
        near = [schema for schema in schemas if self.share(schema) >= _SHARE_TO_RECOGNISE]
        scored = [(self._score(schema), schema) for schema in fitting or near]
        top = max((score for score, _ in scored), default=None)
        return [schema for score, schema in scored if score == top]

    def namesake(self, schemas: Sequence[Schema]) -> Schema | None:
        """Return the one schema that fits and has the file's name, or None."""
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
    """Choose a schema for each file: by name, then by position, then by columns."""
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
    """Choose the schema whose columns match best. Refuses a tie between schemas that differ."""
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
    """Rename schemas that share a name after their files, so that their people's ids stay apart."""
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


def pruned(schema: Schema, sheet: Sheet, notes: Notes) -> Schema:
    """Remove from a schema the optional questions that the file lacks, which were never asked.

    The rest become required, because a run stores this schema and its model reads them all.
    """
    if len(schema.required) == len(schema.questions):
        return schema
    asked = {
        name: question
        for name, question in schema.questions.items()
        if not question.optional or sheet.find(schema.column_of(name)) is not None
    }
    if len(asked) == 1:
        raise InputError(
            f"{sheet.path}, header: has none of the optional questions of {schema.name}, which "
            "leaves nothing to predict from. Check the columns' names, or give another schema."
        )
    doubled = _doubled_items(asked)
    if doubled:
        notes.warnings.append(
            f"{sheet.path.name}: has several columns for one item, so these are read as separate "
            f"questions: {', '.join(doubled)}."
        )
    questions = {
        name: question.model_copy(
            update={"optional": False, "item": None if name in doubled else question.item}
        )
        for name, question in asked.items()
    }
    return schema.model_copy(update={"questions": questions})


def _doubled_items(asked: dict[str, Question]) -> list[str]:
    """List the optional questions that share an item with another.

    A file that joins several waves can have an item under both its old name and its new one.
    """
    items = {name: plain(one.item) for name, one in asked.items() if one.item and one.optional}
    uses = Counter(items.values())
    return [name for name, item in items.items() if uses[item] > 1]


def file_names(paths: Sequence[Path]) -> list[str]:
    """Name files by the shortest endings of their paths that differ, ignoring letter case."""
    choices = [endings(path) for path in paths]
    for depth in range(max(map(len, choices))):
        names = [own[min(depth, len(own) - 1)] for own in choices]
        if len({name.casefold() for name in names}) == len(names):
            break
    seen: dict[str, Path] = {}
    for path, name in zip(paths, names, strict=True):
        other = seen.setdefault(name.casefold(), path)
        if other != path:
            raise InputError(
                f"{path}: would have the same name as {other}. If they are copies, give one. "
                "Otherwise rename one."
            )
    for path, name in zip(paths, names, strict=True):
        if len(name) > MAX_NAME_CHARACTERS:
            raise InputError(
                f"{path}: a survey's name has at most {MAX_NAME_CHARACTERS} characters. Give the "
                "file a short name of its own."
            )
    return names


def endings(path: Path) -> list[str]:
    """List a file's possible names, shortest first: `data`, `north-data`, and so on."""
    unpacked = Path(path.stem) if path.suffix.lower() in _PACKED else path
    stem = unpacked.stem if unpacked.suffix[1:].isalpha() else unpacked.name
    parts = [*path.absolute().parts[1:-1], stem]
    return ["-".join(parts[-depth:]) for depth in range(1, len(parts) + 1)]


def slug(name: str) -> str:
    """Convert a name to lower-case words joined by hyphens."""
    return re.sub(r"\W+", "-", name.casefold()).strip("-")
