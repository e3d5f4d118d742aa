"""Read a survey's rows by its schema. An answer that the schema does not know is an error."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from fedmental.data.corpus import Notes
from fedmental.data.headers import cell_text, plain
from fedmental.data.labels import LabelBook
from fedmental.data.people import comparable_id
from fedmental.data.sites import SiteNames, site_key
from fedmental.data.surveys.answers import MISSING, answer_text
from fedmental.data.surveys.cells import CellReaders
from fedmental.data.surveys.ids import IdBook, own_id, rivals_of
from fedmental.data.surveys.schema import Schema
from fedmental.data.surveys.sheet import Previews, Sheet
from fedmental.data.surveys.survey import Respondent, Survey
from fedmental.errors import InputError

_FAILED = "respondents of {} who failed a validity check"
_TIME_OF_DAY = re.compile(r"(?<![\d:])(\d{1,2}):(\d\d)")
_SPREADSHEET_DATE = re.compile(r"[3-5]\d{4}[.,]\d+")  # Days since 1900.


def read_survey(
    sheet: Sheet,
    schema: Schema,
    notes: Notes,
    labelled: bool = True,
    group: str | None = None,
    duplicates: str = "keep",
    site: str | None = None,
    site_names: SiteNames | None = None,
) -> Survey:
    """Read a sheet's rows as respondents, and drop the invalid and the empty ones.

    `group` and `site` name columns. Raises InputError, naming the cell, for an answer that the
    schema does not allow.
    """
    keeps_duplicates = duplicates == "keep" and not schema.crossed_with
    columns = _question_columns(sheet, schema, labelled)
    site_at = _site_column(sheet, schema, site) if site else None
    sites = site_names or SiteNames()
    unknown = _unknown_columns(sheet, schema, site, notes)
    readers = CellReaders(schema, sheet.has_decimal_commas)
    is_box = [bool(question.box) for question in schema.questions.values()]
    is_invalid = _validity_check(sheet, schema, notes)
    person_of = _person_key(sheet, schema, notes if labelled else Notes())
    split_key_of = _split_key(sheet, schema)
    bands_of = band_scorer(schema)
    id_at = sheet.find(schema.id) if schema.id else None
    if schema.id and id_at is None and labelled:
        raise InputError(
            f"{sheet.path}, header: no column named {schema.id!r}. Add it, or if each row is a "
            "different person, remove `id` from the schema."
        )

    group_at, groups = sheet.find(group) if group else None, LabelBook("group")
    if group and group_at is None:
        raise InputError(
            f"{sheet.path}, header: no column named {group!r}. Check --data.group_column."
        )

    places: dict[tuple[str, str], str] = {}

    def blank_respondent(cells: Sequence[Any], count: int) -> Respondent:
        given_id = "" if id_at is None else own_id(cells[id_at])
        name = given_id or f"row-{count}"
        linked = person_of(cells)
        has_site = site_at is not None and site_key(cells[site_at])
        own_site = sites.of(cells[site_at or 0], place) if has_site else ""
        if given_id and (own_site or not site):
            places.setdefault((own_site, given_id), place)
        return Respondent(
            name,
            linked or f"{schema.name}:{name}",
            (None,) * len(schema.fields),
            key=split_key_of(cells) if linked else name,
            site=own_site,
        )

    respondents = []
    blank = []
    ids = IdBook(sheet, id_at)
    rivals = rivals_of(sheet, id_at, set(range(len(sheet.names))) - unknown | {group_at})
    previews = Previews(sheet)
    previews_kept = 0
    for count, (number, cells) in enumerate(sheet.rows, 1):
        place = f"{sheet.path}, {sheet.unit} {number}"
        is_preview = previews.include(cells)
        if is_invalid(cells):
            who = "previews or tests of {}" if is_preview else _FAILED
            notes.drop(who.format(schema.name))
            blank.append(blank_respondent(cells, count))
            continue
        answers: list[str | None] = []
        for at, read in zip(columns, readers.each, strict=True):
            try:
                answers.append(None if at is None else read(cells[at]))
            except (ValueError, TypeError) as error:
                cause = error if isinstance(error, ValueError) else "a list is not an answer"
                raise InputError(
                    f"{place}, column {sheet.names[at or 0]!r}: "
                    f"{cause}. Correct the cell, or the schema's `answers`, `number` or `missing`."
                ) from error
        given = zip(answers, is_box, strict=True)
        if not any(answer and not (box and answer == "no") for answer, box in given):
            notes.drop(f"rows of {schema.name} with no answers")
            blank.append(blank_respondent(cells, count))
            continue
        previews_kept += is_preview
        given_id = ids.read(cells, place)
        row = f"row-{count}"
        name = given_id or (row if keeps_duplicates else str(answers))
        linked = person_of(cells)
        person = linked or f"{schema.name}:{name}"
        key = split_key_of(cells) if linked else name
        fields = (*answers, *bands_of(answers))
        own_group = ""
        if group_at is not None:
            groups.note(row, cells[group_at], place)
            own_group = site_key(cells[group_at])
        own_site = "" if site_at is None else sites.of(cells[site_at], place)
        if given_id:
            places.setdefault((own_site, given_id), place)
        if not linked:
            rivals.note((own_site, comparable_id(given_id)) if given_id else row, fields, cells)
        respondents.append(Respondent(given_id or row, person, fields, own_group, key, own_site))
    ids.close(notes)
    _warn_of_readings(sheet, readers, previews_kept, notes)
    if not respondents:
        raise InputError(f"{sheet.path}: no row below the header has a valid respondent. Add some.")
    absent = tuple(name for name, at in zip(schema.questions, columns, strict=True) if at is None)
    answered = {(one.site, one.id) for one in respondents}
    silent = {(one.site, one.id): one for one in blank if one.site or not site}
    return Survey(
        schema,
        sheet.path.name,
        respondents,
        keeps_duplicates,
        path=sheet.path,
        absent=absent,
        silent=tuple(one for written, one in silent.items() if written not in answered),
        places=places,
        rivals=tuple(name for name in rivals.found() if sheet.find(name) != site_at),
    )


def _site_column(sheet: Sheet, schema: Schema, site: str) -> int:
    """Return the site column's position. It may be neither a question nor the id."""
    at = sheet.find(site)
    if at is None:
        raise InputError(
            f"{sheet.path}, header: no column named {site!r}. Check --data.site_column."
        )
    if at in map(sheet.find, map(schema.column_of, schema.questions)):
        raise InputError(
            f"{sheet.path}, header: the site column {site!r} is a question of the schema "
            f"{schema.name}, and a site is never a model's input. Remove it from `questions`, or "
            "give another --data.site_column."
        )
    if schema.id and at == sheet.find(schema.id):
        raise InputError(
            f"{sheet.path}, header: the site column {site!r} is the `id` of the schema "
            f"{schema.name}. Give --data.site_column a column of its own."
        )
    return at


