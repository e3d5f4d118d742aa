"""Describe a survey's outcomes for scoring, and find those that several surveys share."""

from collections.abc import Mapping, Sequence

from fedmental.data.surveys.items import outcome_groups
from fedmental.data.surveys.schema import Schema
from fedmental.data.surveys.survey import Topic
from fedmental.errors import InputError
from fedmental.metrics.predictions import Predictions

Shared = Mapping[str, str]
"""Maps each `survey/outcome` that several surveys ask to one name for all of them."""


def shared_outcomes(schemas: Sequence[Schema]) -> Shared:
    """Find the outcomes that are the same item in several surveys.

    It depends on the schemas alone, and not on `--features.share_items`, so that all models on
    the same people are scored alike.
    """
    try:
        groups = outcome_groups(schemas)
    except InputError:  # The schemas disagree on an item, so they can only be used unshared.
        return {}
    survey_of = {f"{one.name}/{name}": one.name for one in schemas for name in one.outcomes}
    shared = [group for group in groups if len({survey_of[name] for name in group}) > 1]
    return {name: group[0] for group in shared for name in group}


def empty_predictions(topic: Topic, shared: Shared | None = None) -> Predictions:
    """Return the predictions for one outcome of one survey, with no columns yet."""
    return Predictions(
        outcome=topic.name,
        classes=tuple(topic.answers),
        at_risk=tuple(topic.answers[number] for number in topic.at_risk),
        is_severity=bool(topic.severity),
        shared_as=(shared or {}).get(topic.name, ""),
    )
