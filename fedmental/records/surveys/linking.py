"""People whom `same_person` links must fall on one side, in every survey that has them."""

from collections.abc import Sequence
from dataclasses import replace

from fedmental.records.headers import column_key
from fedmental.records.surveys.survey import Survey

_MOST_PEOPLE_A_KEY = 4  # On average. Larger clusters would make the sides' sizes erratic.


def with_usable_keys(surveys: Sequence[Survey]) -> list[Survey]:
    """Where the columns that are not questions cannot place people, their answers must."""
    found = []
    for survey in surveys:
        if survey.schema.same_person and not _keys_serve(_linked_with(survey, surveys)):
            respondents = [replace(one, key=one.person) for one in survey.respondents]
            survey = replace(survey, respondents=respondents, keyed_by_answers=True)
        found.append(survey)
    return found


def is_linked(survey: Survey, surveys: Sequence[Survey]) -> bool:
    """Whether another of the surveys may hold the same people."""
    return survey.schema.same_person is not None and len(_linked_with(survey, surveys)) > 1


def links_by_answers(survey: Survey) -> bool:
    schema = survey.schema
    columns = schema.same_person.columns if schema.same_person else []
    return not set(map(column_key, columns)).isdisjoint(map(column_key, schema.questions))


def _linked_with(survey: Survey, surveys: Sequence[Survey]) -> list[Survey]:
    """Itself included."""
    assert survey.schema.same_person
    group = survey.schema.same_person.group
    return [
        one for one in surveys if one.schema.same_person and one.schema.same_person.group == group
    ]


def _keys_serve(linked: Sequence[Survey]) -> bool:
    key_of: dict[str, str] = {}
    for survey in linked:
        for one in survey.respondents:
            if key_of.setdefault(one.person, one.key) != one.key:
                return False
    return len(key_of) <= _MOST_PEOPLE_A_KEY * len(set(key_of.values()))
