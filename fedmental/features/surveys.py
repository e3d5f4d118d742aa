"""Choose how survey samples are featurised, and group them into federated clients."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

from fedmental.config.settings import Config
from fedmental.data.surveys.schema import Schema
from fedmental.data.surveys.survey import Sample
from fedmental.features.examples import Examples
from fedmental.features.prompts import Chat, Prompts, make_prompts
from fedmental.features.survey_columns import Columns, make_answers, make_columns, make_own_columns

SurveyInputs = Prompts | Columns


def survey_featuriser(
    schemas: Sequence[Schema], train: Sequence[Sample], config: Config
) -> Callable[[Sequence[Sample]], SurveyInputs]:
    """Return the function that turns samples into the inputs that the config asks for.

    `train` supplies few-shot examples.
    """
    if config.features.class_path:
        return partial(make_own_columns, schemas=schemas, config=config)
    if config.features.kind == "columns":
        return partial(make_columns, schemas=schemas, config=config)
    if config.features.kind == "answers":
        return partial(make_answers, schemas=schemas, config=config)
    return partial(make_prompts, train=train, chat=Chat(config.prompts), config=config)


def survey_examples(inputs: SurveyInputs) -> Examples:
    """Return featurised samples as examples, each of which is a client of its own."""
    examples = Examples(inputs, sizes=(1,) * len(inputs), rows=inputs.samples)
    return replace(examples, labels=inputs.labels) if isinstance(inputs, Columns) else examples


def person_clients(
    held: Mapping[str, Sequence[Sample]], featurise: Callable[[list[Sample]], SurveyInputs]
) -> Examples:
    """Return a client for each person. `held` maps their keys to their samples, if any."""
    stops = accumulate(map(len, held.values()))
    pairs = zip(held.values(), stops, strict=True)
    groups = [list(range(stop - len(own), stop)) for own, stop in pairs]
    inputs = featurise([sample for own in held.values() for sample in own])
    return survey_examples(inputs).grouped(groups, list(held))
