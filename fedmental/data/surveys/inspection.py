"""`fedmental inspect` on surveys."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from fedmental.config.settings import DataSettings
from fedmental.data.surveys.items import items_of, outcome_groups
from fedmental.data.surveys.leakage import survey_warnings
from fedmental.data.surveys.loading import load_surveys
from fedmental.data.surveys.outliers import outlier_warnings
from fedmental.data.surveys.survey import Survey, Surveys, Topic


def summarise_surveys(settings: DataSettings) -> dict[str, Any]:
    """Summarise the surveys that the settings name.

    `respondents`, `samples` and `outcomes` count the rows that go on to be split.
    """
    loaded = load_surveys(settings)
    sources = [_source(survey) for survey in loaded.surveys]
    return {
        **{
            key: sum(source[key] for source in sources)
            for key in ("rows", "respondents", "duplicates", "samples")
        },
        "people": len({one.person for survey in loaded.surveys for one in survey.counted}),
        "outcomes": {
            topic.name if len(sources) > 1 else topic.outcome: _answer_counts(topic)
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
        "respondents": len(survey.counted),
        "duplicates": len(survey.respondents) - len(survey.distinct),
        "samples": sum(1 for _ in survey.samples(survey.counted)),
    }


def _sites(loaded: Surveys) -> dict[str, dict[str, Any]]:
    """Count each site's people and answers. Without a site column, each survey is a site."""
    people: dict[str, set[str]] = {}
    outcomes: dict[str, dict[str, dict[str, int]]] = {}
    for survey in loaded.surveys:
        for one in survey.counted:
            site = one.site or survey.name
            people.setdefault(site, set()).add(one.person)
            own = outcomes.setdefault(site, {})
            for topic in survey.topics:
                name = topic.name if one.site and len(loaded.surveys) > 1 else topic.outcome
                counts = own.setdefault(name, dict.fromkeys(topic.answers, 0))
                answer = one.answers[topic.position]
                if answer is not None:
                    counts[answer] += 1
    return {
        site: {"people": len(people[site]), "outcomes": outcomes[site]} for site in sorted(people)
    }


def _items(surveys: Sequence[Survey]) -> list[dict[str, Any]]:
    """List the surveys' items. `columns` maps each survey that has an item to its name there."""
    schemas = [survey.schema for survey in surveys]
    outcome_groups(schemas)  # Refuses here what a run would.
    return [{"name": item.name, "columns": item.fields} for item in items_of(schemas)]


def _answer_counts(topic: Topic) -> dict[str, int]:
    counts = Counter(one.answers[topic.position] for one in topic.survey.counted)
    return {answer: counts[answer] for answer in topic.answers}
