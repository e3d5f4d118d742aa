"""Draft a schema for made-up rows, and read them by it."""

from dataclasses import dataclass
from pathlib import Path

import yaml

import fedmental
from fedmental.config.settings import DataSettings
from fedmental.data.surveys.loading import load_surveys
from tests.support import write_csv

OUTCOME = "Have you felt low?"
OFTEN = ["Not at all", "Several days", "More than half the days", "Nearly every day"]


@dataclass
class Drafted:
    path: Path
    schema: Path
    text: str

    @property
    def fields(self):
        return yaml.safe_load(self.text)

    @property
    def questions(self):
        return self.fields["questions"]

    def answers(self, question):
        answers = self.questions[question]["answers"]
        return self.fields.get("codings", {}).get(str(answers), answers)

    def inspect(self):
        return fedmental.inspect(self.path, schema=str(self.schema))

    def survey(self):
        settings = DataSettings(path=str(self.path), schema=str(self.schema))
        return load_surveys(settings).surveys[0]

    def column(self, question):
        survey = self.survey()
        at = list(survey.schema.fields).index(question)
        return [respondent.answers[at] for respondent in survey.respondents]


def draft_file(path, outcome=OUTCOME, **options):
    text = fedmental.schema(path, [outcome], **options)
    schema = path.with_name("schema.yaml")
    schema.write_text(text, encoding="utf-8")
    return Drafted(path, schema, text)


def draft(folder, rows, outcome=OUTCOME, delimiter=",", **options):
    path = write_csv(folder / "survey.csv", rows, delimiter=delimiter)
    return draft_file(path, outcome, **options)


def beside_an_outcome(columns):
    """Rows of these columns, a question that is always kept, and the outcome."""
    rows = [[*columns, "Sleep trouble", OUTCOME]]
    for number, cells in enumerate(zip(*columns.values(), strict=True)):
        rows.append([*cells, OFTEN[number % 4], "Yes" if number % 3 else "No"])
    return rows
