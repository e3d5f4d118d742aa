"""Draw respondents from a survey's private model. This reads only releases, and spends nothing."""

import numpy as np

from fedmental.draws import seed_key
from fedmental.features.answers import Field
from fedmental.records.surveys.reading import band_scorer
from fedmental.records.surveys.survey import Respondent, Sample, Topic
from fedmental.scoring.classifying import logits_of
from fedmental.training.synthetic.survey_model import SurveyModel
from strategies.randomness import Vector

Answers = list[str | None]

_WHOLE_NUMBERS_FROM = 20  # A range this wide is drawn in whole numbers.
_NUDGE, _MOST_NUDGES = 0.05, 400


def draw_answers(model: SurveyModel, count: int) -> list[Answers]:
    """Spends the model's budget, so it may be called once."""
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
    """The likeliest answer, which is easier to learn from than a drawn one."""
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
    """A class that would get under half its share is favoured until it does not."""
    offsets = np.zeros(len(shares))
    for _ in range(_MOST_NUDGES):
        labels = (logits + offsets).argmax(axis=1)
        is_short = np.bincount(labels, minlength=len(shares)) < shares * len(labels) // 2
        if not is_short.any():
            break
        offsets += _NUDGE * is_short
    return labels
