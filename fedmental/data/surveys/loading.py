"""Turn `--data.*` into surveys: read each file by its schema, and check the links between them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from fedmental.config.files import schemas_in
from fedmental.config.settings import DataSettings, as_list
from fedmental.data.copies import Contents
from fedmental.data.corpus import Notes
from fedmental.data.files import check_synthetic
from fedmental.data.headers import column_key, plain
from fedmental.data.people import Roster, Written, identify
from fedmental.data.sites import SiteNames
from fedmental.data.surveys.at_risk import with_at_risk
from fedmental.data.surveys.doubts import require_sure
from fedmental.data.surveys.matching import (
    Header,
    match_schemas,
    named_apart,
    pruned,
    survey_tables,
    tables_in,
)
from fedmental.data.surveys.reading import read_survey
from fedmental.data.surveys.schema import Schema, load_schema, shipped_schemas
from fedmental.data.surveys.sheet import open_sheet
from fedmental.data.surveys.survey import Respondent, Survey, Surveys
from fedmental.data.surveys.synthetic import SYNTHETIC_SCHEMAS, generate_survey
from fedmental.errors import InputError
from fedmental.system.cache import shared

_MOST_PEOPLE_A_KEY = 4  # On average. Larger clusters would make the sides' sizes erratic.

_READING_OPTIONS = (
    "path",
    "reader",
    "sheet",
    "encoding",
    "schema",
    "surveys",
    "outcomes",
    "at_risk",
    "duplicates",
    "group_column",
    "site_column",
    "same_people",
    "split_keys",
    "synthetic_users",
)

NO_ANSWER = "samples with no answer to"

_Named = TypeVar("_Named", Schema, Survey)


def load_surveys(
    settings: DataSettings, labelled: bool = True, needs_outcomes: bool = True
) -> Surveys:
    """Load the surveys that `--data.*` describes, or synthetic ones if there is no path.

    Unless `labelled`, a file may lack any column.
    """
    options = {name: getattr(settings, name) for name in _READING_OPTIONS}
    # The reader sees only what the key holds, so no option can be served another's reading.
    reading = DataSettings(**options)
    loaded = shared(("surveys", reading, labelled), lambda: _load(reading, labelled))
    for survey in loaded.surveys:
        if needs_outcomes and not survey.schema.outcomes:
            raise InputError(
                f"The schema {survey.name} has no `outcomes`. Draft it again, with `fedmental "
                "schema PATH --outcome COLUMN`."
            )
    if needs_outcomes and labelled:
        require_sure({one: _behind_outcomes(one.schema) for one in loaded.surveys})
    return loaded.copied()


def _behind_outcomes(schema: Schema) -> list[str]:
    fields = map(schema.field_of, schema.outcomes)
    return [
        name
        for one in fields
        for name in (schema.scales[one].items if one in schema.scales else [one])
    ]


def load_respondents(settings: DataSettings) -> Surveys:
    """Load the surveys as a run counts their people.

    Silent people are among the respondents, and with `--data.same_people` an id is one person in
    every file.
    """
    loaded = load_surveys(settings)
    return loaded.copied(as_counted(survey, settings) for survey in loaded.surveys)


def as_counted(survey: Survey, settings: DataSettings, with_silent: bool = True) -> Survey:
    """Apply `--data.same_people` to one survey, and add the people who gave no valid answer."""
    rows = survey.respondents
    is_keyed = survey.keeps_duplicates and settings.partition == "keyed"
    if with_silent and is_keyed and not survey.keyed_by_answers:
        rows = [*rows, *survey.silent]
    if settings.same_people and not survey.schema.same_person:
        rows = [replace(one, person=f"id {one.id}") if has_id(one) else one for one in rows]
    return replace(survey, respondents=rows)


def has_id(respondent: Respondent) -> bool:
    """Whether a respondent has an id of their own, and not only a row number."""
    return not re.fullmatch(r"row-\d+", respondent.id)


def _load(settings: DataSettings, labelled: bool) -> Surveys:
    """Read or generate the surveys, keep those that were chosen, and note what is dropped."""
    notes = Notes()
    given = [load_schema(name) for name in schemas_in(as_list(settings.schema))]
    if settings.path is None:
        surveys = _generated(given, settings, notes)
    else:
        surveys = _read_files(given, settings, notes, labelled)
    surveys = with_at_risk(surveys, as_list(settings.at_risk))
    if labelled:
        for name in as_list(settings.outcomes):
            if not any(survey.schema.outcomes_named([name]) for survey in surveys):
                raise InputError(f"--data.outcomes: no survey has {name!r}. Check its spelling.")
        surveys = _chosen(surveys, settings, ", but the paths hold only")
        if settings.path is not None:
            surveys = with_people(surveys, settings, notes)
        surveys = with_usable_keys(surveys)
        for survey in surveys:
            _count_dropped(survey, notes)
    return Surveys(tuple(sorted(surveys, key=lambda s: s.name)), notes, settings.path is None)


def _generated(given: list[Schema], settings: DataSettings, notes: Notes) -> list[Survey]:
    """Generate a synthetic survey for each given schema, or for every synthetic schema."""
    check_synthetic(settings)
    names = [schema.name for schema in given]
    for name in names:
        if name not in SYNTHETIC_SCHEMAS:
            raise InputError(f"The schema {name} has no file to read. Give --data.path.")
        if names.count(name) > 1:
            raise InputError(f"--data.schema names {name} twice. Give it once.")
    return [
        generate_survey(_with_chosen_outcomes(schema, settings), settings, notes)
        for schema in given or map(load_schema, SYNTHETIC_SCHEMAS)
    ]


def _read_files(
    given: list[Schema], settings: DataSettings, notes: Notes, labelled: bool
) -> list[Survey]:
    """Match each file to a schema, and read it by that schema."""
    paths = survey_tables(settings, notes)
    if not labelled:  # The option then says which of a run's surveys the new data is.
        given = _chosen(given, settings, ". Choose from")
    known = known_schemas() if len(given) < len(paths) else []
    expected = _columns([*given, *known])
    if len(given) == len(paths) == 1:
        schemas = given
    else:
        headers = [_header(path, expected, settings, labelled) for path in paths]
        schemas = match_schemas(headers, given, known, notes)
    unused = [schema.name for schema in given if schema not in schemas]
    if labelled and unused:
        raise InputError(
            f"--data.schema: no file has the columns of {unused[0]}, or each fits another schema "
            "as well. Remove it, or name its file after it."
        )

    surveys = []
    site_names = SiteNames()
    for path, original, schema in zip(paths, schemas, named_apart(paths, schemas), strict=True):
        with open_sheet(path, expected, settings, notes) as sheet:
            asked = pruned(_with_chosen_outcomes(schema, settings), sheet, notes)
            survey = read_survey(sheet, asked, settings, notes, labelled, site_names)
        surveys.append(replace(survey, known_as=original.name))
    return surveys


def _chosen(held: list[_Named], settings: DataSettings, lead_in: str) -> list[_Named]:
    """Keep the surveys or schemas in `--data.surveys`, or all if it is not given."""
    names = as_list(settings.surveys)
    keys = set(map(column_key, names))
    kept = [one for one in held if column_key(one.name) in keys]
    if held and len(kept) < len(keys):
        listed = ", ".join(one.name for one in held)
        raise InputError(f"--data.surveys is {', '.join(names)}{lead_in}: {listed}.")
    return kept or held


def _with_chosen_outcomes(schema: Schema, settings: DataSettings) -> Schema:
    """Keep the outcomes in `--data.outcomes`. A question that is no longer one stays an input."""
    if settings.outcomes is None:
        return schema
    if not (outcomes := schema.outcomes_named(as_list(settings.outcomes))):
        raise InputError(
            f"--data.outcomes names no outcome of {schema.name}. "
            f"Choose from: {', '.join(schema.outcomes)}."
        )
    return schema.model_copy(update={"outcomes": outcomes})


def _count_dropped(survey: Survey, notes: Notes) -> None:
    """Count a survey's dropped duplicates and unanswered outcomes in `notes`."""
    duplicates = len(survey.respondents) - len(survey.counted)
    notes.drop(f"rows of {survey.name} whose answers duplicate another row's", duplicates)
    for topic in survey.topics:
        unanswered = sum(one.answers[topic.position] is None for one in survey.counted)
        notes.drop(f"{NO_ANSWER} {topic.name}", unanswered)


