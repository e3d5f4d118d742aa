"""How many true rows enter, leave or change in randomised response when one respondent changes.

The ledger assumes one. What follows the mechanism reads randomised rows only, and spends nothing.
"""

import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

from fedmental.config.settings import Config
from fedmental.data.surveys.loading import load_respondents
from fedmental.data.surveys.partition import split_respondents
from fedmental.data.surveys.survey import Respondent, Survey, Surveys
from fedmental.errors import InputError
from fedmental.privacy.mechanism import mechanism_of
from fedmental.privacy.own_answers import possible_answers
from fedmental.tools.auditing.neighbour_files import (
    Person,
    SurveyChange,
    SurveysCopy,
    unlike_the_run,
)

Answers = tuple[str | None, ...]
Rows = Counter[tuple[Person, Answers]]

_PAIRS = 3  # Of respondents who take each other's answers, in all surveys together.


class SurveysNeighbours:
    """A respondent is matched by id, or by their row's ordinal where they have none."""

    def __init__(self, config: Config, folder: Path) -> None:
        self._config = config
        self.surveys = load_respondents(config.data)
        self._copy = SurveysCopy(config.data, self.surveys, folder)
        self._original = self._read(None)
        if self._original != _randomised_rows(self.surveys, config):
            raise unlike_the_run(survey.file for survey in self.surveys.surveys)

    def changes(self) -> list[SurveyChange]:
        trained = {person for person, _ in self._original}
        return survey_changes(self.surveys, trained, self._config.seed)

    def ratio(self, change: SurveyChange) -> float | None:
        try:
            changed = self._read(change)
        except InputError:
            return None
        differing = (changed - self._original) + (self._original - changed)
        moved = {person for person, _ in differing}
        if not moved:
            return 0.0
        # Their own row counts even where it stayed, since other answers could have moved it too.
        ratio = len(moved | {change.person})
        if change.answers is not None:  # The number of rows is released exactly.
            ratio = max(ratio, 1 + abs(changed.total() - self._original.total()))
        return float(ratio)

    def _read(self, change: SurveyChange | None) -> Rows:
        with self._copy.written(change) as data:
            return _randomised_rows(load_respondents(data), replace(self._config, data=data))


def survey_changes(surveys: Surveys, trained: set[Person], seed: int) -> list[SurveyChange]:
    """Choose a few respondents, and ways to change or remove their answers."""
    generator = random.Random(seed)
    pairs = max(1, _PAIRS // len(surveys.surveys))
    changes = []
    for number, survey in enumerate(surveys.surveys):
        changes += _changes_in(number, survey, trained, pairs, generator)
    return changes


def _changes_in(
    number: int, survey: Survey, trained: set[Person], pairs: int, generator: random.Random
) -> list[SurveyChange]:
    def change(respondent: Respondent, answers: Answers | None) -> SurveyChange:
        return SurveyChange((number, respondent.id), answers)

    inside = [one for one in survey.respondents if (number, one.id) in trained]
    outside = [one for one in survey.respondents if (number, one.id) not in trained]
    if not inside:
        return []
    first = generator.choice(inside)
    changes = [change(first, _other_answers(survey, first, generator))]
    # Where rows that are alike count as one, these make a duplicate across the sides.
    for _ in range(pairs):
        one, other = generator.choice(inside), generator.choice(outside or inside)
        changes += [change(one, other.answers), change(other, one.answers)]
    # Rows with no id would be renumbered. If sides go by rank, one of these two moves somebody.
    if survey.schema.id and not any(one.id.startswith("row-") for one in survey.respondents):
        changes += [change(one, None) for one in (first, *outside[:1])]
    return changes


def _randomised_rows(surveys: Surveys, config: Config) -> Rows:
    randomised = mechanism_of(config).randomise(surveys, split_respondents(surveys, config))
    # By identity: two surveys may hold equal rows.
    survey_of = {
        id(respondent): number
        for number, survey in enumerate(surveys.surveys)
        for respondent in survey.respondents
    }
    return Counter(
        ((survey_of[id(one)], one.id), one.answers) for one in randomised.originals.values()
    )


def _other_answers(survey: Survey, respondent: Respondent, generator: random.Random) -> Answers:
    """Another answer to every question that has a choice of them."""
    answers = []
    for question, given in zip(survey.schema.questions.values(), respondent.answers, strict=False):
        choices = possible_answers(question) if question.is_bounded else []
        others = [answer for answer in choices if answer != given]
        answers.append(generator.choice(others) if others else given)
    return tuple(answers)
