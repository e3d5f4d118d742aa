"""A site's respondents, in the columns that all the study's schemas come to."""

import hashlib
from collections import Counter
from functools import cached_property
from typing import Any

from lightning import LightningModule

from fedmental.config.settings import Config
from fedmental.deployment.drawing import draw_charge, training_samples
from fedmental.deployment.holdings import Holdings, Trainees
from fedmental.deployment.policy import Refused, Site
from fedmental.deployment.protocol import Study
from fedmental.deployment.site_survey import SiteSurvey, answering, ids_of
from fedmental.deployment.survey_tally import tally_of
from fedmental.features.survey_inputs import People, Shards, SurveyInputs, survey_featuriser
from fedmental.records.surveys.survey import Respondent
from fedmental.scoring.answering import answers_of
from fedmental.tasks.surveys import HeldSurvey, SurveysTask
from strategies.randomness import Vector


class SurveyHoldings(Holdings):
    unbounded_sums = 2
    may_be_silent = False

    def __init__(self, site: Site, config: Config, study: Study, own: SiteSurvey) -> None:
        super().__init__(site, config, study)
        self._own = own
        told = own.told_schema.model_dump()
        if told not in (schema.model_dump() for schema in study.surveys):
            raise Refused("its schema has changed since the run began. Start a new run.")
        if self.is_drawn and not study.site_is_client:
            raise Refused("the request is malformed.")
        schemas = repr([schema.model_dump() for schema in study.surveys])
        self.variant = hashlib.sha256(schemas.encode()).hexdigest()
        self._featurise = survey_featuriser(study.surveys, [], config)
        by_person = [ids_of(samples) for samples in own.places.people.values()]
        self.hosted = [own.ids("train")] if study.site_is_client else by_person
        self.held_out = {side: own.ids(side) for side in ("validation", "test")}

    @cached_property
    def model_arguments(self) -> dict[str, Any]:
        return self._featurise([]).model_arguments

    def draw_charge(self) -> Any:
        return draw_charge(self._own, self.study.run)

    def trainees(self) -> Trainees:
        return self._trainees

    @cached_property
    def _trainees(self) -> Trainees:
        own = self._own
        if self.study.site_is_client:
            samples = training_samples(own, self.study.run)
            rows = [list(range(len(samples)))]
            shards = Shards(self._featurise(samples), rows, self.config.trainer.batch_size)
            speakers = len(self.hosted[0]) if self.is_drawn else len(ids_of(samples))
            return Trainees(shards, [speakers if samples else 0])
        held = {person: own.split.people.get(person, []) for person in own.places.people}
        blank = Respondent("", "", (None,) * len(own.survey.positions))
        made_up = list(own.survey.samples([answering(blank, own.survey)]))
        people = People.of(held | {"": made_up}, self._featurise)
        return Trainees(people, [bool(samples) for samples in held.values()])

    @cached_property
    def _held_out_inputs(self) -> dict[str, SurveyInputs]:
        return {side: self._featurise(getattr(self._own.split, side)) for side in self.held_out}

    def tally(self, side: str, model: LightningModule) -> Vector:
        policy = self.site.policy
        inputs = self._held_out_inputs[side]
        samples_of = Counter(sample.respondent.person for sample in inputs.samples)
        fewest = (policy.fewest_people or 1) if policy.exact_evaluation else 1
        is_scored = self.scored(side) and len(samples_of) >= fewest
        answers = answers_of(model, inputs, self.config) if is_scored else []
        weights = [
            1 if policy.exact_evaluation else 1 / samples_of[one.sample.respondent.person]
            for one in answers
        ]
        return tally_of(answers, weights, self._own.survey.topics)

    def own_task(self, config: Config) -> SurveysTask | None:
        split = self._own.split
        if not (split.train and split.validation and split.test):
            return None
        return SurveysTask(config, held=HeldSurvey(self._own.surveys, split, self.study.surveys))