def with_people(surveys: Sequence[Survey], settings: DataSettings, notes: Notes) -> list[Survey]:
    """Give each person one id, and leave out copies. Raises InputError if that is ambiguous."""
    found = identify([_roster(survey, settings) for survey in surveys], settings, notes)
    return [_renamed(one, ids) for one, ids in zip(surveys, found, strict=True) if ids is not None]


def _roster(survey: Survey, settings: DataSettings) -> Roster:
    schema, rows = survey.schema, survey.respondents
    name = str(survey.path or survey.file)
    answers = zip(*(one.answers for one in rows), strict=True)
    contents = Contents(
        Path(name),
        [one.id if (one.site, one.id) in survey.places else "" for one in rows],
        dict(zip(map(plain, schema.questions), answers, strict=False)),
        schema.same_person.group if schema.same_person else "",
    )
    doubts = [
        f"{name}, column {rival!r}: its values recur on rows that would count as different people. "
        f"If it names people, give the schema `id: {rival}`. If not, remove it from the file, or "
        "give --data.same_people false."
        for rival in survey.rivals
        if settings.same_people is not False
    ]
    return Roster(name, contents, survey.places, doubts)


def _renamed(survey: Survey, ids: dict[Written, str]) -> Survey:
    def renamed(one: Respondent) -> Respondent:
        name = ids.get((one.site, one.id), one.id)
        if name == one.id or one.person != f"{survey.name}:{one.id}":  # Or `same_person` links it.
            return one if name == one.id else replace(one, id=name)
        return replace(one, id=name, person=f"{survey.name}:{name}", key=name)

    rows = list(map(renamed, survey.respondents))
    answered = {one.id for one in rows}
    silent = {one.id: one for one in map(renamed, survey.silent) if one.id not in answered}
    return replace(survey, respondents=rows, silent=tuple(silent.values()))


