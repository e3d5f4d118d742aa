"""Randomise each training respondent's answers once, before anything else reads them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedmental.config.settings import Config
from fedmental.data.partition import draw, seed_key
from fedmental.data.surveys.reading import band_scorer
from fedmental.data.surveys.schema import Question
from fedmental.data.surveys.survey import Respondent, Survey, Surveys
from strategies.randomised_response import RandomisedResponse
from strategies.randomness import Purpose, Randomness, Vector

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
        questions = list(survey.schema.questions.values())
        fields = [at for at, question in enumerate(questions) if question.is_bounded]
        unread = len(questions) - len(fields)
        surveys.notes.drop(f"free-text or unbounded questions of {survey.name}", unread)
        share = float(config.privacy.epsilon or 0) / len(fields)
        names = [_name(survey, row, config) for row in rows]
        draws = _draws(survey, number, dict(zip(rows, names, strict=True)), len(fields), config)

        table: list[list[str | None]] = [[None] * len(questions) for _ in rows]
        found.releases[survey.name] = []
        for at, uniforms in zip(fields, draws.T, strict=True):
            domain = [*possible_answers(questions[at]), None]
            truths = [code_of(survey.respondents[row].answers[at], questions[at]) for row in rows]
            release = RandomisedResponse(share, len(domain))
            found.releases[survey.name].append(release)
            codes = release.respond(np.array(truths, int), uniforms)
            for answers, code in zip(table, codes, strict=True):
                answers[at] = domain[code]

        bands = band_scorer(survey.schema)
        found.originals.update(zip(names, (survey.respondents[row] for row in rows), strict=True))
        told = [
            Respondent(name, name, (*answers, *bands(answers)), key=name)
            for name, answers in zip(names, table, strict=True)
        ]
        found.respondents[survey.name] = replace(survey, respondents=told).counted
    return found


def _name(survey: Survey, row: int, config: Config) -> str:
    """It decides order and shards, so it holds no true answer, as a `person` can."""
    if config.data.partition == "keyed" and not survey.schema.same_person:
        return f"{survey.name}, {survey.respondents[row].id}"
    return f"{survey.name}, row {row}"


def _draws(
    survey: Survey, number: int, names: Mapping[int, str], fields: int, config: Config
) -> Vector:
    """A uniform for each field of each row in `names`. Keyed, they follow from the name."""
    noise = Randomness(config.seed if config.privacy.noise == "seeded" else None)
    if config.data.partition == "stratified":
        draws = noise.uniform(len(survey.respondents) * fields, Purpose.RESPONSE, number)
        return draws.reshape(-1, fields)[list(names)]
    own = [noise.uniform(fields, Purpose.RESPONSE, 0, seed_key(name)) for name in names.values()]
    return np.reshape(own, (len(names), fields))


def _training_rows(
    survey: Survey, training: Sequence[Respondent], held_out: set[str], config: Config
) -> list[int]:
    """Shuffled, since a person's last row is the one that they give."""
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
