"""What a run counts and decides for each outcome. Surveys that share one do so together."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fedmental.config.settings import Config, DecisionSettings
from fedmental.data.partition import ClassCounts, count_classes
from fedmental.errors import InputError
from fedmental.features.examples import Examples, Outcome, Row
from fedmental.features.prompts import Prompts
from fedmental.metrics.answering import class_weights_of, outcome_logits
from fedmental.metrics.calibration import check_target, choose_decision, servable
from fedmental.metrics.decision import Array, Decision
from fedmental.runs.folder import LABEL

log = logging.getLogger(__name__)

Group = Sequence[Outcome]
"""Outcomes that share a model's classes."""


def _answers_to(group: Group, rows: Sequence[Row]) -> tuple[list[int], Array]:
    """Return the positions of the group's rows, and the number of each one's answer."""
    answers = {outcome.name: outcome.answers for outcome in group}
    own = [at for at, row in enumerate(rows) if row.outcome in answers]
    return own, np.array([answers[rows[at].outcome].index(rows[at].answer) for at in own], int)


def count_answers(group: Group, sides: Mapping[str, Sequence[Row]]) -> ClassCounts:
    """Count the people with each answer in each split."""
    classes, answers = group[0].answers, {}
    for side, rows in sides.items():
        own, labels = _answers_to(group, rows)
        given = {(rows[at].person, label) for at, label in zip(own, labels.tolist(), strict=True)}
        answers[side] = [classes[label] for _, label in given]
    return count_classes(answers, classes)


def training_counts(groups: Sequence[Group], train: Sequence[Row], is_noised: bool) -> list[Array]:
    """Count each group's answers in training. Under noise, a person counts once in all."""
    held = Counter(row.person for row in train)
    shares = np.array([1 / held[row.person] if is_noised else 1.0 for row in train])
    counts = []
    for group in groups:
        own, labels = _answers_to(group, train)
        counts.append(np.bincount(labels, shares[own], len(group[0].answers)))
    return counts


def check_targets(
    groups: Sequence[Group], validation: Sequence[Row], settings: DecisionSettings
) -> None:
    """Raise InputError if the asked sensitivity or specificity cannot be set for any outcome."""
    if not settings.target:
        return
    judged = [(group[0], _answers_to(group, validation)[1]) for group in groups]
    if not any(outcome.at_risk and len(labels) for outcome, labels in judged):
        lacking = (
            "needs an outcome with two answers. Choose one with --data.outcomes"
            if groups[0][0].name
            else "it is not known which class is at risk. Name it with --data.at_risk"
        )
        raise InputError(f"--decision.{settings.target}: {lacking}.")
    for outcome, labels in judged:
        if outcome.at_risk and len(labels):
            check_target(settings, labels, outcome.at_risk)
        else:
            log.warning("--decision.%s does not apply to %s.", settings.target, outcome.name)


def decide_outcomes(
    model: Any, judges: Examples, groups: Sequence[Group], counts: Sequence[Array], config: Config
) -> dict[str, Decision]:
    """Fit each outcome's calibration and operating point on the `judges`.

    The result is by `survey/outcome`, or `LABEL` for posts. `counts` are training's, by group.
    """
    decisions = {LABEL: Decision()} if judges.is_plain else {}
    only_writes = isinstance(judges.inputs, Prompts) and not hasattr(model, "answer_logits")
    if only_writes or not len(judges):
        return decisions
    weights = iter(class_weights_of(model) or ())
    logits = outcome_logits(model, judges.inputs, config)
    for group, trained in zip(groups, counts, strict=True):
        first = group[0]
        own_weights = {weight for _, weight in zip(first.answers, weights, strict=False)}
        rows, labels = _answers_to(group, judges.rows)
        if not rows:
            continue
        # Training's shares may be private, or not the true ones.
        is_known = trained.any() and config.privacy.epsilon is None
        decision = choose_decision(
            np.array([logits[row] for row in rows]),
            labels,
            servable(config.decision, labels, first.at_risk),
            first.at_risk,
            trained.astype(int) if is_known else None,
            # Among several outcomes, even weights mark one that was left unweighted.
            weighted=len(own_weights) > 1 if first.name else bool(own_weights),
        )
        decisions |= dict.fromkeys((outcome.name or LABEL for outcome in group), decision)
    return decisions
