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
from fedmental.features.survey_columns import Classes, fields_of, make_answers, shown_fields
from fedmental.features.transfer import LEAST_CARRIED, LearntModel, is_linear, slices
from lightning_modules import CentredClassifier


def carry_to_left_out(model: Any, schemas: Sequence[Schema], config: Config) -> list[str]:
    """Fill in a trained model's weights for left-out surveys, by meaning. Returns each turn."""
    names = _left_out(schemas, config)
    if not (names and _carries(config)):
        return []
    learnt = LearntModel(model, schemas, config, names)
    unscored, lines = unscorable(schemas, config), list[str]()
    for topic in _topics(schemas, names):
        if topic.name in unscored:
            continue
        carried = learnt.carry(topic)
        if (share := carried.record["carried"]) < LEAST_CARRIED:
            raise InputError(
                f"--data.left_out: too little carries over to score {topic.name}. Its questions "
                f"come near {share:.0%} of what the model relies on. If its wordings are only "
                "codes, draft its schema again with --codebook."
            )
        with torch.no_grad():
            _place(model, carried, topic, schemas, names, config)
        lines += (
            f"{topic.name}: {name!r} is read as reversed, by the {turn['by']}."
            for name, turn in carried.record["turns"].items()
            if turn["reversed"] and carried.record["questions"][name]
        )
    return lines


def unshared_warnings(schemas: Sequence[Schema], config: Config) -> list[str]:
    """Say which left-out outcomes are not scored, and why."""
    return [f"{name} is not scored. {why}" for name, why in unscorable(schemas, config).items()]


def unscorable(schemas: Sequence[Schema], config: Config) -> dict[str, str]:
    """Map each left-out outcome about which training can teach nothing to the reason.

    Raises InputError if that leaves nothing to score.
    """
    names = _left_out(schemas, config)
    if not names or len(names) == len(schemas) or config.features.kind == "prompts":
        return {}
    topics = list(_topics(schemas, names))
    find = _not_carried if _carries(config) else _not_shared
    reasons = dict(find(topics, schemas, names, config))
    if len(reasons) == len(topics):
        raise InputError(f"--data.left_out: nothing can be scored. {' '.join(reasons.values())}")
    return reasons


def _not_shared(
    topics: list[Topic], schemas: Sequence[Schema], names: list[str], config: Config
) -> Iterator[tuple[str, str]]:
    fields = fields_of(schemas, config.features.share_items)
    is_learnt = [bool(field.asked_as.keys() - names) for field in fields]
    for topic in topics:
        shown = shown_fields(fields, topic, config)
        has_inputs = any(map(min, shown, is_learnt)) or bool(config.features.class_path)
        if not (has_inputs and _group_of(topic, schemas, names, config)[1]):
            reason = (
                f"{topic.name} shares {'not its outcome' if has_inputs else 'no item'} with the "
                "training surveys. Use surveys/transfer, which matches questions by meaning, or "
                "give like questions the same `item` in the schemas."
            )
            yield topic.name, reason


def _not_carried(
    topics: list[Topic], schemas: Sequence[Schema], names: list[str], config: Config
) -> Iterator[tuple[str, str]]:
    """Match the wordings with an untrained model, so that a refusal comes before training."""
    sizes = make_answers([], schemas, config).model_arguments
    untrained = CentredClassifier(sizes["num_features"], sizes["num_classes"])
    learnt = LearntModel(untrained, schemas, config, names)
    for topic in topics:
        try:
            carried = learnt.carry(topic)
        except InputError as refusal:
            yield topic.name, str(refusal)
            continue
        if not any(carried.record["questions"].values()):
            yield topic.name, f"No question of {topic.name} is near one of the training surveys'."
        for name, loans in carried.record["questions"].items():
            if loans and loans[0]["factor"] != 1:  # The run's own columns cannot be converted.
                raise InputError(
                    f"--data.left_out: {name!r} is in another unit than {loans[0]['question']!r}. "
                    "Convert it, or train without that survey and give it to `fedmental evaluate`."
                )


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
    fields = fields_of(schemas, config.features.share_items)
    own = {
        f.asked_as[survey]: (f, at) for f, at in zip(carried.fields, carried.columns, strict=True)
    }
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