def _question_columns(sheet: Sheet, schema: Schema, labelled: bool) -> list[int | None]:
    """Return each question's column, or None for one that a file to predict for lacks."""
    columns = {name: sheet.find(schema.column_of(name)) for name in schema.questions}
    needs_all = labelled or all(at is None for at in columns.values())
    uses = Counter((at, schema.questions[name].box) for name, at in columns.items())
    for name, at in columns.items():
        is_shared = at is not None and uses[at, schema.questions[name].box] > 1
        if is_shared or (at is None and needs_all):
            raise InputError(
                f"{sheet.path}, header: no column of its own for {schema.column_of(name)!r}, which "
                f"the schema {schema.name} reads. Add the column, or give another --data.schema."
            )
    return list(columns.values())


def _unknown_columns(sheet: Sheet, schema: Schema, site: str | None, notes: Notes) -> set[int]:
    """Warn of the columns that the schema does not mention, and return their positions."""
    person = schema.same_person.columns if schema.same_person else []
    asked = map(schema.column_of, schema.questions)
    named = [*asked, *schema.invalid_if, *schema.drop, *person, schema.id, site]
    known = set(map(sheet.find, filter(None, named)))
    patterns = [plain(name) for name in schema.drop if "*" in name or sheet.find(name) is None]
    unknown = {
        at: name[:40]
        for at, name in enumerate(sheet.names)
        if at not in known
        and sheet.wordings[at]
        and not any(fnmatchcase(plain(name), pattern) for pattern in patterns)
    }
    if unknown:
        notes.warnings.append(
            f"{sheet.path.name}: {len(unknown)} columns are not in the schema {schema.name}, and "
            f"are not read: {', '.join(list(unknown.values())[:20])}."
        )
    return set(unknown)


