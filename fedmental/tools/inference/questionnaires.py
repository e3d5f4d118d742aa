"""Apply a linear survey model to a file whose questions differ from those that it learnt."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from fedmental.data.surveys.survey import Sample, Survey, Topic
from fedmental.errors import InputError
from fedmental.features.survey_columns import make_answers
from fedmental.features.transfer import LEAST_CARRIED, Carried, LearntModel
from fedmental.metrics.answering import predict_outcomes
from fedmental.metrics.decision import Decision
from fedmental.metrics.predictions import Predictions
from fedmental.runs.stored_model import StoredModel
from lightning_modules import CentredClassifier

log = logging.getLogger(__name__)

_MOST_CHARACTERS, _WIDEST_LINE = 200, 120


def with_learnt_outcomes(survey: Survey, learnt: LearntModel) -> Survey:
    """Keep the outcomes that the model can predict. The others become ordinary inputs."""
    schema, kept, refusals = survey.schema, {}, []
    for topic in Survey(schema, "", []).topics:
        try:
            learnt.matches(topic)
            kept[topic.outcome] = schema.outcomes[topic.outcome]
        except InputError as refusal:
            refusals.append(refusal)
    if not kept:
        raise refusals[0]
    if refusals:
        others = ", ".join(name for name in schema.outcomes if name not in kept)
        log.warning(
            "Warning: the model has learnt no outcome like %s, so it predicts only the rest.",
            others,
        )
    schema = schema.model_copy(update={"outcomes": kept})
    places = [survey.positions[name] for name in schema.fields]  # It may have fewer fields now.
    rows = [replace(r, answers=tuple(r.answers[at] for at in places)) for r in survey.respondents]
    return replace(survey, schema=schema, respondents=rows)


def decision_name(outcome: str) -> str:
    """Return the name under which `recalibrate` stores the decision of another survey's outcome."""
    return f"carried to {outcome}"


def answer_by_meaning(
    stored: StoredModel, learnt: LearntModel, samples: Sequence[Sample], labelled: bool
) -> tuple[list[Predictions], dict[str, Any]]:
    """Predict one new survey's samples. Also returns, by outcome, what was borrowed from where."""
    config = stored.config
    predictions, records = [], {}
    for topic in dict.fromkeys(sample.topic for sample in samples):
        carried = learnt.carry(topic)
        _check_enough(topic, carried, bool(config.features.encoder))
        records[topic.name] = carried.record
        rows = [row for row, sample in enumerate(samples) if sample.topic is topic]
        columns = make_answers([samples[row] for row in rows], [topic.survey.schema], config)
        allowed = columns.tensors["allowed"][0]
        model = CentredClassifier(len(carried.centre), len(allowed)).requires_grad_(False)
        model.centre[:] = torch.from_numpy(carried.centre)
        model.weight[allowed] = torch.from_numpy(carried.weight).float()
        model.bias[allowed] = torch.from_numpy(carried.bias).float()
        decisions = {topic.name: _decision(stored, topic, carried)}
        (own,) = predict_outcomes(model, columns, config, decisions, labelled=labelled)
        predictions.append(own.with_columns(row=rows))
    return predictions, records


def _check_enough(topic: Topic, carried: Carried, has_encoder: bool) -> None:
    share = carried.record["carried"]
    if share >= LEAST_CARRIED:
        return
    remedy = "Train surveys/transfer, which also matches questions by meaning"
    if has_encoder:
        remedy = "If its wordings are only codes, draft its schema again with --codebook"
    raise InputError(
        f"{topic.survey.file}: too little carries over to predict {topic.outcome}. Its questions "
        f"come near {share:.0%} of what the model relies on, and {LEAST_CARRIED:.0%} is the "
        f"least that gets a score. {remedy}."
    )


def _decision(stored: StoredModel, topic: Topic, carried: Carried) -> Decision:
    """Return the outcome's own decision, or else the learnt one's in this outcome's order."""
    if (name := decision_name(topic.name)) not in stored.decisions:
        source, order = stored.decisions.get(carried.source.name, Decision()), carried.order
        reordered = replace(
            source,
            bias=source.bias and [source.bias[at] for at in order],
            offsets=source.offsets and [source.offsets[at] for at in order],
            flagged=source.flagged and [order.index(at) for at in source.flagged],
        )
        stored = replace(stored, decisions={name: reordered})
    return stored.decision(name, topic.at_risk)


def borrowing_in_words(records: dict[str, Any]) -> str:
    """Say which learnt questions each new one borrows from, and which have nothing near."""
    lines = []
    for outcome, record in records.items():
        lines.append(
            f"Predicting {outcome} with the model of {record['outcome']}. Each question is listed "
            "with the training questions that it was matched to, and their similarity from 0 to 1."
        )
        for question, loans in record["questions"].items():
            sources = (
                f"{_short(one['question'])} "
                f"({one['similarity']:.2f}{', reversed' * one['reversed']})"
                for one in loans
            )
            matched = list(sources) or ["nothing near"]
            line = f"  {_short(question)} <- {'; '.join(matched)}"
            if len(line) > _WIDEST_LINE:
                line = "\n      <- ".join([f"  {_short(question)}", *matched])
            lines.append(line)
    return "\n".join(lines)


def _short(wording: str) -> str:
    text = "".join(filter(str.isprintable, wording))
    half = _MOST_CHARACTERS // 2
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:half]}...{text[-half:]}"
