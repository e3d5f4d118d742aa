"""Turn `--data.*` into surveys: match each file to a schema, and read it."""

from collections.abc import Sequence
from pathlib import Path

from fedmental.config.settings import DataSettings, as_list
from fedmental.errors import InputError
from fedmental.records.corpus import Notes
from fedmental.records.paths import check_synthetic, data_paths, only_table
from fedmental.records.surveys.linking import with_usable_keys
from fedmental.records.surveys.reading import read_survey
from fedmental.records.surveys.schema import Schema
from fedmental.records.surveys.schema_files import load_schema, shipped_schemas
from fedmental.records.surveys.sheet import Sheet, open_sheet
from fedmental.records.surveys.survey import Survey, Surveys
from fedmental.records.surveys.synthetic import SYNTHETIC_SCHEMAS, generate_survey
from fedmental.records.table import column_key

_SHARE_TO_RECOGNISE = 0.6


def load_surveys(settings: DataSettings, labelled: bool = True) -> Surveys:
    notes = Notes()
    given = [load_schema(name) for name in as_list(settings.schema)]
    if settings.path is None:
        check_synthetic(settings)
        if other := [schema.name for schema in given if schema.name not in SYNTHETIC_SCHEMAS]:
            raise InputError(f"The schema {other[0]} has no file to read. Give --data.path.")
        surveys = [
            generate_survey(
                _narrowed(schema, settings), settings.synthetic_users, notes, settings.duplicates
            )
            for schema in given or map(load_schema, SYNTHETIC_SCHEMAS)
        ]
    else:
        paths = data_paths(settings)
        candidates = given if len(given) >= len(paths) else [*given, *_known_schemas()]
        surveys = [_read(path, candidates, settings, notes, labelled) for path in paths]

    names = [survey.name for survey in surveys]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"--data.path: two files are the survey {repeated[0]}. Join them, or give each a "
            "schema with its own `name`."
        )
    if labelled:
        if unused := [schema.name for schema in given if schema.name not in names]:
            raise InputError(f"--data.schema: no file has the columns of {unused[0]}. Remove it.")
        for name in as_list(settings.outcomes):
            if not any(survey.schema.outcomes_named([name]) for survey in surveys):
                raise InputError(f"--data.outcomes: no survey has {name!r}. Check its spelling.")
        surveys = with_usable_keys(_chosen(surveys, as_list(settings.surveys)))
        for survey in surveys:
            _count_dropped(survey, notes)
    return Surveys(tuple(sorted(surveys, key=lambda s: s.name)), notes, settings.path is None)


def _chosen(surveys: list[Survey], names: list[str]) -> list[Survey]:
    keys = set(map(column_key, names))
    kept = [survey for survey in surveys if column_key(survey.name) in keys]
    if len(kept) < len(keys):
        given = ", ".join(survey.name for survey in surveys)
        raise InputError(f"--data.surveys is {', '.join(names)}, but the paths hold only: {given}.")
    return kept or surveys


def is_known_survey(path: Path, settings: DataSettings) -> bool:
    schemas = _known_schemas()
    try:
        with open_sheet(only_table(path, settings), _columns(schemas), settings, Notes()) as sheet:
            return _recognise(sheet, schemas) is not None
    except InputError:
        return False


def _known_schemas() -> list[Schema]:
    return [
        load_schema(str(path))
        for name, path in shipped_schemas().items()
        if name not in SYNTHETIC_SCHEMAS
    ]


def _columns(schemas: Sequence[Schema]) -> list[str]:
    return [name for schema in schemas for name in schema.questions]


def _recognise(sheet: Sheet, schemas: Sequence[Schema]) -> Schema | None:
    present = set(map(column_key, sheet.names))

    def share(schema: Schema) -> float:
        return sum(column_key(name) in present for name in schema.questions) / len(schema.questions)

    best = max(schemas, key=lambda schema: (share(schema), len(schema.questions)))
    return best if share(best) >= _SHARE_TO_RECOGNISE else None


def _read(
    path: Path, schemas: Sequence[Schema], settings: DataSettings, notes: Notes, labelled: bool
) -> Survey:
    with open_sheet(only_table(path, settings), _columns(schemas), settings, notes) as sheet:
        if not (schema := schemas[0] if len(schemas) == 1 else _recognise(sheet, schemas)):
            raise InputError(
                f"{path}, header: fits none of the schemas {', '.join(s.name for s in schemas)}. "
                "Draft one with `fedmental schema PATH --outcome COLUMN`, and give it as "
                "--data.schema."
            )
        schema = _narrowed(schema, settings)
        return read_survey(
            sheet, schema, notes, labelled, settings.group_column, settings.duplicates
        )


def _narrowed(schema: Schema, settings: DataSettings) -> Schema:
    """A question that is no longer an outcome stays in the input, as any other does."""
    if settings.outcomes is None:
        return schema
    if not (outcomes := schema.outcomes_named(as_list(settings.outcomes))):
        raise InputError(
            f"--data.outcomes names no outcome of {schema.name}. "
            f"Choose from: {', '.join(schema.outcomes)}."
        )
    return schema.model_copy(update={"outcomes": outcomes})


def _count_dropped(survey: Survey, notes: Notes) -> None:
    duplicates = len(survey.respondents) - len(survey.counted)
    notes.drop(f"rows of {survey.name} whose answers duplicate another row's", duplicates)
    for topic in survey.topics:
        unanswered = sum(one.answers[topic.position] is None for one in survey.counted)
        notes.drop(f"samples with no answer to {topic.name}", unanswered)
