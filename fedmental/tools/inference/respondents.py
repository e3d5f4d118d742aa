"""Read new survey files for a stored model, and predict their outcomes."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from fedmental.config.files import schemas_in
from fedmental.config.parsing import load_config
from fedmental.config.settings import DataSettings, as_list
from fedmental.data.corpus import Notes
from fedmental.data.surveys.leakage import give_away_warnings
from fedmental.data.surveys.loading import (
    as_counted,
    load_respondents,
    load_surveys,
    with_people,
    with_usable_keys,
)
from fedmental.data.surveys.matching import survey_tables
from fedmental.data.surveys.partition import split_respondents
from fedmental.data.surveys.schema import Schema, load_schema
from fedmental.data.surveys.survey import Sample, Survey, Surveys, Topic
from fedmental.data.surveys.values import shown
from fedmental.errors import InputError
from fedmental.features.survey_columns import fields_of, hidden_fields, make_answers
from fedmental.features.surveys import survey_featuriser
from fedmental.features.transfer import LearntModel, is_linear
from fedmental.metrics.answering import predict_outcomes
from fedmental.metrics.outcomes import shared_outcomes
from fedmental.metrics.predictions import Predictions
from fedmental.metrics.scores import SURVEY_TEST
from fedmental.privacy.mechanism import mechanism_of
from fedmental.runs.checkpoints import stored_draw
from fedmental.runs.folder import CONFIG, FinishedRun, schema_files
from fedmental.runs.predictions import sample_columns
from fedmental.runs.stored_model import StoredModel
from fedmental.tools.exports.card import NO_SHARES
from fedmental.tools.exports.layout import QUESTIONNAIRE
from fedmental.tools.inference.held_out import HeldOut
from fedmental.tools.inference.questionnaires import (
    answer_by_meaning,
    borrowing_in_words,
    decision_name,
    with_learnt_outcomes,
)
from fedmental.tools.inference.ranges import Ranges, learnt_ranges, stray_numbers

log = logging.getLogger(__name__)

_MOST_LOST = 0.25  # Of what a model relies on.
_FEWEST_BLANKS = 3  # Fewer people may all have skipped a question.


class SurveyReader:
    """Reads surveys for a model.

    `notes` collects what reading and answering warn of. `new_schemas` are of surveys that the model
    has not learnt, and `found["borrowed"]` says where each of their outcomes' weights came from.
    `undecided` says why an outcome has no operating point.
    """

    score_names: Sequence[str] = SURVEY_TEST

    def __init__(self, stored: StoredModel) -> None:
        self.stored, self.notes = stored, Notes()
        self.found: dict[str, Any] = {}
        self.undecided: dict[str, str] = {}
        self.new_schemas: list[Schema] = []
        self._schemas = list(map(load_schema, schema_files(stored.folder)))
        self._is_linear = is_linear(stored.config) and bool(self._schemas)

    @cached_property
    def _linear(self) -> Any:
        return self.stored.model(
            make_answers([], self._schemas, self.stored.config).model_arguments
        )

    @cached_property
    def _learnt(self) -> LearntModel:
        return LearntModel(self._linear, self._schemas, self.stored.config)

    @cached_property
    def _ranges(self) -> Ranges:
        fields = fields_of(self._schemas, self.stored.config.features.share_items)
        return learnt_ranges(fields, self._linear.centre.detach().cpu().double().numpy())

    def read(self, paths: list[str]) -> Iterator[Survey]:
        """Read each table in turn, by the stored schemas unless the config names others."""
        settings = replace(self._reading(), path=paths)
        for table in survey_tables(settings, self.notes):
            loaded = load_surveys(replace(settings, path=str(table)), labelled=False)
            (survey,) = loaded.surveys
            if self._is_new(survey):
                survey = with_learnt_outcomes(survey, self._learnt)
            if own := self._learnt_as(survey.schema):
                survey = _named(survey, own.name)
            self.notes.dropped.update(loaded.notes.dropped)
            self.notes.warnings.extend(loaded.notes.warnings)
            loaded.notes.log()
            yield survey

    def unlabelled(self, paths: list[str]) -> list[dict[str, Any]]:
        """Return `predict`'s row for each outcome of each respondent."""
        surveys, rows = list(self.read(paths)), []
        for survey in surveys:
            samples = [Sample(topic, one) for one in survey.respondents for topic in survey.topics]
            answers = sample_columns(self._answer(samples, labelled=False), samples)
            file = {"file": str(survey.path)} if len(surveys) > 1 else {}
            for sample, own in zip(samples, answers, strict=True):
                if sample.topic.name in self.undecided:
                    own.update(prediction="", probability=None)
                rows.append({"id": sample.respondent.id, **own, **file})
        return rows

    def labelled(self, paths: list[str], held_out: HeldOut) -> Iterator[Predictions]:
        """Predict each outcome of the respondents whom the model has not learnt from."""
        settings = self.stored.config.data
        surveys = _as_people(list(self.read(paths)), settings, self.notes)
        for survey in surveys:
            held_out.look_in_survey(survey)
        for survey in surveys:
            samples = [s for s in self._answered(survey) if s.person not in held_out.sides]
            if not samples:
                continue
            if self._is_new(survey):  # The run warned of leaks in its own surveys.
                self.new_schemas.append(survey.schema)
                self._note(give_away_warnings(Surveys((survey,), Notes(), False), settings))
            for own in self._answer(samples, labelled=True):
                people = [samples[row].respondent for row in own.columns["row"]]
                ids, groups = [one.person for one in people], [one.group for one in people]
                yield own.with_columns(person=ids, group=groups)

    def _answered(self, survey: Survey) -> list[Sample]:
        """Return the samples that can be scored, and warn of the rows and outcomes that cannot."""
        samples = list(survey.samples(survey.counted))
        if not samples:
            raise InputError(
                f"{survey.path}: nobody has answered an outcome, so there is nothing to score. "
                "Add those columns, or use `fedmental predict`."
            )
        answered = {sample.topic for sample in samples}
        warnings = [
            f"Nobody has answered {topic.name}, so it is not scored."
            for topic in survey.topics
            if topic not in answered
        ]
        if duplicates := len(survey.respondents) - len(survey.counted):
            warnings += [f"{duplicates} rows whose answers duplicate another row's are left out."]
        self._note(warnings)
        return samples

    def _reading(self) -> DataSettings:
        config, folder = self.stored.config, self.stored.folder
        if config.prompts.shot_choice == "paper" and config.prompts.shots:
            raise InputError(
                f"{folder}: its examples were chosen by the label, which new data lacks. "
                "Give --prompts.shot_choice blind."
            )
        given = list(schemas_in(as_list(config.data.schema)))
        takes_any = self._is_linear or config.features.kind == "prompts" or not self._schemas
        if not (takes_any or all(self._learnt_as(load_schema(one)) for one in given)):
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

    def _is_new(self, survey: Survey) -> bool:
        """Whether a linear model's weights must be carried over to this survey."""
        is_given = self._is_linear and bool(self.stored.config.data.schema)
        return is_given and not self._learnt_as(survey.schema)

    def _learnt_as(self, schema: Schema) -> Schema | None:
        """Return the learnt schema that asks the same, however either file spells its answers."""
        carried = (decision_name(f"{schema.name}/{outcome}") for outcome in schema.outcomes)
        is_carried = not self.stored.decisions.keys().isdisjoint(carried)
        if is_carried and self._was_recalibrated_on(schema) and schema not in self._schemas:
            return None  # That calibration was fitted to carried weights.
        alike = [one for one in self._schemas if _meaning(one) == _meaning(schema)]
        alike = [one for one in alike if one.name == schema.name] or alike
        return alike[0] if len(alike) == 1 else None

    def _was_recalibrated_on(self, schema: Schema) -> bool:
        """Whether the export's own questionnaire is this one, and not one of the same name."""

        def asked(one: Schema) -> list[Any]:
            return [(one.wording_of(name), one.answers_of(name)) for name in one.questions]

        path = self.stored.folder / QUESTIONNAIRE
        return path.is_file() and asked(load_schema(str(path))) == asked(schema)

    def _answer(self, samples: Sequence[Sample], labelled: bool) -> list[Predictions]:
        """Predict one survey's samples. If `labelled`, they can then be scored."""
        stored, config = self.stored, self.stored.config
        topics = list(dict.fromkeys(sample.topic for sample in samples))
        if stored.threshold is not None:
            _check_threshold(topics)
        for topic in topics:
            self._check_absent(topic)
        if stored.bounded_only:
            samples = [_bounded(sample) for sample in samples]
        if self._is_new(survey := topics[0].survey):
            if not self._was_recalibrated_on(survey.schema):
                stale = {decision_name(topic.name) for topic in topics}
                kept = {name: own for name, own in stored.decisions.items() if name not in stale}
                stored = replace(stored, decisions=kept)
            self.undecided |= {
                topic.name: "a threshold does not carry over to another questionnaire"
                for topic in topics
                if not stored.is_decided(decision_name(topic.name), topic.at_risk, is_own=False)
            }
            predictions, records = answer_by_meaning(stored, self._learnt, samples, labelled)
            self.found.setdefault("borrowed", {}).update(records)
            log.info("%s", borrowing_in_words(records))
            return predictions
        self.undecided |= {
            one.name: NO_SHARES for one in topics if not stored.is_decided(one.name, one.at_risk)
        }
        shots = _training_samples(stored.run) if config.prompts.shots else []
        inputs = survey_featuriser(self._schemas, shots, config)(samples)
        model = stored.model(inputs.model_arguments)
        decisions = {
            one.name: stored.decision(one.name, one.at_risk, len(one.answers)) for one in topics
        }
        shared = shared_outcomes(self._schemas)
        return predict_outcomes(model, inputs, config, decisions, shared, labelled)

    def _check_absent(self, topic: Topic) -> None:
        """Warn of the columns that the model reads and the file lacks. Refuse a large share.

        A column is also lacking if most of its numbers are outside what the model has learnt.
        """
        survey, config = topic.survey, self.stored.config
        whole = Topic(replace(survey, absent=()), topic.outcome)
        read = [name for name in survey.schema.fields if name not in hidden_fields(whole, config)]
        rows, places = survey.respondents, survey.positions
        blank = {
            name
            for name in set(read) - set(survey.absent)
            if len(rows) >= _FEWEST_BLANKS
            and all(one.answers[places[name]] is None for one in rows)
        }
        is_learnt = self._is_linear and not self._is_new(survey)
        far = set()
        for name in read:
            strays, given = stray_numbers(survey, name, self._ranges if is_learnt else {})
            if count := strays.total():
                if count >= _FEWEST_BLANKS and count > given / 2:
                    far.add(name)
                beyond = "outside what the model has learnt" if is_learnt else "far from the others"
                self._warn(
                    f"{survey.file}, column {name!r}: {count:,} of {given:,} numbers are {beyond}, "
                    f"such as {shown(text for text, _ in strays.most_common(3))}. Those people's "
                    "scores may be wrong. Check the unit, the mark of thousands and any codes."
                )
        missed = [name for name in read if name in {*survey.absent, *blank, *far}]
        if not missed:
            return
        shares = self._learnt.reliance(whole) if is_learnt else {}
        missed.sort(key=lambda name: -shares.get(name, 0))
        columns = {name: repr(survey.schema.column_of(name)) for name in missed}
        kinds = {
            "no column": [own for name, own in columns.items() if name in survey.absent],
            "no readable answer in": [own for name, own in columns.items() if name in blank],
            "mostly numbers out of range in": [own for name, own in columns.items() if name in far],
        }
        listed = " and ".join(f"{kind} {', '.join(own)}" for kind, own in kinds.items() if own)
        lacking = f"{survey.file} has {listed}, which the model reads to predict {topic.outcome}."
        lost = sum(shares.get(name, 0) for name in missed) if shares else len(missed) / len(read)
        if lost > _MOST_LOST:
            remedy = ", or if it is another questionnaire, give its --data.schema" * self._is_linear
            raise InputError(
                f"{lacking} That is {lost:.0%} of what it relies on. Too little is left. Add, "
                f"rename, convert or fill in the columns{remedy}."
            )
        relied = "How much this model relies on it cannot be read from its weights."
        if shares:
            each = ", ".join(f"{own} ({shares.get(name, 0):.0%})" for name, own in columns.items())
            relied = f"Its share of what the model relies on is: {each}."
        treated = "much as if skipped" if far else "as skipped" if blank else "as never asked"
        self._warn(f"{lacking} It is treated {treated}. {relied}")

    def _warn(self, warning: str) -> None:
        if warning not in self.notes.warnings:
            self._note([warning])

    def _note(self, warnings: list[str]) -> None:
        Notes(warnings=warnings).log()
        self.notes.warnings.extend(warnings)


