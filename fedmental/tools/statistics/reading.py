"""Read the surveys of a table or a regression, drafting schemas for files that have none."""

import logging
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from fedmental.config.settings import Config, DataSettings, as_list
from fedmental.data.corpus import Notes
from fedmental.data.headers import column_key
from fedmental.data.sites import site_key
from fedmental.data.surveys.loading import NO_ANSWER, as_counted, is_known_survey, load_surveys
from fedmental.data.surveys.matching import survey_tables
from fedmental.data.surveys.outliers import outlier_warnings
from fedmental.data.surveys.sheet import open_sheet
from fedmental.data.surveys.survey import Respondent, Survey, Surveys
from fedmental.errors import InputError
from fedmental.features.examples import Examples
from fedmental.metrics.groups import banded
from fedmental.privacy.mechanism import mechanism_of
from fedmental.privacy.public import PublicFacts, check_site_names
from fedmental.tools.drafting.guessing import DEMOGRAPHIC
from fedmental.tools.drafting.outcomes import without_cut_off
from fedmental.tools.drafting.schema import schema as draft
from fedmental.tools.statistics.request import Request
from fedmental.tools.statistics.variables import SITE, Layout, Variable, rows_by_person
from fedmental.training.trainers import hushed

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
    surveys = _load(data, request, drafts)
    if request.outcome and drafts:  # A drafted cut-off keeps its column's name.
        request = replace(request, outcome=without_cut_off(request.outcome))
    by = _question(request.by, surveys) if request.by else None
    is_banded = bool(request.by) and not is_private and not (by and (by.answers or by.scaling))
    if is_banded and not by:
        surveys = _load(replace(data, group_column=request.by), request, drafts)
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
    layout = Layout([one.schema for one in surveys.surveys], sites, extra)
    people = layout.people(everybody, request.joined(layout))
    if is_private:
        notes, warnings, caveats = (
            [UNCOUNTED],
            facts.warnings,
            mechanism_of(config).caveats(surveys),
        )
    else:
        notes, caveats = _left_out(surveys, request), []
        warnings = [warning for one in surveys.surveys for warning in _outliers(one, request)]
    return Everybody(surveys, layout, people, request, facts, notes, warnings, caveats)


def _left_out(surveys: Surveys, request: Request) -> list[str]:
    """Say which rows, files and columns the figures do not rest on."""
    notes = [f"Left out: {count:,} {what}." for what, count in surveys.notes.dropped.items()]
    for survey in surveys.surveys if request.command == "describe" else ():
        texts = [name for name, one in survey.schema.questions.items() if one.text]
        if unread := [*survey.schema.drop, *texts]:
            notes.append(f"These columns of {survey.name} are not described: {', '.join(unread)}.")
    return [*notes, *surveys.notes.warnings]


def _outliers(survey: Survey, request: Request) -> Iterator[str]:
    named = set(map(column_key, request.named))
    is_table = request.command == "describe"
    return outlier_warnings(
        survey, [field for field in survey.positions if is_table or column_key(field) in named]
    )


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
    named = (without_cut_off(request.outcome), *request.predictors)
    return not dropped.isdisjoint(map(column_key, named))


def _load(data: DataSettings, request: Request, drafts: bool) -> Surveys:
    if not drafts:
        return load_surveys(data, needs_outcomes=False)
    with (
        tempfile.TemporaryDirectory() as folder,
        hushed("fedmental.tools.drafting", logging.WARNING),
    ):
        _draft(data, request, Path(folder))
        return load_surveys(replace(data, schema=folder), needs_outcomes=False)


def _draft(data: DataSettings, request: Request, folder: Path) -> None:
    """Draft schemas that read the named columns, and for a table also the demographic ones."""
    cut = (
        [request.outcome]
        if request.outcome and without_cut_off(request.outcome) != request.outcome
        else []
    )
    named = [name for name in request.named if name not in cut and name != data.group_column]
    keep = set()
    for table in survey_tables(data, Notes()):
        with open_sheet(table, named, data, Notes()) as sheet:
            keep |= {
                name
                for name in named
                if sheet.find(name) is not None and not re.fullmatch(r"(?i)(phq|gad)-\d", name)
            }
    passed_on = ("sheet", "encoding", "site_column", "reader", "same_people")
    options = {name: getattr(data, name) for name in passed_on}
    paths = as_list(data.path)
    if request.command == "describe":
        with hushed("fedmental", logging.ERROR):
            text = draft(paths, **options)
        for block in re.findall(rf"(?m)^# {re.escape(DEMOGRAPHIC)}\n((?:[- ] .*\n)+)", text):
            keep |= set(map(str, yaml.safe_load(block)))
    draft(paths, cut, keep=sorted(keep), out=folder, **options)


def _question(name: str, surveys: Surveys) -> Variable | None:
    """Return the schemas' variable of this name, or None if only the files have that column."""
    try:
        return Layout([one.schema for one in surveys.surveys]).find(name, "--by")
    except InputError:
        return None


def _grouping(surveys: Surveys, number: Variable | None) -> Variable:
    """Return groups read from the data: of a number with no range, or else of the group column."""

    def value(survey: Survey, one: Respondent) -> str:
        return str(number.read(survey, one) or "") if number else one.group

    held = {(one.person, value(own, one)) for own in surveys.surveys for one in own.respondents}
    band = banded(text for _, text in held if text)

    def read(survey: Survey, one: Respondent) -> str | None:
        return band.get(value(survey, one))

    names, asking = ((number.name,), number.surveys) if number else ((), ())
    return Variable("(by)", names, tuple(sorted(set(band.values()))), None, read, asking)
