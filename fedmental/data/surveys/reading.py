"""Read a survey's rows by its schema. An answer that the schema does not know is an error."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from fedmental.config.settings import DataSettings
from fedmental.data.columns import RoundedIds
from fedmental.data.corpus import Notes
from fedmental.data.headers import cell_text, plain
from fedmental.data.people import comparable_id
from fedmental.data.sites import SiteNames, site_key
from fedmental.data.surveys.answers import MISSING, answer_text, has_doubtful_comma
from fedmental.data.surveys.cells import CellReaders
from fedmental.data.surveys.ids import own_id, rivals_of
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
    settings: DataSettings,
    notes: Notes,
    labelled: bool,
    sites: SiteNames,
) -> Survey:
    """Read a sheet's rows as respondents, and drop the invalid and the empty ones.

    Raises InputError, naming the cell, for an answer that the schema does not allow.
    """
    site, group = settings.site_column, settings.group_column
    keeps_duplicates = settings.duplicates == "keep" and not schema.crossed_with
    columns = _question_columns(sheet, schema, labelled)
    site_at = _site_column(sheet, schema, site) if site else None
    unknown = _unknown_columns(sheet, schema, site, notes)
    readers = CellReaders(schema, sheet.has_decimal_commas, is_new=not labelled)
    is_box = [bool(question.box) for question in schema.questions.values()]
    is_invalid = _validity_check(sheet, schema, notes)
    link_of = _link(sheet, schema, notes if labelled else Notes())
    bands_of = band_scorer(schema)
    id_at = sheet.find(schema.id) if schema.id else None
    if schema.id and labelled:
        sheet.require(
            schema.id, "Add it, or if each row is a different person, remove `id` from the schema"
        )
    group_at = sheet.require(group, "Check --data.group_column") if group else None
    group_of = _group_reader(sheet, schema, group_at)

    respondents, blank = [], []
    places: dict[tuple[str, str], str] = {}
    rounded = RoundedIds()
    rivals = rivals_of(sheet, id_at, set(range(len(sheet.names))) - unknown | {group_at})
    previews = Previews(sheet)
    previews_kept = without_id = 0

    def answers_in(cells: Sequence[Any], place: str, is_preview: bool) -> list[str | None]:
        """Return a row's answers, or none at all if the row is invalid or empty."""
        if is_invalid(cells):
            notes.drop(("previews or tests of {}" if is_preview else _FAILED).format(schema.name))
            return []
        answers: list[str | None] = []
        for at, read in zip(columns, readers.each, strict=True):
            try:
                answers.append(None if at is None else read(cells[at]))
            except (ValueError, TypeError) as error:
                cause = error if isinstance(error, ValueError) else "a list is not an answer"
                keys = "`answers`, `number` or `missing`"
                if has_doubtful_comma(answer_text(cells[at or 0])):
                    keys = "`thousands`, to ',' if that is a thousand or '.' if it is not"
                copy = "" if labelled else ", in a copy that you give as --data.schema"
                raise InputError(
                    f"{place}, column {sheet.names[at or 0]!r}: "
                    f"{cause}. Correct the cell, or the schema's {keys}{copy}."
                ) from error
        given = zip(answers, is_box, strict=True)
        if any(answer and not (box and answer == "no") for answer, box in given):
            return answers
        notes.drop(f"rows of {schema.name} with no answers")
        return []

    for count, (number, cells) in enumerate(sheet.rows, 1):
        place, row = f"{sheet.path}, {sheet.unit} {number}", f"row-{count}"
        is_preview = previews.include(cells)
        answers = answers_in(cells, place, is_preview)
        given_id = "" if id_at is None else own_id(cells[id_at])
        if answers and given_id:
            rounded.note(cells[id_at or 0], place)
        own_site = ""
        if site_at is not None and (answers or site_key(cells[site_at])):
            own_site = sites.of(cells[site_at], place)
        if given_id and (own_site or not site):
            places.setdefault((own_site, given_id), place)
        name = given_id or (str(answers) if answers and not keeps_duplicates else row)
        linked = link_of(cells)
        person, key = linked or (f"{schema.name}:{name}", name)
        if not answers:
            blank.append(Respondent(name, person, (None,) * len(schema.fields), "", key, own_site))
            continue
        previews_kept += is_preview
        without_id += id_at is not None and not given_id
        fields = (*answers, *bands_of(answers))
        own_group = group_of(cells, answers)
        if not linked:
            rivals.note((own_site, comparable_id(given_id)) if given_id else row, fields, cells)
        respondents.append(Respondent(given_id or row, person, fields, own_group, key, own_site))
    rounded.check()
    if without_id:
        notes.warnings.append(
            f"{sheet.path.name}: {without_id:,} rows have no id, or a placeholder or a "
            "spreadsheet's error for one. Each counts as a person of its own."
        )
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


def _group_reader(
    sheet: Sheet, schema: Schema, at: int | None
) -> Callable[[Sequence[Any], list[str | None]], str]:
    """Return a function that gives a row's group, by its question or else by the file's labels."""
    if at is None:
        return lambda cells, answers: ""
    asked = [
        position
        for position, (name, one) in enumerate(schema.questions.items())
        if sheet.find(name) == at and not (one.text or one.box or one.cut_off is not None)
    ]
    if asked:
        return lambda cells, answers: plain(answers[asked[0]])
    labels = sheet.variables[at].answers if sheet.variables else {}
    return lambda cells, answers: plain(labels.get(cell_text(cells[at]), cells[at]))


def _site_column(sheet: Sheet, schema: Schema, site: str) -> int:
    """Return the site column's position. It may be neither a question nor the id."""
    at = sheet.require(site, "Check --data.site_column")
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
            f"are not read: {', '.join(unknown.values())}."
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


def _link(
    sheet: Sheet, schema: Schema, notes: Notes
) -> Callable[[Sequence[Any]], tuple[str, str] | None]:
    """Return a function that gives a row's person across surveys, by `same_person`, and their key.

    The key leaves out the columns that are questions, so that no answer affects the split.
    """
    if not (same := schema.same_person):
        return lambda cells: None
    columns = [at for name in same.columns if (at := sheet.find(name)) is not None]
    if len(columns) < len(same.columns):
        notes.warnings.append(
            f"{sheet.path.name}: lacks some of {', '.join(same.columns)}, so people whom it shares "
            "with another survey cannot be kept on one side of the split."
        )
    asked = set(map(sheet.find, map(schema.column_of, schema.questions)))
    unasked = [at for at in columns if at not in asked]

    def joined(cells: Sequence[Any], among: list[int]) -> str:
        return "|".join([same.group, *(_comparable(cell_text(cells[at])) for at in among)])

    return lambda cells: (joined(cells, columns), joined(cells, unasked)) if columns else None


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
