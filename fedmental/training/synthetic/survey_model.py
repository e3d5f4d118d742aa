"""One site's private model of its survey. All of its epsilon is spent here.

It has two parts: noisy counts of each answer by the first outcome's class, from which respondents
are drawn, and the learner of surveys/dp, which then gives them their outcomes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from lightning import LightningModule

from fedmental.config.parsing import load_config
from fedmental.config.settings import Config
from fedmental.draws import seed_key
from fedmental.errors import InputError
from fedmental.features.answers import Field, fields_of, make_answers
from fedmental.features.columns import Columns
from fedmental.features.survey_inputs import People
from fedmental.privacy.planning import whole_budget_noise
from fedmental.records.surveys.survey import Sample, Survey
from fedmental.training.components import build_model, build_strategy
from fedmental.training.federated.cohort import sum_updates
from fedmental.training.federated.compact import Products
from fedmental.training.federated.local import LocalTrainer
from fedmental.training.state import get_weights, set_weights
from strategies import CentredLogistic, Randomness, central_plan
from strategies.clipping import clip_scales
from strategies.randomness import Purpose, Vector, derived_seed
from strategies.weights import flatten, unflatten

_COUNTS_SHARE = 0.3  # Of epsilon².


class SurveyModel:
    """The plan's last round is the counts', and those before it are the learner's."""

    def __init__(
        self, survey: Survey, site: str, held: Mapping[str, Sequence[Sample]], config: Config
    ) -> None:
        self.survey = survey
        self.site = site
        self.name = survey.name if site in ("", survey.name) else f"{survey.name}/{site}"
        self.config = _learner_config(config)
        self.fields = [
            field
            for field in fields_of([survey.schema], shared=False)
            if field.answers or survey.schema.questions[field.asked_as[survey.name]].is_bounded
        ]
        self.train = People.of(held, self.featurise)
        self.model = self.build_model()
        strategy = build_strategy(self.config, self.train.inputs.model_arguments)
        assert isinstance(strategy, CentredLogistic)
        self.strategy = strategy
        noise = whole_budget_noise(config, len(held)) / (1 - _COUNTS_SHARE) ** 0.5
        self.strategy.plan_rounds(len(held), noise, self.config.federation.rounds)
        shares = [share * (1 - _COUNTS_SHARE) for share in self.strategy.budget_shares or ()]
        # Two sites must not share their noise, which a difference would cancel.
        seed = derived_seed(config.seed, Purpose.SERVER_NOISE, seed_key(self.name))
        try:
            self.plan = central_plan(
                users=len(held),
                fraction=1.0,
                rounds=len(shares) + 1,
                epsilon=float(config.privacy.epsilon or 0),
                delta=config.privacy.delta,
                clip_norm=1.0,
                randomness=Randomness(seed if config.privacy.noise == "seeded" else None),
                budget_shares=[*shares, _COUNTS_SHARE],
            )
        except ValueError as error:
            raise InputError(f"{error}. Change --privacy.*.") from error
        self.strategy.prepare(get_weights(self.model), self.plan)

    def featurise(self, samples: Sequence[Sample]) -> Columns:
        return make_answers(samples, [self.survey.schema], self.config)

    def position_of(self, field: Field) -> int:
        return self.survey.positions[field.asked_as[self.survey.name]]

    def build_model(self) -> LightningModule:
        return build_model(self.config, self.train.inputs.model_arguments)

    def release_learner(self) -> None:
        """Leaves it in `model`."""
        strategy = self.strategy
        trainer = LocalTrainer(self.build_model(), self.config)
        for number in range(1, self.plan.rounds):
            summed = sum_updates(
                [*strategy.weights, *strategy.broadcast(number)],
                strategy.instructions(number, range(len(self.train))),
                examples=self.train,
                trainer=trainer,
                seed=0,
                noise=self.plan.randomness,
            )
            step = strategy.server_step(strategy.release(summed, number))
            strategy.weights = unflatten(flatten(strategy.weights) + step, strategy.weights)
            strategy.rounds_done = number
        set_weights(self.model, strategy.weights)

    def release_counts(self) -> Vector:
        """A row for each class of the first outcome, and a column for each of the `fields`'."""
        total = self.counts(self.train, range(len(self.train)))
        noisy = total + self.plan.server_noise(len(total), self.plan.rounds)
        return noisy.reshape(len(self.survey.topics[0].answers), -1)

    def counts(self, people: People, chosen: Sequence[int]) -> Vector:
        """Before noise. Each person's part is clipped to length 1."""
        first = self.survey.topics[0]
        owned = [
            (at, people.inputs.samples[row])
            for at, person in enumerate(chosen)
            for row in people.rows[person]
            if people.inputs.samples[row].topic.name == first.name
        ]
        owners = np.array([at for at, _ in owned], dtype=np.int64)
        classes = np.eye(len(first.answers))[[sample.label for _, sample in owned]]
        columns = [
            field.encode([one.respondent.answers[self.position_of(field)] for _, one in owned])
            for field in self.fields
        ]
        answers = np.hstack(columns).astype(np.float64) / len(self.fields) ** 0.5
        products = Products(classes, answers, owners, len(chosen))
        return products.total(clip_scales(products.lengths(), 1.0))


def _learner_config(config: Config) -> Config:
    """It hides the fields that the run hides."""
    hides_outcomes = config.data.hide_outcomes or config.split.labels == "client"
    data = replace(config.data, hide_outcomes=hides_outcomes)
    return replace(load_config("surveys/dp"), data=data, privacy=config.privacy, seed=config.seed)