def is_known_survey(path: Path, settings: DataSettings) -> bool:
    """Whether a file, or any table in a folder, has the columns of a shipped schema."""
    schemas = known_schemas()
    try:
        tables = tables_in(path, settings, Notes())
    except InputError:
        return False
    for table in tables:
        with suppress(InputError):  # Whichever reader takes the file will say what is wrong.
            if _header(table, _columns(schemas), settings).best(schemas):
                return True
    return False


def known_schemas() -> list[Schema]:
    """Load the shipped schemas of real surveys, which are recognised by their headers."""
    return [
        load_schema(str(path))
        for name, path in shipped_schemas().items()
        if name not in SYNTHETIC_SCHEMAS
    ]


def _columns(schemas: Sequence[Schema]) -> list[str]:
    return [schema.column_of(name) for schema in schemas for name in schema.questions]


def _header(
    path: Path, expected: Sequence[str], settings: DataSettings, labelled: bool = True
) -> Header:
    with open_sheet(path, expected, settings, Notes()) as sheet:
        return Header(path, sheet.keys, labelled)


def with_usable_keys(surveys: Sequence[Survey]) -> list[Survey]:
    """Fall back to splitting by answers in linked surveys whose keys cannot assign people.

    A key comes from the `same_person` columns that are not questions. It is unusable if one person
    has two keys, or if too many people share one.
    """
    found = []
    for survey in surveys:
        if survey.schema.same_person and not _keys_are_usable(_linked_with(survey, surveys)):
            respondents = [replace(one, key=one.person) for one in survey.respondents]
            survey = replace(survey, respondents=respondents, keyed_by_answers=True)
        found.append(survey)
    return found


def is_linked(survey: Survey, surveys: Sequence[Survey]) -> bool:
    """Whether another of the surveys may hold the same people."""
    return survey.schema.same_person is not None and len(_linked_with(survey, surveys)) > 1


def links_by_answers(survey: Survey) -> bool:
    """Whether any of the survey's `same_person` columns is also a question."""
    schema = survey.schema
    columns = schema.same_person.columns if schema.same_person else []
    return not set(map(column_key, columns)).isdisjoint(map(column_key, schema.questions))


def _linked_with(survey: Survey, surveys: Sequence[Survey]) -> list[Survey]:
    """Return the surveys in the same `same_person` group, this one included."""
    assert survey.schema.same_person
    group = survey.schema.same_person.group
    return [
        one for one in surveys if one.schema.same_person and one.schema.same_person.group == group
    ]


def _keys_are_usable(linked: Sequence[Survey]) -> bool:
    """Whether each person has one key, and few enough people share each key."""
    key_of: dict[str, str] = {}
    for survey in linked:
        for one in survey.respondents:
            if key_of.setdefault(one.person, one.key) != one.key:
                return False
    return len(key_of) <= _MOST_PEOPLE_A_KEY * len(set(key_of.values()))
