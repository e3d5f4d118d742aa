"""`fedmental inspect` on surveys."""

from collections import Counter
from typing import Any

from fedmental.config.settings import DataSettings
from fedmental.records.surveys.giveaways import survey_warnings
from fedmental.records.surveys.loading import load_surveys
from fedmental.records.surveys.survey import Survey, Topic


def summarise_surveys(settings: DataSettings) -> dict[str, Any]:
    """`respondents` and `outcomes` count rows before duplicates are dropped; `samples`, after."""
    loaded = load_surveys(settings)
    sources = [_source(survey) for survey in loaded.surveys]
    return {
        **{
            key: sum(source[key] for source in sources)
            for key in ("respondents", "duplicates", "samples")
        },
        "outcomes": {
            topic.name if len(sources) > 1 else topic.outcome: _answer_counts(topic)
            for survey in loaded.surveys
            for topic in survey.topics
        },
        "sources": sources,
        "dropped": dict(sorted(loaded.notes.dropped.items())),
        "warnings": [*loaded.notes.warnings, *survey_warnings(loaded)],
    }


def _source(survey: Survey) -> dict[str, Any]:
    return {
        "name": survey.name,
        "file": survey.file,
        "questions": len(survey.schema.questions),
        "respondents": len(survey.respondents),
        "duplicates": len(survey.respondents) - len(survey.distinct),
        "samples": sum(1 for _ in survey.samples(survey.distinct)),
    }


def _answer_counts(topic: Topic) -> dict[str, int]:
    counts = Counter(one.answers[topic.position] for one in topic.survey.respondents)
    return {answer: counts[answer] for answer in topic.answers}
