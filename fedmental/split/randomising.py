"""Randomise each training respondent's answers once, before anything else reads them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedmental.config.settings import Config
from fedmental.records.surveys.reading import band_scorer
from fedmental.records.surveys.schema import Question
from fedmental.records.surveys.survey import Respondent, Survey, Surveys
from strategies.randomised_response import RandomisedResponse
from strategies.randomness import Purpose, Randomness

NUMBER_BINS = 5

Sides = Mapping[str, Sequence[Respondent]]


@dataclass(frozen=True)
class Randomised:
    """By survey: the respondents as training sees them, and each one's releases."""

    respondents: dict[str, list[Respondent]]
    releases: dict[str, list[RandomisedResponse]]
    originals: dict[str, Respondent]
    """By the randomised respondent's `person`, for the constant answer and the audit."""


def randomise(surveys: Surveys, sides: Mapping[str, Sides], config: Config) -> Randomised:
    noise = Randomness(config.seed if config.privacy.noise == "seeded" else None)
    found, seen = Randomised({}, {}, {}), set[str]()
    held_out = {one.person for own in sides.values() for one in (*own["validation"], *own["test"])}
    for number, survey in enumerate(surveys.surveys):
        rows = _training_rows(survey, sides[survey.name]["train"], held_out, config.seed)
        # With no id, rows that are alike are different people.
        if survey.schema.id or survey.schema.same_person:
            first = {survey.respondents[row].person: row for row in rows}
            kept = [row for person, row in first.items() if person not in seen]
            surveys.notes.drop(
                "further rows of people, whose epsilon covers one", len(rows) - len(kept)
            )
            rows, seen = kept, seen | first.keys()
        questions = list(survey.schema.questions.values())
        fields = [at for at, question in enumerate(questions) if question.is_bounded]
        if unread := len(questions) - len(fields):
            surveys.notes.drop(f"free-text or unbounded questions of {survey.name}", unread)
        share = float(config.privacy.epsilon or 0) / len(fields)
        draws = noise.uniform(len(survey.respondents) * len(fields), Purpose.RESPONSE, number)
        draws = draws.reshape(-1, len(fields))[rows]

        table: list[list[str | None]] = [[None] * len(questions) for _ in rows]
        found.releases[survey.name] = []
        for at, uniforms in zip(fields, draws.T, strict=True):
            domain = [*possible_answers(questions[at]), None]
            truths = [code_of(survey.respondents[row].answers[at], questions[at]) for row in rows]
            release = RandomisedResponse(share, len(domain))
            found.releases[survey.name].append(release)
            for answers, code in zip(
                table, release.respond(np.array(truths, int), uniforms), strict=True
            ):
                answers[at] = domain[code]

        # Named by row: a `person` can be made of true answers, and decides order and shards.
        names, bands = [f"{survey.name}, row {row}" for row in rows], band_scorer(survey.schema)
        found.originals.update(zip(names, (survey.respondents[row] for row in rows), strict=True))
        told = [Respondent(n, n, (*a, *bands(a))) for n, a in zip(names, table, strict=True)]
        found.respondents[survey.name] = replace(survey, respondents=told).distinct
    return found


def _training_rows(
    survey: Survey, training: Sequence[Respondent], held_out: set[str], seed: int
) -> list[int]:
    """Shuffled. Duplicates come back, since dropping them would look at true answers."""
    answers, rows = {one.answers for one in training}, survey.respondents
    order = np.random.default_rng(seed).permutation(len(rows)).tolist()
    return [at for at in order if rows[at].answers in answers and rows[at].person not in held_out]


def possible_answers(question: Question) -> list[str]:
    """A number becomes the middle of its bin."""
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
