"""Apply a linear survey model to a file whose questions differ from those that it learnt."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fedmental.data.surveys.at_risk import check_at_risk
from fedmental.data.surveys.schema import Schema
from fedmental.data.surveys.survey import Sample, Survey, Topic
from fedmental.errors import InputError
from fedmental.features.borrowing import Array, places_of
from fedmental.features.scales import running_against, scales_of, slope_of
from fedmental.features.survey_columns import make_answers
from fedmental.features.transfer import LEAST_CARRIED, Carried, LearntModel
from fedmental.metrics.answering import predict_outcomes
from fedmental.metrics.decision import Decision
from fedmental.metrics.predictions import Predictions
from fedmental.runs.stored_model import StoredModel
from fedmental.tools.exports.layout import QUESTIONNAIRE
from lightning_modules import CentredClassifier

log = logging.getLogger(__name__)

_MOST_CHARACTERS, _WIDEST_LINE = 200, 120
# Of a model's reliance: on one question, and on all of those that are in doubt.
_LEANED_ON, _MOST_IN_DOUBT = 0.15, 0.35
_FEWEST_NUMBERS, _FAR = 5, 2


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
    check_at_risk([schema])
    places = [survey.positions[name] for name in schema.fields]  # It may have fewer fields now.
    rows = [replace(r, answers=tuple(r.answers[at] for at in places)) for r in survey.respondents]
    return replace(survey, schema=schema, respondents=rows)


def decision_name(outcome: str) -> str:
    """Return the name under which `recalibrate` stores the decision of another survey's outcome."""
    return f"carried to {outcome}"


def with_turns(schema: Schema, records: dict[str, Any]) -> Schema:
    """Return the schema with the direction in which each question was read in these `records`."""
    questions = dict(schema.questions)
    for record in records.values():
        for name in record["turns"].keys() & questions:
            direction = "reversed" if record["turns"][name]["reversed"] else "same"
            questions[name] = questions[name].model_copy(update={"direction": direction})
    return schema.model_copy(update={"questions": questions})


def answer_by_meaning(
    stored: StoredModel, learnt: LearntModel, samples: Sequence[Sample], labelled: bool
) -> tuple[list[Predictions], dict[str, Any]]:
    """Predict one new survey's samples. Also returns, by outcome, what was borrowed from where."""
    config = stored.config
    predictions, records = [], {}
    for topic in dict.fromkeys(sample.topic for sample in samples):
        carried = learnt.carry(topic)
        _check_enough(topic, carried, bool(config.features.encoder))
        rows = [row for row, sample in enumerate(samples) if sample.topic is topic]
        own_samples = [samples[row] for row in rows]
        columns = make_answers(own_samples, [topic.survey.schema], config, carried.fields)
        carried = _turned_by_answers(learnt, topic, carried, columns.tensors["vectors"].numpy())
        carried = _without_far_numbers(topic, carried, own_samples)
        _check_fitted_turns(stored, topic, carried)
        records[topic.name] = carried.record
        allowed = columns.tensors["allowed"][0]
        model = CentredClassifier(len(carried.centre), len(allowed)).requires_grad_(False)
        model.centre[:] = torch.from_numpy(carried.centre)
        model.weight[allowed] = torch.from_numpy(carried.weight).float()
        model.bias[allowed] = torch.from_numpy(carried.bias).float()
        decisions = {topic.name: _decision(stored, topic, carried)}
        (own,) = predict_outcomes(model, columns, config, decisions, labelled=labelled)
        predictions.append(own.with_columns(row=rows))
    return predictions, records


