"""Let each training respondent change their own answers once, before anything else reads them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedmental.config.settings import Config
from fedmental.data.partition import draw
from fedmental.data.surveys.partition import Randomised, Sides
from fedmental.data.surveys.reading import band_scorer
from fedmental.data.surveys.schema import Question
from fedmental.data.surveys.survey import Respondent, Survey, Surveys

NUMBER_BINS = 5

Responses = tuple[list[list[str | None]], list[Any]]
"""Each row's changed answers, in the schema's order, and the releases that changed them."""

Respond = Callable[[Survey, int, Mapping[int, str]], Responses]
"""Takes a survey, its number in the run, and a name for each of its training rows."""


def change_answers(
    surveys: Surveys, sides: Mapping[str, Sides], config: Config, respond: Respond
) -> Randomised:
    """Take one row of each training person, and replace its answers with what `respond` gives."""
    found = Randomised({}, {}, {})
    seen: set[str] = set()
    held_out = {one.person for own in sides.values() for one in (*own["validation"], *own["test"])}
    for number, survey in enumerate(surveys.surveys):
        rows = _training_rows(survey, sides[survey.name]["train"], held_out, config)
        # With no id, rows that are alike are different people.
        if survey.schema.id or survey.schema.same_person:
            one_each = {survey.respondents[row].person: row for row in rows}
            kept = [row for person, row in one_each.items() if person not in seen]
            further = len(rows) - len(kept)
            surveys.notes.drop("further rows of people, whose epsilon covers one", further)
            seen |= one_each.keys()
            rows = kept
        unread = sum(not question.is_bounded for question in survey.schema.questions.values())
        surveys.notes.drop(f"free-text or unbounded questions of {survey.name}", unread)
        names = {row: _name(survey, row, config) for row in rows}
        table, found.releases[survey.name] = respond(survey, number, names)

        bands = band_scorer(survey.schema)
        found.originals.update((name, survey.respondents[row]) for row, name in names.items())
        changed = [
            Respondent(name, name, (*answers, *bands(answers)), key=name)
            for name, answers in zip(names.values(), table, strict=True)
        ]
        found.respondents[survey.name] = replace(survey, respondents=changed).counted
    return found


def _name(survey: Survey, row: int, config: Config) -> str:
    """Name a row without any true answer, since the name decides order and shards."""
    if config.data.partition == "keyed" and not survey.schema.same_person:
        return f"{survey.name}, {survey.respondents[row].id}"
    return f"{survey.name}, row {row}"


def _training_rows(
    survey: Survey, training: Sequence[Respondent], held_out: set[str], config: Config
) -> list[int]:
    """The training people's rows, shuffled, since a person gives their last."""
    rows = survey.respondents
    if config.data.partition == "keyed":
        order = sorted(range(len(rows)), key=lambda at: draw(config.seed, "row", rows[at].answers))
    else:
        order = np.random.default_rng(config.seed).permutation(len(rows)).tolist()
    if survey.keeps_duplicates:
        people = {one.person for one in training}
        return [at for at in order if rows[at].person in people]
    # Duplicates come back, since dropping them would look at true answers.
    answers = {one.answers for one in training}
    return [at for at in order if rows[at].answers in answers and rows[at].person not in held_out]


def possible_answers(question: Question) -> list[str]:
    """A question's answers. A number's are the middles of its bins."""
    if not question.number:
        return list(question.answers or ())
    low, high = question.number
    return [f"{low + (high - low) * (n + 0.5) / NUMBER_BINS:.6g}" for n in range(NUMBER_BINS)]


def code_of(answer: str | None, question: Question) -> int:
    """The answer's place among `possible_answers`. Missing comes last."""
    if not question.number:
        return [*(question.answers or ()), None].index(answer)
    if answer is None:
        return NUMBER_BINS
    low, high = question.number
    return min(int(NUMBER_BINS * (float(answer) - low) / (high - low)), NUMBER_BINS - 1)
