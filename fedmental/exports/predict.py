"""`fedmental predict`: score new, unlabelled data with a finished run or an export."""

import io
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedmental.cache import replacing
from fedmental.config.parsing import Overrides, load_config
from fedmental.config.settings import Config, PathLike, as_list
from fedmental.data.corpus import User
from fedmental.data.posts.loading import load_unlabelled
from fedmental.data.surveys.loading import load_respondents, load_surveys
from fedmental.data.surveys.partition import split_respondents
from fedmental.data.surveys.schema import load_schema
from fedmental.data.surveys.survey import Sample, Surveys, Topic
from fedmental.errors import InputError
from fedmental.exports.loading import open_model
from fedmental.features.posts import featurise
from fedmental.features.survey_columns import hidden_fields
from fedmental.features.surveys import survey_featuriser
from fedmental.metrics.answering import logits_of, predict_outcomes
from fedmental.metrics.predictions import Predictions
from fedmental.runs.checkpoints import read_draw
from fedmental.runs.folder import CONFIG, LABEL, FinishedRun, schema_files
from fedmental.runs.predictions import sample_columns, user_columns, write_rows
from fedmental.runs.stored_model import StoredModel, read_model
from fedmental.training.components import build_model

log = logging.getLogger(__name__)


def classify_users(stored: StoredModel, users: Sequence[User]) -> Predictions:
    """Featurise users as the run did, and predict their classes with the stored model."""
    config = stored.config
    inputs = featurise(users, config)
    model = build_model(config, inputs.model_arguments | {"num_classes": len(stored.classes)})
    read_model(stored.weights_folder, model, config)
    logits = logits_of(model, inputs, config.trainer).numpy()
    decision = stored.decision(LABEL, stored.at_risk_numbers)
    empty = Predictions("", tuple(stored.classes), tuple(stored.at_risk))
    return empty.with_logits(logits, decision)


def predict_users(stored: StoredModel, path: PathLike) -> list[dict[str, Any]]:
    """Predict each user in a file of posts."""
    users, notes = load_unlabelled(replace(stored.config.data, path=str(path)))
    notes.log()
    answers = user_columns(classify_users(stored, users))
    return [{"id": user.id, **answer} for user, answer in zip(users, answers, strict=True)]


def predict_respondents(stored: StoredModel, path: PathLike) -> list[dict[str, Any]]:
    """Predict every outcome for each respondent in a survey file."""
    (survey,) = read_respondents(stored, path).surveys
    samples = [Sample(topic, one) for one in survey.respondents for topic in survey.topics]
    answers = sample_columns(answer_samples(stored, samples, labelled=False), samples)
    return [{"id": one.respondent.id, **own} for one, own in zip(samples, answers, strict=True)]


def read_respondents(stored: StoredModel, path: PathLike) -> Surveys:
    """Read a survey file by the stored schemas, unless the config names another."""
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


def answer_samples(
    stored: StoredModel, samples: Sequence[Sample], labelled: bool
) -> list[Predictions]:
    """Predict survey samples with the stored model. If `labelled`, they can then be scored."""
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
    return predict_outcomes(model, inputs, config, decisions, labelled=labelled)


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
    """Blank the free text and unbounded numbers, which a private run hides from its model."""
    survey = sample.topic.survey
    answers = list(sample.respondent.answers)
    for name, question in survey.schema.questions.items():
        if not question.is_bounded:
            answers[survey.positions[name]] = None
    return Sample(sample.topic, replace(sample.respondent, answers=tuple(answers)))


def _training_samples(run: FinishedRun | None, schemas: list[str]) -> list[Sample]:
    """Read the few-shot examples from the training files, since a run folder holds no answers."""
    if run is None:
        raise InputError("--prompts.shots: an export has no examples to show. Leave it out.")
    config = load_config(run.folder / CONFIG)
    surveys = load_respondents(replace(config.data, schema=schemas))
    run.check_data(surveys.checksum)
    stored = read_draw(run.folder) if config.mechanism.draws_respondents else None
    return config.mechanism.privatise(surveys, split_respondents(surveys, config), stored).train


def predict(
    run: PathLike,
    path: PathLike,
    overrides: Overrides = (),
    *,
    out: PathLike | None = None,
    threshold: float | None = None,
    site: str | None = None,
) -> list[dict[str, Any]]:
    """Predict new data with a run or an export.

    Returns a row for each user, or for each outcome of each respondent: their own id, the
    prediction, and any scores. The file is read and cleaned as the run's was; `overrides` can name
    other columns. `out` is a CSV file to write, which must not exist. `threshold` flags those whose
    at-risk probability is above it, in place of the stored operating point. `site` takes that
    site's own model.
    """
    if out is not None and Path(out).exists():
        raise InputError(f"{out}: already exists, and is never overwritten. Change --out.")
    stored = open_model(run, overrides, threshold, site)
    if stored.config.task == "surveys":
        rows = predict_respondents(stored, path)
    else:
        rows = predict_users(stored, path)
    if out is not None:
        Path(out).parent.mkdir(parents=True, exist_ok=True)
        write_rows(text := io.StringIO(), rows)
        with replacing(Path(out)) as file:
            file.write(text.getvalue().encode(errors="replace"))
    return rows