def _turned_by_answers(
    learnt: LearntModel, topic: Topic, carried: Carried, vectors: Array
) -> Carried:
    """Turn each question that runs against the rest of its scale. This reads no label.

    Raises InputError where that would overrule the wording of questions that the model leans on.
    """
    survey, turns, columns = topic.survey, carried.record["turns"], carried.columns
    names = [field.asked_as[survey.name] for field in carried.fields]
    settled_by = [turns[name]["by"] if name in turns else "schema" for name in names]
    weight, against = (carried.weight - carried.weight.mean(axis=0)).T, []
    reliance = carried.reliance
    for scale in scales_of(carried.fields):
        if reliance[scale].sum() < _LEANED_ON:  # Its slopes are mostly noise.
            continue
        own = [(carried.fields[at], columns[at]) for at in scale]
        places = np.column_stack([_places(places_of(f), vectors[:, at]) for f, at in own])
        slopes = np.array([slope_of(f, weight[at], carried.centre[at]) for f, at in own])
        is_sure = np.array([bool(settled_by[at]) for at in scale])
        found = np.array(scale)[running_against(places, slopes, is_sure)]
        against += [at for at in found.tolist() if settled_by[at] != "schema"]
    if not against:
        return carried
    doubted = [at for at in against if settled_by[at]]
    matched = [at for at in doubted if carried.record["questions"][names[at]]]
    if (reliance[matched] >= _LEANED_ON).any() or reliance[doubted].sum() >= _MOST_IN_DOUBT:
        lines = "".join(f"\n  {_line(names[at], carried.record)}" for at in doubted)
        raise InputError(
            f"{survey.file}: read by their wordings, these questions run against the rest of their "
            "scale, and the model leans on them. In the schema, give each `direction: same` or "
            f"`direction: reversed`, as it stands to the training questions.{lines}"
        )
    turned = {names[at]: {"reversed": not turns[names[at]]["reversed"]} for at in against}
    schema = with_turns(survey.schema, {topic.name: {"turns": turned}})
    carried = learnt.carry(Topic(replace(survey, schema=schema), topic.outcome))
    for name in turned:
        carried.record["turns"][name]["by"] = "answers"
    return carried


def _places(places: Array, vectors: Array) -> Array:
    """Return the place of each person's answer on its scale, or NaN."""
    return np.where(vectors @ np.isfinite(places) > 0, vectors @ np.nan_to_num(places), np.nan)


def _without_far_numbers(topic: Topic, carried: Carried, samples: Sequence[Sample]) -> Carried:
    """Give no weight to a number that lies far outside the learnt one's range.

    It is probably in another unit. Raises InputError if the model leans on it.
    """
    survey, weight, record = topic.survey, carried.weight.copy(), carried.record
    for field, at, share in zip(carried.fields, carried.columns, carried.reliance, strict=True):
        if (name := field.asked_as[survey.name]) not in carried.usual:
            continue
        given = (one.respondent.answers[survey.positions[name]] for one in samples)
        # Zero is the same in every unit.
        values = [float(one) for one in given if one is not None and float(one)]
        if len(values) < _FEWEST_NUMBERS:
            continue
        (low, high), (first, third) = carried.usual[name], np.quantile(values, [0.25, 0.75])
        margin = (_FAR - 1) * max(abs(low), abs(high), 1)
        if first <= high + margin and third >= (low / _FAR if low > 0 else low - margin):
            continue
        if share >= _LEANED_ON and record["questions"][name]:
            raise InputError(
                f"{survey.file}: most values of {name!r} are {first:g} to {third:g}, and the model "
                f"learnt {record['questions'][name][0]['question']!r} from about {low:g} to "
                f"{high:g}. If the units differ, convert the column, or name the unit in both "
                "wordings. Otherwise move it to the schema's `drop`."
            )
        weight[:, at], record["questions"][name] = 0, []
    return replace(carried, weight=weight)


def _check_fitted_turns(stored: StoredModel, topic: Topic, carried: Carried) -> None:
    """Refuse a turn that a recalibrated export's calibration may not have been fitted with."""
    if stored.is_being_recalibrated or decision_name(topic.name) not in stored.decisions:
        return
    for name, turn in carried.record["turns"].items():
        if turn["reversed"] and turn["by"] != "schema":
            raise InputError(
                f"{topic.survey.file}: {name!r} seems to be reversed, and the schema does not say "
                f"how {stored.folder} was recalibrated. Recalibrate it again, or give a copy of "
                f"its {QUESTIONNAIRE} as --data.schema, with that question's `direction`."
            )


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
        lines += (f"  {_line(question, record)}" for question in record["questions"])
    return "\n".join(lines)


def _line(question: str, record: dict[str, Any]) -> str:
    matched = [
        f"{_short(one['question'])} ({one['similarity']:.2f}{', reversed' * one['reversed']}"
        + (f", times {one['factor']:.3g})" if one["factor"] != 1 else ")")
        for one in record["questions"][question]
    ] or ["nothing near"]
    name, turn = _short(question), record["turns"].get(question, {})
    if turn.get("reversed") or turn.get("by") == "answers":
        name += f" [{'reversed' if turn['reversed'] else 'not reversed'}, by the {turn['by']}]"
    line = f"{name} <- {'; '.join(matched)}"
    return line if len(line) + 2 <= _WIDEST_LINE else "\n      <- ".join([name, *matched])


def _short(wording: str) -> str:
    text = "".join(filter(str.isprintable, wording))
    half = _MOST_CHARACTERS // 2
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:half]}...{text[-half:]}"
