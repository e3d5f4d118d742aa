"""Fit a private model of each site's survey, and draw synthetic respondents from it.

It has two parts: noisy counts of each answer by the first outcome's class, from which respondents
are drawn, and the learner of surveys/dp, which then gives them their outcomes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from lightning import LightningModule

from fedmental.config.parsing import load_config
from fedmental.config.sections import require
from fedmental.config.settings import Config
from fedmental.data.partition import seed_key
from fedmental.data.surveys.partition import (
    Home,
    Sides,
    SurveySplit,
    by_person,
    homes_of,
    shards_of,
)
from fedmental.data.surveys.reading import band_scorer
from fedmental.data.surveys.survey import Respondent, Sample, Survey, Surveys, Topic
from fedmental.errors import InputError
from fedmental.features.examples import Examples
from fedmental.features.survey_columns import Columns, Field, fields_of, make_answers
from fedmental.features.surveys import person_clients
from fedmental.metrics.answering import logits_of
from fedmental.privacy.caveats import meaning
from fedmental.privacy.mechanism import Mechanism, Record
from fedmental.privacy.planning import replaced_without_sampling, whole_budget_noise, whole_release
from fedmental.training.components import build_model, build_strategy
from fedmental.training.federated.cohort import run_rounds
from fedmental.training.federated.factored_updates import Products
from fedmental.training.federated.nodes import Worker
from fedmental.training.state import get_weights, set_weights
from strategies import CentredLogistic, Ledger, PrivacyPlan, Randomness, UpdateSum, central_plan
from strategies.clipping import clip_scales
from strategies.randomness import Purpose, Vector, derived_seed

_COUNTS_SHARE = 0.3  # Of epsilon².


class SyntheticRespondents(Mechanism):
    """Each site spends epsilon once, on a model of its survey. People drawn from it then train."""

    name = "synthetic"
    bounds_each_person = True
    draws_respondents = True
    trained_on = "synthetic"

    def check(self) -> None:
        privacy = self.config.privacy
        rule = "given with --privacy.mechanism synthetic, which does nothing without it"
        require(privacy.epsilon is not None, "privacy.epsilon", "not set", rule)
        rule = "central for synthetic respondents, whose site adds the noise"
        require(privacy.trust == "central", "privacy.trust", privacy.trust, rule)

    def privatise(
        self, surveys: Surveys, respondents: Mapping[str, Sides], stored: Record | None = None
    ) -> SurveySplit:
        split = self.samples(surveys, respondents)
        draw = stored or draw_respondents(split, surveys, self.config)
        named = {survey.name: survey for survey in surveys.surveys}
        train: list[Sample] = []
        for name, own in draw.items():
            for number, row in enumerate(own["answers"]):
                key = f"{name}, synthetic {number}"
                respondent = Respondent(key, key, tuple(row), key=key, site=own["site"])
                train += named[own["survey"]].samples([respondent])
        shards = shards_of(train, self.config) if self.has_shards else []
        return replace(
            split,
            train=train,
            shards=shards,
            people=by_person(train),
            homes=homes_of(train),
            real=split,
            draw=draw,
        )

    def record(
        self, plan: PrivacyPlan | None, surveys: Surveys | None, split: SurveySplit | None
    ) -> Record:
        """Record the survey that spends most. Each person is in one survey's releases."""
        config, delta = self.config, self.config.privacy.delta
        draw = split.draw if split else {}
        ledgers = [Ledger() for _ in draw]
        for ledger, own in zip(ledgers, draw.values(), strict=True):
            ledger.load_state_dict(own)
        dearest = max(
            ledgers or [Ledger([whole_release(config.privacy)])], key=lambda one: one.epsilon(delta)
        )
        by_source = {name: own["releases"] for name, own in draw.items()}
        return {
            "epsilon": dearest.epsilon(delta),
            "epsilon_replace": dearest.epsilon_replace(delta),
            "target_epsilon": self.epsilon,
            "delta": delta,
            "unit": "respondent",
            "mechanism": self.name,
            "trust": "central",
            "trusted": "the site that holds the survey, and not the server",
            "noise": config.privacy.noise,
            "clip_norm": 1.0,
            **self.conditions(surveys),
            **dearest.state_dict(),
            **({"releases_by_source": by_source} if draw else {}),
        }

    def public_ledger(self, privacy: Mapping[str, Any]) -> Record:
        """Each site's releases tell its name and size. Together they equal one Gaussian release."""
        whole, ledger = self.record(None, None, None), super().public_ledger(privacy)
        ledger.pop("releases_by_source", None)
        return ledger | {key: whole[key] for key in ("epsilon", "epsilon_replace", "releases")}

    def charge(self) -> Record:
        return asdict(whole_release(self.config.privacy))

    def describe(self) -> list[str]:
        privacy = self.config.privacy
        return [
            "Each site spends epsilon once, on a differentially private model of its own survey. "
            "Training uses only synthetic respondents who are drawn from that model. Free text "
            "and unbounded numbers are not used.",
            *meaning(self.epsilon, privacy.delta, self.unit, "central"),
            "`epsilon_replace`, for one person's data replaced by any other, is about "
            f"{replaced_without_sampling(privacy):.3g}. Compare methods by this figure.",
        ]


