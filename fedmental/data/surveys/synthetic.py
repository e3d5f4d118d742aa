"""Generate answers to the synthetic schemas. One hidden level of distress drives them, noisily."""

import random
from pathlib import Path
from statistics import NormalDist

from fedmental.config.settings import DataSettings
from fedmental.data.corpus import Notes
from fedmental.data.sites import SiteNames
from fedmental.data.surveys.reading import read_survey
from fedmental.data.surveys.schema import Question, Schema
from fedmental.data.surveys.sheet import Sheet
from fedmental.data.surveys.survey import Survey

SYNTHETIC_SCHEMAS = ("synthetic-campus", "synthetic-office")
_LOADING = 0.85


def generate_survey(schema: Schema, settings: DataSettings, notes: Notes) -> Survey:
    """Generate synthetic respondents for a schema. They are the same every time."""
    generator, rows = random.Random(schema.name), []
    for number in range(settings.synthetic_users):
        distress = generator.gauss()
        answers = [_answer(question, distress, generator) for question in schema.questions.values()]
        rows.append([f"synthetic-{number:05d}", *answers])
    names = ["id", *schema.questions]
    sheet = Sheet(Path(schema.name), names, names, enumerate(rows, 1), "row")
    reading = DataSettings(duplicates=settings.duplicates)  # It has no group column.
    return read_survey(sheet, schema, reading, notes, labelled=True, sites=SiteNames())


def _answer(question: Question, distress: float, generator: random.Random) -> object:
    rank = NormalDist().cdf(_LOADING * distress + (1 - _LOADING**2) ** 0.5 * generator.gauss())
    if question.number:
        low, high = question.number
        return round(low + rank * (high - low))
    answers = list(question.answers or ())
    return answers[int(rank * len(answers))]
