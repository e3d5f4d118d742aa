"""Answer for new respondents with a survey run or its export."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedmental.config.parsing import load_config
from fedmental.config.settings import Config, PathLike, as_list
from fedmental.errors import InputError
from fedmental.features.hiding import hidden_fields
from fedmental.features.survey_inputs import survey_featuriser
from fedmental.partitioning.respondents import split_surveys
from fedmental.records.surveys.loading import load_surveys
from fedmental.records.surveys.schema_files import load_schema
from fedmental.records.surveys.survey import Sample, Surveys, Topic
from fedmental.runs.folder import CONFIG, SCHEMAS, FinishedRun
from fedmental.runs.model_file import read_model
from fedmental.runs.stored_model import StoredModel
from fedmental.runs.synthetic_draw import read_draw
from fedmental.scoring.answering import Answer, answers_of
from fedmental.tasks.surveys import answer_columns
from fedmental.training.components import build_model
from fedmental.training.synthetic.respondents import with_synthetic

log = logging.getLogger(__name__)


def predict_respondents(stored: StoredModel, path: PathLike) -> list[dict[str, Any]]:
    (survey,) = read_respondents(stored, path).surveys
    samples = [Sample(topic, one) for one in survey.respondents for topic in survey.topics]
    return [
        {"id": answer.sample.respondent.id, **answer_columns(answer)}
        for answer in answer_samples(stored, samples)
    ]


def schema_files(folder: Path) -> list[str]:
    return [str(file) for file in sorted((folder / SCHEMAS).glob("*.yaml"))]


def read_respondents(stored: StoredModel, path: PathLike) -> Surveys:
    """The file is read by the stored schemas, unless the config names another."""
    config = stored.config
    schemas = schema_files(stored.folder)
    if not (schemas or config.data.schema):
        raise InputError(f"{stored.folder}: holds no schemas. Give --data.schema.")
    if config.data.schema and config.features.kind != "prompts":
        raise InputError("--data.schema: a tabular model reads only the surveys that it learnt.")
    if config.prompts.shot_choice == "paper" and config.prompts.shots:
        raise InputError(
            f"{stored.folder}: its examples were chosen by the label, which new data lacks. "
            "Give --prompts.shot_choice blind."
        )
    settings = replace(config.data, path=str(path), schema=as_list(config.data.schema) or schemas)
    loaded = load_surveys(settings, labelled=False)
    loaded.notes.log()
    return loaded


def answer_samples(stored: StoredModel, samples: Sequence[Sample]) -> list[Answer]:
    config = stored.config
    topics = list(dict.fromkeys(sample.topic for sample in samples))
    if stored.threshold is not None:
        _check_threshold(topics)
    _warn_of_absent_inputs(topics, config)
    if stored.bounded_only:
        samples = [_bounded(sample) for sample in samples]
    schemas = schema_files(stored.folder)
    shots = _training_samples(stored.run, schemas) if config.prompts.shots else []
    inputs = survey_featuriser(list(map(load_schema, schemas)), shots, config)(samples)
    model = build_model(config, inputs.model_arguments)
    read_model(stored.weights_folder, model, config)
    decisions = {topic.name: stored.decision(topic.name, topic.at_risk) for topic in topics}
    return answers_of(model, inputs, config, decisions)


def _warn_of_absent_inputs(topics: Sequence[Topic], config: Config) -> None:
    """Warn where the file lacks an outcome's column that the model reads to predict another."""
    for topic in topics:
        survey = topic.survey
        hidden = hidden_fields(topic, config)
        missed = [survey.schema.column_of(name) for name in survey.absent if name not in hidden]
        if missed:
            log.warning(
                "%s has no column %s, which the model reads to predict %s. It is read as left "
                "blank by everyone, so these predictions can be far off. Add the column, or train "
                "a model with --data.hide_outcomes true.",
                survey.file,
                ", ".join(map(repr, missed)),
                topic.outcome,
            )


def _check_threshold(topics: Sequence[Topic]) -> None:
    if not any(topic.at_risk for topic in topics):
        raise InputError("--threshold: needs an outcome with two answers. Leave it out.")
    for topic in topics:
        if not topic.at_risk:
            log.warning("--threshold does not apply to %s, which has more answers.", topic.name)


def _bounded(sample: Sample) -> Sample:
    """Without the free text and unbounded numbers, which a private run hides from its model."""
    survey = sample.topic.survey
    answers = list(sample.respondent.answers)
    for name, question in survey.schema.questions.items():
        if not question.is_bounded:
            answers[survey.positions[name]] = None
    return Sample(sample.topic, replace(sample.respondent, answers=tuple(answers)))


def _training_samples(run: FinishedRun | None, schemas: list[str]) -> list[Sample]:
    """A run folder holds no answers, so few-shot examples are read from the training files."""
    if run is None:
        raise InputError("--prompts.shots: an export has no examples to show. Leave it out.")
    config = load_config(run.folder / CONFIG)
    surveys = load_surveys(replace(config.data, schema=schemas))
    run.check_data(surveys.checksum)
    split = split_surveys(surveys, config)
    if config.survey_mechanism == "synthetic":
        return with_synthetic(split, read_draw(run.folder), surveys, config).train
    return split.train