def _meaning(schema: Schema) -> list[Any]:
    """Return what a schema asks and predicts, without its rules for reading a file."""
    keys = {"wording", "number", "text", "box", "cut_off"}
    questions = {
        name: (one.model_dump(include=keys), schema.answers_of(name), one.direction == "reversed")
        for name, one in schema.questions.items()
    }
    outcomes = {
        name: (schema.field_of(name), schema.at_risk_of(name), set(one.items))
        for name, one in schema.outcomes.items()
    }
    return [questions, schema.scales, outcomes]


def _named(survey: Survey, name: str) -> Survey:
    """Give a survey the name under which the model learnt it."""
    old = f"{survey.name}:"
    rows = [
        replace(one, person=f"{name}:{one.person.removeprefix(old)}")
        if one.person.startswith(old)
        else one
        for one in survey.respondents
    ]
    return replace(survey, schema=survey.schema.renamed(name), respondents=rows)


def _as_people(surveys: list[Survey], settings: DataSettings, notes: Notes) -> list[Survey]:
    """Decide who is one person, as a run does. Here several files can have one survey's name."""
    found = []
    for number, survey in enumerate(with_usable_keys(with_people(surveys, settings, notes)), 1):
        rows = [
            replace(one, person=f"{number}:{one.person}")
            if one.person.startswith(f"{survey.name}:")
            else one
            for one in as_counted(survey, settings, with_silent=False).respondents
        ]
        found.append(replace(survey, respondents=rows))
    return found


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
    sides = split_respondents(surveys, config.data, config.seed)
    return mechanism_of(config).privatise(surveys, sides, stored).train
