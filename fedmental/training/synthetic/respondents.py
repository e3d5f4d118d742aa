"""Put synthetic respondents in place of the training people."""

from dataclasses import replace
from typing import Any

from fedmental.config.settings import Config
from fedmental.partitioning.respondents import (
    Home,
    SurveySplit,
    by_person,
    has_shards,
    homes_of,
    shards_of,
)
from fedmental.records.surveys.survey import Respondent, Sample, Surveys
from fedmental.training.synthetic.drawing import draw_answers
from fedmental.training.synthetic.survey_model import SurveyModel

Draw = dict[str, Any]
"""For each site's survey, the synthetic `answers` and the ledger's `releases`. JSON can hold it."""


def survey_models(split: SurveySplit, surveys: Surveys, config: Config) -> list[SurveyModel]:
    named = {survey.name: survey for survey in surveys.surveys}
    homes = sorted(set(split.homes.values()))
    return [
        SurveyModel(named[home.survey], home.site, held_at(home, split), config) for home in homes
    ]


def held_at(home: Home, split: SurveySplit) -> dict[str, list[Sample]]:
    """Somebody in two surveys is used in the first only, or they would spend epsilon twice."""
    return {
        person: [one for one in split.people[person] if one.topic.survey.name == home.survey]
        for person, own in split.homes.items()
        if own == home
    }


def draw_respondents(split: SurveySplit, surveys: Surveys, config: Config) -> Draw:
    """As many as there are training people, whose number is public."""
    models = survey_models(split, surveys, config)
    unused = len(split.train) - sum(len(model.train.inputs) for model in models)
    surveys.notes.drop("training samples of people whose epsilon another survey spends", unused)
    return {
        model.name: {
            "survey": model.survey.name,
            "site": model.site,
            "answers": draw_answers(model, len(model.train)),
            **model.plan.ledger_after(model.plan.rounds).state_dict(),
        }
        for model in models
    }


def with_synthetic(split: SurveySplit, draw: Draw, surveys: Surveys, config: Config) -> SurveySplit:
    named = {survey.name: survey for survey in surveys.surveys}
    train: list[Sample] = []
    for name, own in draw.items():
        for number, row in enumerate(own["answers"]):
            key = f"{name}, synthetic {number}"
            respondent = Respondent(key, key, tuple(row), key=key, site=own["site"])
            train += named[own["survey"]].samples([respondent])
    shards = shards_of(train, config) if has_shards(config) else []
    return replace(
        split,
        train=train,
        shards=shards,
        people=by_person(train),
        homes=homes_of(train),
        real=split,
    )
