"""Read new survey files for a stored model, and predict their outcomes."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from fedmental.config.parsing import load_config
from fedmental.config.settings import DataSettings, as_list
from fedmental.data.corpus import Notes
from fedmental.data.surveys.loading import load_respondents, load_surveys
from fedmental.data.surveys.matching import survey_tables
from fedmental.data.surveys.partition import split_respondents
from fedmental.data.surveys.schema import Schema, load_schema
from fedmental.data.surveys.survey import Sample, Survey, Surveys, Topic
from fedmental.errors import InputError
from fedmental.features.survey_columns import hidden_fields
from fedmental.features.surveys import survey_featuriser
from fedmental.features.transfer import LEAST_CARRIED, LearntModel, is_linear
from fedmental.metrics.answering import predict_outcomes
from fedmental.metrics.outcomes import shared_outcomes
from fedmental.metrics.predictions import Predictions
from fedmental.privacy.mechanism import mechanism_of
from fedmental.runs.checkpoints import stored_draw
from fedmental.runs.folder import CONFIG, FinishedRun, schema_files
from fedmental.runs.stored_model import StoredModel, read_model
from fedmental.tools.exports.layout import QUESTIONNAIRE
from fedmental.tools.inference.questionnaires import (
    answer_by_meaning,
    borrowing_in_words,
    learnt_model,
    with_learnt_outcomes,
)
from fedmental.training.components import build_model

log = logging.getLogger(__name__)


class SurveyModel:
    """A stored model of surveys, which reads new files and answers for their people.

    `notes` collects what reading and answering warn of. `borrowed` says, for each outcome of a
    survey that the model has not learnt, where its weights came from.
    """

    def __init__(self, stored: StoredModel) -> None:
        self.stored, self.notes = stored, Notes()
        self.borrowed: dict[str, Any] = {}
        self._schemas = list(map(load_schema, schema_files(stored.folder)))
        self._is_linear = is_linear(stored.config) and bool(self._schemas)

    @cached_property
    def _learnt(self) -> LearntModel:
        return learnt_model(self.stored)

    def read(self, paths: list[str]) -> Iterator[Surveys]:
        """Read each table in turn, by the stored schemas unless the config names others."""
        settings = replace(self._reading(), path=paths)
        for table in survey_tables(settings, self.notes):
            loaded = load_surveys(replace(settings, path=str(table)), labelled=False)
            (survey,) = loaded.surveys
            if self.is_new(survey):
                schema = with_learnt_outcomes(survey.schema, self._learnt)
                loaded = replace(loaded, surveys=(_with_outcomes(survey, schema),))
            self.notes.dropped.update(loaded.notes.dropped)
            self.notes.warnings.extend(loaded.notes.warnings)
            loaded.notes.log()
            yield loaded

    def _reading(self) -> DataSettings:
        config, folder = self.stored.config, self.stored.folder
        if config.prompts.shot_choice == "paper" and config.prompts.shots:
            raise InputError(
                f"{folder}: its examples were chosen by the label, which new data lacks. "
                "Give --prompts.shot_choice blind."
            )
        given = as_list(config.data.schema)
        if given and self._schemas and not (self._is_linear or config.features.kind == "prompts"):
            self._warn(
                "--data.schema is not used: this kind of model reads only the surveys that it "
                "learnt. For another questionnaire, train surveys/transfer."
            )
            given = []
        if not (self._schemas or given):
            raise InputError(f"{folder}: holds no schemas. Give --data.schema.")
        # The run's choice of outcomes may mean nothing in another schema.
        named = as_list(config.data.outcomes)
        applies = all(load_schema(one).outcomes_named(named) for one in given)
        outcomes = config.data.outcomes if applies else None
        return replace(config.data, schema=given or schema_files(folder), outcomes=outcomes)

    def is_new(self, survey: Survey) -> bool:
        """Whether a linear model's weights must be carried over to this survey."""
        is_given = self._is_linear and bool(self.stored.config.data.schema)
        return is_given and all(
            one.model_dump() != survey.schema.model_dump() for one in self._schemas
        )

    def answer(self, samples: Sequence[Sample], labelled: bool) -> list[Predictions]:
        """Predict one survey's samples. If `labelled`, they can then be scored."""
        stored, config = self.stored, self.stored.config
        topics = list(dict.fromkeys(sample.topic for sample in samples))
        if stored.threshold is not None:
            _check_threshold(topics)
        for topic in topics:
            self._check_absent(topic)
        if stored.bounded_only:
            samples = [_bounded(sample) for sample in samples]
        if self.is_new(topics[0].survey):
            predictions, records = answer_by_meaning(stored, self._learnt, samples, labelled)
            self.borrowed |= records
            log.info("%s", borrowing_in_words(records))
            if not (stored.is_being_recalibrated or (stored.folder / QUESTIONNAIRE).exists()):
                self._warn(
                    "On another questionnaire a model's ranking carries over better than its "
                    "probabilities and threshold. Fit those with `fedmental recalibrate`."
                )
            return predictions
        shots = _training_samples(stored.run) if config.prompts.shots else []
        inputs = survey_featuriser(self._schemas, shots, config)(samples)
        model = build_model(config, inputs.model_arguments)
        read_model(stored.weights_folder, model, config)
        decisions = {topic.name: stored.decision(topic.name, topic.at_risk) for topic in topics}
        shared = shared_outcomes(self._schemas)
        return predict_outcomes(model, inputs, config, decisions, shared, labelled)

    def _check_absent(self, topic: Topic) -> None:
        """Warn of the columns that the model reads and the file lacks. Refuse if too few remain."""
        survey, config = topic.survey, self.stored.config
        whole = Topic(replace(survey, absent=()), topic.outcome)
        read = [name for name in survey.schema.fields if name not in hidden_fields(whole, config)]
        missed = [name for name in read if name in survey.absent]
        if not missed:
            return
        shares: dict[str, float] = {}
        if self._is_linear and not self.is_new(survey):
            shares = self._learnt.reliance(whole)
        missed.sort(key=lambda name: -shares.get(name, 0))
        columns = {name: repr(survey.schema.column_of(name)) for name in missed}
        lacking = (
            f"{survey.file} has no column {', '.join(columns.values())}, which the model reads to "
            f"predict {topic.outcome}."
        )
        lost = sum(shares.get(name, 0) for name in missed) if shares else len(missed) / len(read)
        if lost > 1 - LEAST_CARRIED:
            remedy = ", or if it is another questionnaire, give its --data.schema" * self._is_linear
            raise InputError(f"{lacking} Too little is left. Add the columns{remedy}.")
        relied = "How much this model relies on it cannot be read from its weights."
        if shares:
            each = ", ".join(f"{own} ({shares.get(name, 0):.0%})" for name, own in columns.items())
            relied = f"Its share of what the model relies on is: {each}."
        self._warn(f"{lacking} It is treated as never asked. {relied}")

    def _warn(self, warning: str) -> None:
        if warning not in self.notes.warnings:
            self.notes.warnings.append(warning)
            log.warning("Warning: %s", warning)


def _with_outcomes(survey: Survey, schema: Schema) -> Survey:
    """Return the survey under a schema that has fewer outcomes, and so maybe fewer fields."""
    kept = [survey.positions[name] for name in schema.fields]
    rows = [
        replace(one, answers=tuple(one.answers[at] for at in kept)) for one in survey.respondents
    ]
    return replace(survey, schema=schema, respondents=rows)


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


def _training_samples(run: FinishedRun | None) -> list[Sample]:
    """Read the few-shot examples from the training files, since a run folder holds no answers."""
    if run is None:
        raise InputError("--prompts.shots: an export has no examples to show. Leave it out.")
    config = load_config(run.folder / CONFIG)
    data = replace(config.data, same_people=bool(config.data.same_people))  # As it was read then.
    surveys = load_respondents(replace(data, schema=schema_files(run.folder)))
    run.check_data(surveys.checksum)
    stored = stored_draw(run.folder, config)
    return mechanism_of(config).privatise(surveys, split_respondents(surveys, config), stored).train
