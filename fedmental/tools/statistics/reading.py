"""Read the surveys of a table or a regression, drafting schemas for files that have none."""

import logging
import re
import shlex
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from fedmental.config.settings import Config, DataSettings, as_list
from fedmental.data.corpus import Notes
from fedmental.data.headers import column_key
from fedmental.data.sites import site_key
from fedmental.data.surveys.doubts import require_sure
from fedmental.data.surveys.loading import NO_ANSWER, as_counted, is_known_survey, load_surveys
from fedmental.data.surveys.matching import survey_tables
from fedmental.data.surveys.sheet import open_sheet
from fedmental.data.surveys.survey import Respondent, Survey, Surveys
from fedmental.data.surveys.values import shown
from fedmental.errors import InputError
from fedmental.features.examples import Examples
from fedmental.metrics.groups import banded
from fedmental.privacy.mechanism import mechanism_of
from fedmental.privacy.public import PublicFacts, check_site_names
from fedmental.tools.drafting.draft import Draft
from fedmental.tools.drafting.guessing import DEMOGRAPHIC
from fedmental.tools.drafting.instruments import is_instrument
from fedmental.tools.drafting.schema import draft_schemas, write_drafts
from fedmental.tools.statistics.naming import find_variable
from fedmental.tools.statistics.request import Request
from fedmental.tools.statistics.variables import SITE, Layout, Variable, rows_by_person
from fedmental.training.trainers import hushed

_PASSED_ON = ("sheet", "encoding", "site_column", "reader", "same_people")
UNCOUNTED = "Rows that are invalid or empty, if there are any, are left out and not counted here."


@dataclass(frozen=True)
class Everybody:
    """All the people of some surveys, as clients.

    `notes` and `warnings` are for the output. `caveats` say why an epsilon would not hold.
    """

    surveys: Surveys
    layout: Layout
    people: Examples
    request: Request
    facts: PublicFacts
    notes: list[str]
    warnings: list[str]
    caveats: list[str]


def read_everybody(config: Config, request: Request) -> Everybody:
    """Read the files, and lay out every person's rows."""
    data, is_private = config.data, config.privacy.epsilon is not None
    if data.site_column and request.by and column_key(request.by) == column_key(data.site_column):
        request = replace(request, by=SITE)
    drafts = _drafts(data, request)
    surveys, drafted = _load(data, request, drafts)
    reported = {one: _reported(one, request, is_private) for one in surveys.surveys}
    require_sure(reported, _how_to_draft(data, drafted))
    readings = [note for one in surveys.surveys for note in _readings(one, reported[one])]
    by = _question(request.by, surveys) if request.by else None
    is_banded = bool(request.by) and not is_private and not (by and (by.answers or by.scaling))
    if is_banded and not by:
        surveys, _ = _load(replace(data, group_column=request.by), request, drafts)
    surveys = surveys.copied(
        as_counted(one, data, with_silent=is_private) for one in surveys.surveys
    )
    extra = [_grouping(surveys, by)] if is_banded else []
    if extra:
        request = replace(request, by=extra[0].name)
    check_site_names(surveys, config)
    for reason in [one for one in surveys.notes.dropped if one.startswith(NO_ANSWER)]:
        del surveys.notes.dropped[reason]  # Only a model's samples need the schema's outcomes.
    everybody = rows_by_person(surveys.surveys)
    surveys.notes.drop(
        "further rows of a cross join",
        sum(len(one.counted) for one in surveys.surveys) - sum(map(len, everybody)),
    )
    facts = PublicFacts.of_data(surveys, config)
    sites: list[str] = []
    if data.site_column and SITE in map(column_key, request.named):
        found = sorted({one.site for rows in everybody for _, one in rows})
        sites = list(map(str, config.sites.names or found))
        spelt = {site_key(name): name for name in sites}
        everybody = [
            [(survey, replace(one, site=spelt[site_key(one.site)])) for survey, one in rows]
            for rows in everybody
        ]
        if not config.sites.names:
            facts = replace(facts, undeclared=facts.undeclared | {"sites"})
    schemas = [one.schema for one in surveys.surveys]
    extra += request.cut_offs(Layout(schemas, sites, extra))
    layout = Layout(schemas, sites, extra)
    people = layout.people(everybody, request.joined(layout))
    if is_private:
        notes, warnings, caveats = (
            [UNCOUNTED, *readings],
            facts.warnings,
            mechanism_of(config).caveats(surveys),
        )
    else:
        notes, warnings, caveats = [*_left_out(surveys, request, drafted), *readings], [], []
    return Everybody(surveys, layout, people, request, facts, notes, warnings, caveats)


def _left_out(surveys: Surveys, request: Request, drafted: list[Draft]) -> list[str]:
    """Say which rows, files and columns the figures do not rest on, and why."""
    notes = [f"Left out: {count:,} {what}." for what, count in surveys.notes.dropped.items()]
    for survey in surveys.surveys if request.command == "describe" else ():
        unread = {"The schema drops them.": survey.schema.drop}
        unread = next((one.dropped for one in drafted if one.file == survey.path), unread)
        texts = [name for name, one in survey.schema.questions.items() if one.text]
        notes += [
            f"These columns of {survey.name} are not described: {', '.join(names)}. {why}"
            for why, names in (unread | {"They are free text.": texts}).items()
            if names
        ]
    return [*notes, *surveys.notes.warnings]


