"""Give a survey that was left out of training the weights that carry over to it."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from fedmental.config.settings import Config, as_list
from fedmental.data.headers import column_key
from fedmental.data.surveys.schema import Schema
from fedmental.data.surveys.survey import Survey, Topic
from fedmental.errors import InputError
from fedmental.features.borrowing import Asked, same_question
from fedmental.features.survey_columns import Classes, fields_of, shown_fields
from fedmental.features.transfer import LEAST_CARRIED, LearntModel, is_linear, slices


def carry_to_left_out(model: Any, schemas: Sequence[Schema], config: Config) -> list[str]:
    """Fill in a trained model's weights for left-out surveys, by meaning. Returns any warnings."""
    names = _left_out(schemas, config)
    if not (names and _carries(config)):
        return []
    learnt = LearntModel(model, schemas, config, names)
    warnings = []
    for topic in _topics(schemas, names):
        try:
            carried = learnt.carry(topic)
        except InputError as refusal:
            warnings.append(f"Its scores mean nothing. {refusal}")
            continue
        if carried.record["carried"] < LEAST_CARRIED:
            warnings.append(f"Too little carries over to {topic.name}, so its scores mean little.")
        with torch.no_grad():
            _place(model, carried, topic, schemas, names, config)
    return warnings


def unshared_warnings(schemas: Sequence[Schema], config: Config) -> list[str]:
    """Warn of each left-out outcome about which training can teach the model nothing."""
    names = _left_out(schemas, config)
    if not names or _carries(config) or config.features.kind == "prompts":
        return []
    fields = fields_of(schemas, config.features.share_items)
    is_learnt = [bool(field.asked_as.keys() - names) for field in fields]
    warnings = []
    for topic in _topics(schemas, names):
        shown = shown_fields(fields, topic, config)
        has_inputs = any(map(min, shown, is_learnt)) or bool(config.features.class_path)
        if not (has_inputs and _group_of(topic, schemas, names, config)[1]):
            lacking = "not its outcome" if has_inputs else "no item"
            warnings.append(
                f"The left-out {topic.name} shares {lacking} with the training surveys, so its "
                "scores mean nothing. Use surveys/transfer, which matches questions by meaning, or "
                "give like questions the same `item` in the schemas."
            )
    return warnings


def _carries(config: Config) -> bool:
    return is_linear(config) and bool(config.features.encoder)


def _left_out(schemas: Sequence[Schema], config: Config) -> list[str]:
    keys = set() if config.data.site_column else set(map(column_key, as_list(config.data.left_out)))
    return [schema.name for schema in schemas if column_key(schema.name) in keys]


def _topics(schemas: Sequence[Schema], names: list[str]) -> Iterator[Topic]:
    for schema in schemas:
        if schema.name in names:
            yield from Survey(schema, "", []).topics


def _group_of(
    topic: Topic, schemas: Sequence[Schema], names: list[str], config: Config
) -> tuple[slice, bool]:
    """Return an outcome's rows of the weights, and whether a training survey shares them."""
    classes = Classes.of(schemas, config)
    return next(
        (rows, any(one.survey.name not in names for one in group))
        for group, rows in zip(classes.groups, slices(classes.sizes), strict=True)
        if topic.name in [one.name for one in group]
    )


def _place(
    model: Any,
    carried: Any,
    topic: Topic,
    schemas: Sequence[Schema],
    names: list[str],
    config: Config,
) -> None:
    """Write one outcome's carried weights wherever the model has learnt none."""
    survey = topic.survey.name
    rows, is_shared = _group_of(topic, schemas, names, config)
    fields, own_fields = (
        fields_of(schemas, config.features.share_items),
        fields_of([topic.survey.schema]),
    )
    own_columns = slices([len(field.columns) for field in own_fields])
    own = {f.asked_as[survey]: (f, at) for f, at in zip(own_fields, own_columns, strict=True)}
    for field, columns in zip(fields, slices([len(one.columns) for one in fields]), strict=True):
        is_learnt = bool(field.asked_as.keys() - names)
        if survey not in field.asked_as or (is_learnt and is_shared):
            continue
        own_field, at = own[field.asked_as[survey]]
        answers = same_question(Asked(field, ""), 0, Asked(own_field, "")).answers
        model.weight[rows, columns] = torch.from_numpy(carried.weight[:, at] @ answers.T)
        if not is_learnt:
            model.centre[columns] = torch.from_numpy(answers @ carried.centre[at])
    if not is_shared:
        model.bias[rows] = torch.from_numpy(carried.bias)
