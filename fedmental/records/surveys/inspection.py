"""`fedmental inspect` on surveys."""

from collections import Counter
from typing import Any

from fedmental.config.settings import DataSettings
from fedmental.records.surveys.giveaways import survey_warnings
from fedmental.records.surveys.loading import load_surveys
from fedmental.records.surveys.survey import Survey, Topic


def summarise_surveys(settings: DataSettings) -> dict[str, Any]:
    """`respondents`, `samples` and `outcomes` count what goes on to the partition."""
    loaded = load_surveys(settings)
    sources = [_source(survey) for survey in loaded.surveys]
    return {
        **{
            key: sum(source[key] for source in sources)
            for key in ("rows", "respondents", "duplicates", "samples")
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
        "rows": len(survey.respondents),
        "respondents": len(survey.counted),
        "duplicates": len(survey.respondents) - len(survey.distinct),
        "samples": sum(1 for _ in survey.samples(survey.counted)),
    }


def _answer_counts(topic: Topic) -> dict[str, int]:
    counts = Counter(one.answers[topic.position] for one in topic.survey.counted)
    return {answer: counts[answer] for answer in topic.answers}
