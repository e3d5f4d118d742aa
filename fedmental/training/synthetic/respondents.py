"""Put synthetic respondents in place of the training people."""

from dataclasses import replace
from typing import Any

from fedmental.config.settings import Config
from fedmental.partitioning.respondents import SurveySplit, by_person, has_shards
from fedmental.partitioning.shards import deal_shards
from fedmental.records.surveys.survey import Respondent, Sample, Surveys
from fedmental.training.synthetic.drawing import draw_answers
from fedmental.training.synthetic.survey_model import SurveyModel

Draw = dict[str, Any]
"""By survey, the synthetic `answers` and the ledger's `releases`. JSON can hold it."""


def survey_models(split: SurveySplit, surveys: Surveys, config: Config) -> list[SurveyModel]:
    return [
        SurveyModel(survey, held_by(survey.name, split), config)
        for survey in surveys.surveys
        if survey.name in split.homes.values()
    ]


def held_by(name: str, split: SurveySplit) -> dict[str, list[Sample]]:
    """Somebody in two surveys is used in the first only, or they would spend epsilon twice."""
    return {
        person: [sample for sample in split.people[person] if sample.topic.survey.name == name]
        for person, home in split.homes.items()
        if home == name
    }


def draw_respondents(split: SurveySplit, surveys: Surveys, config: Config) -> Draw:
    """As many as there are training people, whose number is public."""
    models = survey_models(split, surveys, config)
    unused = len(split.train) - sum(len(model.train.inputs) for model in models)
    surveys.notes.drop("training samples of people whose epsilon another survey spends", unused)
    return {
        model.survey.name: {
            "answers": draw_answers(model, len(model.train)),
            **model.plan.ledger_after(model.plan.rounds).state_dict(),
        }
        for model in models
    }


def with_synthetic(split: SurveySplit, draw: Draw, surveys: Surveys, config: Config) -> SurveySplit:
    train: list[Sample] = []
    for survey in surveys.surveys:
        rows = draw[survey.name]["answers"] if survey.name in draw else []
        names = [f"{survey.name}, synthetic {number}" for number in range(len(rows))]
        drawn = [Respondent(n, n, tuple(row), key=n) for n, row in zip(names, rows, strict=True)]
        train += survey.samples(drawn)
    shards = deal_shards(train, config.shards) if has_shards(config) else []
    return replace(split, train=train, shards=shards, people=by_person(train), real=split)
