"""Made-up respondents in the layouts of the four known surveys."""

import itertools
import random

from fedmental.data.surveys.schema import load_schema
from tests.support import write_csv


def _cell(question, generator):
    if question.number:
        return generator.randint(*map(int, question.number))
    answer, codes = generator.choice(list(question.answers.items()))
    return (codes or [answer])[-1 if answer == "unsure" else 0]


def made_up_survey(name, count=60):
    """A dictionary a row, with every question of the shipped schema answered at random."""
    schema, generator = load_schema(name), random.Random(name)
    return [
        ({schema.id: f"person{number}"} if schema.id else {})
        | {column: _cell(question, generator) for column, question in schema.questions.items()}
        for number in range(count)
    ]


def write_survey(path, rows, **format):
    return write_csv(path, [list(rows[0]), *(list(row.values()) for row in rows)], **format)


def write_four_surveys(folder):
    """As in the real files, MHD joins some of OST's people to every row of another table."""
    ost = made_up_survey("ost", 120)
    for number, row in enumerate(ost):
        row |= {"Timestamp": f"2014-08-27 {number // 60 + 9}:{number % 60:02d}:31", "Country": "X"}
    schema = load_schema("mhd")
    people = [{name: row[name] for name in schema.same_person.columns} for row in ost[:60]]
    halves = [
        {name: row[name] for name in schema.crossed_with} for row in made_up_survey("mhd", 30)
    ]
    surveys = {
        "ost": ost,
        "sd": made_up_survey("sd", 150),
        "d-42": made_up_survey("d-42", 100),
        "mhd": [person | half for person, half in itertools.product(people, halves)],
    }
    return {name: str(write_survey(folder / f"{name}.csv", rows)) for name, rows in surveys.items()}
