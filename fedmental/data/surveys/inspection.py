"""`fedmental inspect` on surveys."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from fedmental.config.settings import DataSettings
from fedmental.data.sites import rows_by_site
from fedmental.data.surveys.items import items_of, outcome_groups
from fedmental.data.surveys.leakage import survey_warnings
from fedmental.data.surveys.loading import as_counted, load_surveys
from fedmental.data.surveys.outliers import outlier_warnings
from fedmental.data.surveys.survey import Respondent, Survey, Surveys, Topic


def summarise_surveys(settings: DataSettings) -> dict[str, Any]:
    """Summarise the surveys that the settings name.

    `respondents` and `outcomes` count people. One whose answer changed counts for each answer.
    """
    loaded = load_surveys(settings)
    loaded = loaded.copied(
        as_counted(survey, settings, with_silent=False) for survey in loaded.surveys
    )
    sources = [_source(survey) for survey in loaded.surveys]
    return {
        **{
            key: sum(source[key] for source in sources) for key in ("rows", "duplicates", "samples")
        },
        "respondents": _count(*(survey.counted for survey in loaded.surveys)),
        "people": len({one.person for survey in loaded.surveys for one in survey.counted}),
        "outcomes": {
            topic.name if len(sources) > 1 else topic.outcome: _answer_counts(topic, survey.counted)
            for survey in loaded.surveys
            for topic in survey.topics
        },
        "sources": sources,
        "sites": _sites(loaded),
        **({"items": _items(loaded.surveys)} if len(sources) > 1 else {}),
        "dropped": dict(sorted(loaded.notes.dropped.items())),
        "warnings": [
            *loaded.notes.warnings,
            *survey_warnings(loaded, settings),
            *(text for one in loaded.surveys for text in outlier_warnings(one, one.positions)),
        ],
    }


def _source(survey: Survey) -> dict[str, Any]:
    return {
        "name": survey.name,
        "file": survey.file,
        "questions": len(survey.schema.questions),
        "rows": len(survey.respondents),
        "respondents": _count(survey.counted),
        "duplicates": len(survey.respondents) - len(survey.distinct),
        "samples": sum(1 for _ in survey.samples(survey.counted)),
    }


def _sites(loaded: Surveys) -> dict[str, dict[str, Any]]:
    """Count each site's people and answers. Without a site column, each survey is a site."""
    people: dict[str, set[str]] = {}
    outcomes: dict[str, dict[str, dict[str, int]]] = {}
    for survey in loaded.surveys:
        for site, at in rows_by_site(one.site or survey.name for one in survey.counted).items():
            rows = [survey.counted[row] for row in at]
            people.setdefault(site, set()).update(one.person for one in rows)
            for topic in survey.topics:
                name = topic.name if rows[0].site and len(loaded.surveys) > 1 else topic.outcome
                outcomes.setdefault(site, {})[name] = _answer_counts(topic, rows)
    return {
        site: {"people": len(people[site]), "outcomes": outcomes[site]} for site in sorted(people)
    }


def _items(surveys: Sequence[Survey]) -> list[dict[str, Any]]:
    """List the surveys' items. `columns` maps each survey that has an item to its name there."""
    schemas = [survey.schema for survey in surveys]
    outcome_groups(schemas)  # Refuses here what a run would.
    return [{"name": item.name, "columns": item.fields} for item in items_of(schemas)]


def _answer_counts(topic: Topic, rows: Sequence[Respondent]) -> dict[str, int]:
    return {
        answer: _count(one for one in rows if one.answers[topic.position] == answer)
        for answer in topic.answers
    }


def _count(*surveys: Iterable[Respondent]) -> int:
    """Count the people among some rows of each survey.

    Within one survey, `same_person` can join different people by chance, so ids tell them apart.
    """
    people = Counter[str]()
    for rows in surveys:
        people |= Counter(person for person, _ in {(one.person, one.id) for one in rows})
    return people.total()
