"""What a survey run counts and decides for each outcome. Surveys that share one do so together."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedmental.config.settings import Config
from fedmental.data.partition import ClassCounts, count_classes, scarcity_warnings
from fedmental.data.surveys.answers import is_score
from fedmental.data.surveys.partition import SurveySplit
from fedmental.data.surveys.survey import Sample, Topic
from fedmental.errors import InputError
from fedmental.features.survey_columns import Classes, Columns
from fedmental.features.surveys import SurveyInputs
from fedmental.metrics.answering import outcome_logits
from fedmental.metrics.calibration import check_target, choose_decision, servable
from fedmental.metrics.decision import Array, Decision
from fedmental.privacy.mechanism import mechanism_of
from lightning_modules import Classifier

log = logging.getLogger(__name__)

SIDES = ("train", "validation", "test")


def count_answers(topics: Sequence[Topic], split: SurveySplit) -> ClassCounts:
    """Count the people with each answer in each split, over the surveys that share an outcome."""
    names, answers = {topic.name for topic in topics}, {}
    for side in SIDES:
        samples = (one for one in getattr(split, side) if one.topic.name in names)
        given = {(one.respondent.person, one.label) for one in samples}
        answers[side] = [topics[0].answers[label] for _, label in given]
    return count_classes(answers, topics[0].answers)


def scarce_answers(classes: Classes, split: SurveySplit, config: Config) -> list[str]:
    """Warn of the answers that too few people in some split gave."""
    return [
        warning
        for group in classes.groups
        if any(topic.survey.name in split.train_pools for topic in group)  # Or another site's.
        for warning in scarcity_warnings(count_answers(group, split), config.data, group[0].name)
    ]


def score_warnings(classes: Classes) -> list[str]:
    """Warn of each outcome that looks like a score, and would be taken as unordered classes."""
    return [
        f"{topic.name} looks like a score, and its {len(topic.answers)} values are predicted as "
        f"separate classes. Draft it with a cut-off, as in --outcome '{topic.outcome}>=10', or "
        "model the number with `fedmental regress`."
        for topic, *_ in classes.groups
        if is_score(topic.answers)
    ]


def training_counts(classes: Classes, split: SurveySplit, config: Config) -> list[Array]:
    """Count each outcome's answers in training. Under noise, a person counts once in all."""
    counts = [np.zeros(size) for size in classes.sizes]
    held = Counter(sample.respondent.person for sample in split.train)
    for sample, group in zip(split.train, classes.groups_of(split.train), strict=True):
        share = 1 / held[sample.respondent.person] if mechanism_of(config).noises_updates else 1
        counts[group][sample.label] += share
    return counts


def check_targets(classes: Classes, validation: Sequence[Sample], config: Config) -> None:
    """Raise InputError if the asked sensitivity or specificity cannot be set for any outcome."""
    settings = config.decision
    if not settings.target:
        return
    if not any(one.topic.at_risk for one in validation):
        raise InputError(
            f"--decision.{settings.target}: needs an outcome with two answers. Choose one with "
            "--data.outcomes."
        )
    group_of = np.array(classes.groups_of(validation))
    labels = np.array([sample.label for sample in validation])
    for number, (topic, *_) in enumerate(classes.groups):
        if topic.at_risk and number in group_of:
            check_target(settings, labels[group_of == number], topic.at_risk)
        else:
            log.warning("--decision.%s does not apply to %s.", settings.target, topic.name)


def decide_outcomes(
    model: Any, judges: SurveyInputs, classes: Classes, counts: Sequence[Array], config: Config
) -> dict[str, Decision]:
    """Fit each outcome's calibration and operating point on the `judges`.

    The result is by `survey/outcome`. `counts` are training's, for each group of `classes`.
    """
    if not (isinstance(judges, Columns) or hasattr(model, "answer_logits")):
        return {}
    weights = model.class_weights if isinstance(model, Classifier) else None
    logits = outcome_logits(model, judges, config)
    group_of = np.array(classes.groups_of(judges.samples))
    stops = np.cumsum(classes.sizes)
    decisions: dict[str, Decision] = {}
    for number, group in enumerate(classes.groups):
        rows = np.flatnonzero(group_of == number)
        if not len(rows):
            continue
        own = slice(stops[number] - classes.sizes[number], stops[number])
        labels = np.array([judges.samples[row].label for row in rows.tolist()])
        # Training's shares may be private, or not the true ones.
        is_known = counts[number].any() and config.privacy.epsilon is None
        decision = choose_decision(
            np.array([logits[row] for row in rows]),
            labels,
            servable(config.decision, labels, group[0].at_risk),
            group[0].at_risk,
            counts[number].astype(int) if is_known else None,
            weighted=weights is not None and len(weights[own].unique()) > 1,
        )
        decisions |= dict.fromkeys((topic.name for topic in group), decision)
    return decisions
