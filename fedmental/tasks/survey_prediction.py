"""Answer a finished survey run's outcomes for new respondents."""

from dataclasses import replace
from typing import Any

from fedmental.config.parsing import load_config
from fedmental.config.settings import Config, PathLike, as_list
from fedmental.errors import InputError
from fedmental.features.survey_inputs import survey_featuriser
from fedmental.partitioning.respondents import split_surveys
from fedmental.records.surveys.loading import load_surveys
from fedmental.records.surveys.schema_files import load_schema
from fedmental.records.surveys.survey import Sample
from fedmental.runs.decisions import read_decisions
from fedmental.runs.folder import CONFIG, SCHEMAS, FinishedRun
from fedmental.runs.model_file import read_model
from fedmental.scoring.answering import answers_of
from fedmental.tasks.surveys import answer_columns
from fedmental.training.components import build_model


def predict_respondents(run: FinishedRun, path: PathLike, config: Config) -> list[dict[str, Any]]:
    """The file is read by the run's own schemas, unless the config names another."""
    stored = [str(file) for file in sorted((run.folder / SCHEMAS).glob("*.yaml"))]
    if not (stored or config.data.schema):
        raise InputError(f"{run.folder}: holds no schemas. Give --data.schema.")
    if config.data.schema and config.features.kind == "columns":
        raise InputError("--data.schema: a tabular model reads only the surveys that it learnt.")
    if config.prompts.shot_choice == "paper" and config.prompts.shots:
        raise InputError(
            f"{run.folder}: its examples were chosen by the label, which new data lacks. "
            "Give --prompts.shot_choice blind."
        )
    settings = replace(config.data, path=str(path), schema=as_list(config.data.schema) or stored)
    loaded = load_surveys(settings, labelled=False)
    loaded.notes.log()
    (survey,) = loaded.surveys
    samples = [Sample(topic, one) for one in survey.respondents for topic in survey.topics]
    shots = _training_samples(run, stored) if config.prompts.shots else []
    inputs = survey_featuriser(list(map(load_schema, stored)), shots, config)(samples)
    model = build_model(config, inputs.model_arguments)
    read_model(run.folder, model, config)
    decisions = read_decisions(run.folder, "decision" in run.result)
    return [
        {"id": answer.sample.respondent.id, **answer_columns(answer)}
        for answer in answers_of(model, inputs, config, decisions)
    ]


def _training_samples(run: FinishedRun, schemas: list[str]) -> list[Sample]:
    """A run folder holds no answers, so few-shot examples are read from the training files."""
    config = load_config(run.folder / CONFIG)
    surveys = load_surveys(replace(config.data, schema=schemas))
    run.check_data(surveys.checksum)
    return split_surveys(surveys, config).train