def _reported(survey: Survey, request: Request, is_private: bool) -> list[str]:
    """Return the questions that the figures rest on. Noise reports no number that has no range."""
    schema = survey.schema
    keys = {
        column_key(re.sub(r"(?i) (total|positive|severity)$", "", name)) for name in request.named
    }
    keys |= {*map(column_key, request.named)}
    keys |= {column_key(schema.field_of(one)) for one in schema.outcomes if column_key(one) in keys}
    for name, scale in schema.scales.items():
        if column_key(re.sub(r"( positive| severity|>=\d+)$", "", name)) in keys:
            keys |= set(map(column_key, scale.items))
    return [
        field
        for field, one in schema.questions.items()
        if request.command == "describe"
        or keys & {column_key(field), column_key(one.item or field)}
        if one.is_bounded or one.unsure or not is_private
    ]


def _readings(survey: Survey, fields: list[str]) -> Iterator[str]:
    """Say which values of these questions are set aside, or are read as others."""
    schema = survey.schema
    if schema.missing:
        yield f"In {survey.name}, these are read as no answer: {shown(schema.missing)}."
    alike: dict[str, list[str]] = {}
    for field in fields:
        one = schema.questions[field]
        said = [f"{shown(one.missing)} as no answer"] * bool(one.missing)
        said += [f"{text} as {meant}" for text, meant in one.read_as.items()]
        said += [f"{one.thousands!r} as a mark of thousands"] * bool(one.thousands)
        if said:
            alike.setdefault("; ".join(said), []).append(field)
    for how, names in alike.items():
        yield f"In {', '.join(names)} of {survey.name}, this is how values are read: {how}."


def _how_to_draft(data: DataSettings, drafted: list[Draft]) -> str:
    """Return the commands that give the user a drafted schema to settle."""
    if not drafted:
        return ""
    words = ["fedmental", "schema", *map(str, as_list(data.path))]
    for name in dict.fromkeys(name for one in drafted for name in one.kept):
        words += ["--keep", name]
    for option in _PASSED_ON:
        if (value := getattr(data, option)) != getattr(DataSettings, option):
            words += [f"--data.{option}", str(value)]
    command = shlex.join([*words, "--out", "schemas"])
    return f"Write the schema with `{command}`, and give --data.schema schemas."


def _drafts(data: DataSettings, request: Request) -> bool:
    """Whether no schema is given, and no known one reads every column of a regression."""
    if data.schema:
        return False
    if not any(is_known_survey(Path(one), data) for one in as_list(data.path)):
        return True
    if not request.outcome:
        return False
    known = load_surveys(data, needs_outcomes=False).surveys
    dropped = {column_key(name) for one in known for name in one.schema.drop}
    return not dropped.isdisjoint(map(column_key, request.named))


def _load(data: DataSettings, request: Request, drafts: bool) -> tuple[Surveys, list[Draft]]:
    if not drafts:
        return load_surveys(data, needs_outcomes=False), []
    with (
        tempfile.TemporaryDirectory() as folder,
        hushed("fedmental.tools.drafting", logging.WARNING),
    ):
        drafted = _draft(data, request)
        write_drafts(drafted, Path(folder))
        return load_surveys(replace(data, schema=folder), needs_outcomes=False), drafted


def _draft(data: DataSettings, request: Request) -> list[Draft]:
    """Draft schemas that read the named columns, and for a table also the demographic ones."""
    named = [name for name in request.named if name != data.group_column]
    keep = set()
    for table in survey_tables(data, Notes()):
        with open_sheet(table, named, data, Notes()) as sheet:
            keep |= {name for name in named if is_instrument(name) or sheet.find(name) is not None}
    options = {name: getattr(data, name) for name in _PASSED_ON}
    paths = as_list(data.path)
    if request.command == "describe":
        with hushed("fedmental", logging.ERROR):
            first = draft_schemas(paths, **options)
        keep |= {name for one in first for name in one.dropped.get(DEMOGRAPHIC, ())}
    return draft_schemas(paths, keep=sorted(keep), **options)


def _question(name: str, surveys: Surveys) -> Variable | None:
    """Return the schemas' variable of this name, or None if only the files have that column."""
    try:
        return find_variable(Layout([one.schema for one in surveys.surveys]), name, "--by")
    except InputError:
        return None


def _grouping(surveys: Surveys, number: Variable | None) -> Variable:
    """Return groups read from the data: of a number with no range, or else of the group column."""

    def value(survey: Survey, one: Respondent) -> str:
        return str(number.read(survey, one) or "") if number else one.group

    held = {(one.person, value(own, one)) for own in surveys.surveys for one in own.respondents}
    band = banded(text for _, text in held if text)

    def read(survey: Survey, one: Respondent) -> str | None:
        return band.get(value(survey, one)) or None

    names, asking = ((number.name,), number.surveys) if number else ((), ())
    return Variable(
        "(by)", names, tuple(dict.fromkeys(filter(None, band.values()))), None, read, asking
    )
