"""A split site's samples, charged before they are drawn, and its constant answer."""

import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from fedmental.config.privacy import PrivacySettings
from fedmental.config.settings import Config
from fedmental.deployment.ledger_file import response_charge
from fedmental.deployment.policy import Refused, Site
from fedmental.deployment.spending import NO_NOISE, released
from fedmental.deployment.withdrawal import left_out_of_survey
from fedmental.partitioning.respondents import SurveySplit, split_surveys
from fedmental.records.corpus import Notes
from fedmental.records.surveys.loading import load_surveys
from fedmental.records.surveys.survey import Respondent, Sample, Survey, Surveys
from fedmental.runs.survey_evaluation import constant_answers
from fedmental.scoring.answering import Answer


def charged_split(site: Site, config: Config) -> SurveySplit:
    policy = site.policy
    if policy.honest_nodes:
        raise Refused("The policy needs secure aggregation, which split learning lacks.")
    if (policy.fewest_people or 1) > 1:
        raise Refused("The policy sets `fewest_people`, but split learning sends each sample.")
    surveys = load_surveys(config.data)
    (survey,) = surveys.surveys
    gone = left_out_of_survey(site, survey)
    rows = [one for one in survey.respondents if one.id not in gone]

    uncapped = replace(config, data=replace(config.data, train_samples=None))
    places = _places(surveys, rows, uncapped)
    training = {sample.respondent.id for sample in places}
    if not survey.keeps_duplicates:  # Answers then decide who trains.
        training = {one.id for one in rows}
    # Responses are drawn anew at every start, so every start is charged, even one that fails.
    epsilon = config.privacy.epsilon
    charge = NO_NOISE if epsilon is None else response_charge(epsilon)
    released(site, secrets.token_hex(), sorted(training), charge, lambda: np.zeros(0), keep=False)

    if not policy.exact_evaluation:
        # These are never scored, so their blanks must not decide whether the site starts.
        rows = [one if one.id in training else _answering(one, survey) for one in rows]
    if policy.is_protected:
        split = split_surveys(_with(surveys, rows), uncapped)
        size = min(len(places), config.data.train_samples or len(places))
        # Where answers are blank, samples repeat, so that their number tells nothing.
        train = list(islice(cycle(split.train), size))
        split = replace(split, train=train, shards=[list(range(size))])
    else:
        split = split_surveys(_with(surveys, rows), config)
    surveys.notes.log()
    return _without_truths(split)


def site_constant(samples: Sequence[Sample], split: SurveySplit) -> list[Answer]:
    """Where training labels are private, the commonest answer is the validation people's."""
    if not split.randomised:
        return constant_answers(samples, split)
    counts = Counter((one.topic, one.output) for one in split.validation)
    return [
        Answer(one, max(one.topic.answers, key=lambda answer: counts[one.topic, answer]))
        for one in samples
    ]


def _places(surveys: Surveys, rows: list[Respondent], config: Config) -> list[Sample]:
    """The training samples that there would be if everybody had answered every outcome."""
    (survey,) = surveys.surveys
    full = _with(surveys, [_answering(one, survey) for one in rows])
    plain = replace(config, privacy=PrivacySettings())
    return split_surveys(replace(full, notes=Notes()), plain).train


def _answering(respondent: Respondent, survey: Survey) -> Respondent:
    answers = list(respondent.answers)
    for topic in survey.topics:
        if answers[topic.position] is None:
            answers[topic.position] = topic.answers[0]
    return replace(respondent, answers=tuple(answers))


def _with(surveys: Surveys, rows: list[Respondent]) -> Surveys:
    (survey,) = surveys.surveys
    return replace(surveys, surveys=(replace(survey, respondents=rows),))


def _without_truths(split: SurveySplit) -> SurveySplit:
    """Only a simulation needs the true answers beside the randomised ones."""
    if not split.randomised:
        return split
    told = {one.person: one for own in split.randomised.respondents.values() for one in own}
    return replace(split, randomised=replace(split.randomised, originals=told))