class SurveyModel:
    """A private model of one site's survey. Its last release is the counts, after the learner's."""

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
        self.train = person_clients(held, self.featurise)
        self.model = self.build_model()
        strategy = build_strategy(self.config, self.train.inputs.model_arguments)
        assert isinstance(strategy, CentredLogistic)
        self.strategy = strategy
        noise = whole_budget_noise(config.privacy, len(held)) / (1 - _COUNTS_SHARE) ** 0.5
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
                randomness=Randomness(None if config.privacy.is_secret else seed),
                budget_shares=[*shares, _COUNTS_SHARE],
            )
        except ValueError as error:
            raise InputError(f"{error}. Change --privacy.*.") from error
        self.strategy.prepare(get_weights(self.model), self.plan)

    def featurise(self, samples: Sequence[Sample]) -> Columns:
        """Turn samples into the learner's inputs."""
        return make_answers(samples, [self.survey.schema], self.config)

    def position_of(self, field: Field) -> int:
        """Return where a respondent's answers hold this field."""
        return self.survey.positions[field.asked_as[self.survey.name]]

    def build_model(self) -> LightningModule:
        """Build the learner's model, untrained."""
        return build_model(self.config, self.train.inputs.model_arguments)

    def release_learner(self) -> None:
        """Train the private learner, and leave its weights in `model`."""
        strategy = self.strategy
        worker = Worker(self.config, self.train, self.build_model())

        def sum_of(number: int) -> UpdateSum:
            asked = strategy.instructions(number, range(len(self.train)))
            return worker.sum_updates([*strategy.weights, *strategy.broadcast(number)], asked)

        for _ in run_rounds(strategy, range(1, self.plan.rounds), sum_of):
            set_weights(self.model, strategy.weights)

    def release_counts(self) -> Vector:
        """Return noisy counts: a row for each class of the first outcome, a column an answer."""
        total = self.counts(self.train, range(len(self.train)))
        noisy = total + self.plan.server_noise(len(total), self.plan.rounds)
        return noisy.reshape(len(self.survey.topics[0].answers), -1)

    def counts(self, people: Examples, chosen: Sequence[int]) -> Vector:
        """Count these people's answers, before noise. Each one's part is clipped to length 1."""
        first = self.survey.topics[0]
        owned = [
            (at, people.inputs.samples[row])
            for at, person in enumerate(chosen)
            for row in people.rows_of(person)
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
    """Return the config of `surveys/dp`, hiding the fields that this run hides."""
    hides_outcomes = config.data.hide_outcomes or config.split.labels == "client"
    data = replace(config.data, hide_outcomes=hides_outcomes)
    return replace(load_config("surveys/dp"), data=data, privacy=config.privacy, seed=config.seed)


Answers = list[str | None]

_WHOLE_NUMBERS_FROM = 20  # A range this wide is drawn in whole numbers.
_NUDGE, _MOST_NUDGES = 0.05, 400


def draw_answers(model: SurveyModel, count: int) -> list[Answers]:
    """Draw synthetic respondents' answers. This spends the model's budget, so call it once."""
    model.release_learner()
    counts = model.release_counts()
    survey = model.survey
    generator = np.random.default_rng([model.config.seed, seed_key(model.name)])
    # Noise would otherwise give every unused answer a share.
    floor = model.plan.noise_in_mean(model.plan.rounds) * len(model.train) / 2
    classes = generator.choice(len(counts), count, p=_as_shares(counts.sum(axis=1)))
    rows: list[Answers] = [[None] * len(survey.positions) for _ in range(count)]
    stops = np.cumsum([len(field.columns) for field in model.fields])
    for field, table in zip(model.fields, np.hsplit(counts, stops[:-1]), strict=True):
        shares = [_as_shares(own - floor) for own in table]
        for row, label in zip(rows, classes, strict=True):
            column = generator.choice(len(field.columns), p=shares[label])
            row[model.position_of(field)] = _answer(field, column, generator)
    for topic in survey.topics:
        _label(rows, topic, model)
    return rows


def _as_shares(counts: Vector) -> Vector:
    kept = counts.clip(min=0)
    return kept / kept.sum() if kept.any() else np.eye(len(counts))[counts.argmax()]


def _answer(field: Field, column: int, generator: np.random.Generator) -> str | None:
    if column == len(field.columns) - 1:
        return None
    if field.answers:
        return field.answers[column]
    knots = field.knots
    near = np.clip(column + generator.uniform(-0.5, 0.5), 0, len(knots) - 1)
    number = float(np.interp(near, range(len(knots)), knots))
    rounded = (
        round(number) if knots[-1] - knots[0] >= _WHOLE_NUMBERS_FROM else float(f"{number:.2g}")
    )
    return f"{rounded if knots[0] <= rounded <= knots[-1] else number:.10g}"


def _label(rows: list[Answers], topic: Topic, model: SurveyModel) -> None:
    """Give each row its likeliest outcome, which is easier to learn from than a drawn one."""
    samples = [Sample(topic, Respondent("", "", tuple(row))) for row in rows]
    columns = model.featurise(samples)
    allowed = columns.tensors["allowed"][0]
    logits = logits_of(model.model, columns, model.config.trainer)[:, allowed].numpy()
    # The learner favours a rare class, which the draw should leave rare.
    logits = logits - np.log(model.strategy.loss_weights[allowed.numpy()])
    shares = model.strategy.class_shares[allowed.numpy()]
    questions = len(topic.survey.schema.questions)
    bands_of = band_scorer(topic.survey.schema)
    for row, label in zip(rows, _with_rare_classes(logits, shares), strict=True):
        row[topic.position] = topic.answers[label]
        if topic.items and not model.config.data.hide_own_items:  # Then it is arithmetic.
            band = bands_of(row[:questions])[topic.position - questions]
            row[topic.position] = band or topic.answers[label]


def _with_rare_classes(logits: Vector, shares: Vector) -> Vector:
    """Return each row's class, favouring any class that would get under half its share."""
    offsets = np.zeros(len(shares))
    for _ in range(_MOST_NUDGES):
        labels = (logits + offsets).argmax(axis=1)
        is_short = np.bincount(labels, minlength=len(shares)) < shares * len(labels) // 2
        if not is_short.any():
            break
        offsets += _NUDGE * is_short
    return labels


Draw = dict[str, Any]
"""For each site's survey, the synthetic `answers` and the ledger's `releases`. JSON can hold it."""


def survey_models(split: SurveySplit, surveys: Surveys, config: Config) -> list[SurveyModel]:
    """Build one untrained model for each survey at each site."""
    named = {survey.name: survey for survey in surveys.surveys}
    homes = sorted(set(split.homes.values()))
    return [
        SurveyModel(named[home.survey], home.site, held_at(home, split), config) for home in homes
    ]


def held_at(home: Home, split: SurveySplit) -> dict[str, list[Sample]]:
    """Return the people of one survey at one site.

    Somebody in two surveys is used in the first only, or they would spend epsilon twice.
    """
    return {
        person: [one for one in split.people[person] if one.topic.survey.name == home.survey]
        for person, own in split.homes.items()
        if own == home
    }


def draw_respondents(split: SurveySplit, surveys: Surveys, config: Config) -> Draw:
    """Draw as many synthetic respondents as there are training people, whose number is public."""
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