def _warn_of_readings(sheet: Sheet, readers: CellReaders, previews: int, notes: Notes) -> None:
    file = sheet.path.name
    if previews:
        notes.warnings.append(
            f"{file}: {previews:,} rows are previews or tests of the survey, and count as people. "
            "A schema that is drafted now leaves them out, by `invalid_if`."
        )
    if readers.with_decimal_comma:
        notes.warnings.append(
            f"{file}: it has semicolons, so a comma as in 1,234 is read as a decimal mark, in: "
            f"{', '.join(sorted(readers.with_decimal_comma)[:20])}."
        )
    if readers.read_as_other:
        counts = [f"{count:,} in {name}" for name, count in sorted(readers.read_as_other.items())]
        notes.warnings.append(
            f"{file}: answers that the schema does not list are read as its `other`: "
            f"{'; '.join(counts[:20])}."
        )


def _validity_check(sheet: Sheet, schema: Schema, notes: Notes) -> Callable[[Sequence[Any]], bool]:
    """Return a function that says whether a row meets one of the schema's `invalid_if` rules."""
    columns = {name: sheet.find(name) for name in schema.invalid_if}
    if absent := [name for name, at in columns.items() if at is None]:
        notes.warnings.append(
            f"{sheet.path.name}: has no {', '.join(absent)}, so validity is not checked by them."
        )
    checks = [
        (at, set(map(answer_text, schema.invalid_if[name])))
        for name, at in columns.items()
        if at is not None
    ]
    return lambda cells: any(answer_text(cells[at]) in failing for at, failing in checks)


def _person_key(sheet: Sheet, schema: Schema, notes: Notes) -> Callable[[Sequence[Any]], str]:
    """Return a function that identifies a row's person across surveys, by `same_person`."""
    if not (same := schema.same_person):
        return lambda cells: ""
    columns = [at for name in same.columns if (at := sheet.find(name)) is not None]
    if len(columns) < len(same.columns):
        notes.warnings.append(
            f"{sheet.path.name}: lacks some of {', '.join(same.columns)}, so people whom it shares "
            "with another survey cannot be kept on one side of the split."
        )
    if not columns:
        return lambda cells: ""
    return _joined(same.group, columns)


def _split_key(sheet: Sheet, schema: Schema) -> Callable[[Sequence[Any]], str]:
    """Return a function that gives the key from which a linked person's split is derived.

    It reads the `same_person` columns that are not questions, so that no answer affects the split.
    """
    if not schema.same_person:
        return lambda cells: ""
    asked = set(map(sheet.find, map(schema.column_of, schema.questions)))
    found = map(sheet.find, schema.same_person.columns)
    columns = [at for at in found if at is not None and at not in asked]
    return _joined(schema.same_person.group, columns)


def _joined(group: str, columns: list[int]) -> Callable[[Sequence[Any]], str]:
    return lambda cells: "|".join([group, *(_comparable(cell_text(cells[at])) for at in columns)])


@lru_cache(maxsize=4096)
def _comparable(cell: str) -> str:
    """Normalise a `same_person` cell, so that it is equal in different exports."""
    # Exports differ in how they write dates, and drop seconds. The clock's face survives.
    if time := _TIME_OF_DAY.search(cell):
        return f"{int(time[1]) % 12}:{time[2]}"
    if _SPREADSHEET_DATE.fullmatch(cell):
        minutes = round(float(cell.replace(",", ".")) % 1 * 86_400) // 60
        return f"{minutes // 60 % 12}:{minutes % 60:02d}"
    return "" if (text := answer_text(cell)) in MISSING else text


def band_scorer(schema: Schema) -> Callable[[list[str | None]], list[str | None]]:
    """Return a function from a row's answers to its band on each scale that is an outcome.

    The band is None if any of the scale's items is unanswered.
    """
    questions = list(schema.questions)
    scales = [schema.scales[name] for name in schema.fields[len(questions) :]]
    points = {
        item: (questions.index(item), {a: n for n, a in enumerate(schema.answers_of(item))})
        for scale in scales
        for item in scale.items
    }

    def bands(answers: list[str | None]) -> list[str | None]:
        found: list[str | None] = []
        for scale in scales:
            given = [(answers[at], scores) for at, scores in map(points.__getitem__, scale.items)]
            total = sum(scores[answer] for answer, scores in given if answer is not None)
            band = list(scale.bands)[bisect_left(list(scale.bands.values()), total)]
            found.append(band if all(answer for answer, _ in given) else None)
        return found

    return bands
