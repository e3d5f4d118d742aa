"""Predict respondents' outcomes from their other answers."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from lightning import LightningModule

from fedmental.config.documents import dump_document
from fedmental.config.settings import Config
from fedmental.config.surveys import ShardSettings
from fedmental.errors import InputError
from fedmental.features.columns import Columns
from fedmental.features.prompts import Prompts
from fedmental.features.survey_inputs import People, Shards, SurveyInputs, survey_featuriser
from fedmental.partitioning.evidence import ClassCounts, count_classes, scarcity_warnings
from fedmental.partitioning.respondents import split_surveys
from fedmental.privacy.caveats import privacy_warnings
from fedmental.records.corpus import Notes
from fedmental.records.surveys.loading import load_surveys
from fedmental.records.surveys.survey import Topic
from fedmental.runs.decisions import write_decisions
from fedmental.runs.folder import SCHEMAS
from fedmental.runs.predictions import pseudonym, score_columns, write_predictions
from fedmental.runs.result import (
    cost_record,
    data_record,
    privacy_record,
    response_record,
    synthetic_record,
)
from fedmental.runs.survey_evaluation import evaluate_surveys
from fedmental.runs.synthetic_draw import read_draw
from fedmental.scoring.answering import (
    Answer,
    all_survey_scores,
    answers_of,
    logits_by_topic,
)
from fedmental.scoring.decision import Array, Decision
from fedmental.scoring.operating_point import check_target, choose_decision
from fedmental.scoring.ranking import known
from fedmental.training.components import build_model
from fedmental.training.monitor import Row
from fedmental.training.outcome import Outcome
from fedmental.training.state import trainable
from fedmental.training.synthetic.respondents import Draw, draw_respondents, with_synthetic
from lightning_modules import Classifier, SplitLanguageModel

log = logging.getLogger(__name__)

_SIDES = ("train", "validation", "test")
_VALIDATED = ("anls", "accuracy", "macro_f1", "auroc", "auprc")


class SurveysTask:
    def __init__(self, config: Config, begun: Path | None = None) -> None:
        """`begun` is the folder of this run, if it may already have drawn synthetic respondents."""
        self.config = config
        self.surveys = load_surveys(config.data)
        self.split = split_surveys(self.surveys, config)
        self.draw: Draw = {}
        if config.survey_mechanism == "synthetic":
            self.draw = (
                read_draw(begun) if begun else draw_respondents(self.split, self.surveys, config)
            )
            self.split = with_synthetic(self.split, self.draw, self.surveys, config)
        self._warn_of_unread()
        self.surveys.notes.log()
        self.privacy_warnings = privacy_warnings(config, self.surveys)
        self._schemas = [survey.schema for survey in self.surveys.surveys]
        self.fingerprint = self.surveys.checksum + "".join(map(dump_document, self._schemas))
        self.featurise = survey_featuriser(self._schemas, self.split.train, config)
        self.validation = self.featurise(self.split.validation)
        self._test = self.featurise(self.split.test)
        self._topics = [topic for survey in self.surveys.surveys for topic in survey.topics]
        self._counts = {topic.name: self._count_classes(topic) for topic in self._topics}
        self.class_counts: list[Array] | None = list(map(self._training_counts, self._topics))
        self._warnings = [
            warning
            for name, own in self._counts.items()
            for warning in scarcity_warnings(own, config.data, name)
        ]
        Notes(warnings=self._warnings).log()
        self._check_target()
        self.model_arguments = self._test.model_arguments
        self.model = self.build_model()

    @cached_property
    def train(self) -> SurveyInputs | People | Shards:
        if self.config.trains_by_person:
            return People.of(self.split.people, self.featurise)
        inputs = self.featurise(self.split.train)
        if not self.split.shards:
            return inputs
        return Shards(inputs, self.split.shards, self.config.trainer.batch_size)

    def build_model(self) -> LightningModule:
        return build_model(self.config, self.model_arguments)

    def validate(self) -> Row:
        return self._validation_scores({})

    def _validation_scores(self, decisions: Mapping[str, Decision]) -> Row:
        answers = answers_of(self.model, self.validation, self.config, decisions)
        scores = known(all_survey_scores(answers))
        row = {name: scores[name] for name in _VALIDATED if name in scores}
        is_wanted = self.config.features.kind == "answers" or self.config.stopping.monitor == "loss"
        return row | {"loss": self._loss(answers)} if is_wanted else row

    def _loss(self, answers: Sequence[Answer]) -> float:
        """Weighted as in training, or the best epoch would be one that ignores the rare class."""
        assert isinstance(self.validation, Columns)
        weights = self.model.class_weights if isinstance(self.model, Classifier) else None
        own = None if weights is None else weights[self.validation.labels].numpy()
        chances = [(one.probabilities or [])[one.sample.label] for one in answers]
        return float(np.average(-np.log(np.maximum(chances, 1e-300)), weights=own))

    def _warn_of_unread(self) -> None:
        config = self.config
        notes = self.surveys.notes
        if config.trains_by_person and config.shards != ShardSettings():
            log.warning("--shards.* does nothing: each person is a client. See --federation.nodes.")
        for survey in self.surveys.surveys:
            questions = survey.schema.questions.values()
            if self.draw:
                unread = sum(not question.is_bounded for question in questions)
                notes.drop(f"free-text or unbounded questions of {survey.name}", unread)
            elif config.features.kind == "answers" and not config.features.class_path:
                unread = sum(question.text for question in questions)
                notes.drop(f"free-text questions of {survey.name}", unread)

    def _training_counts(self, topic: Topic) -> Array:
        if not self.config.noises_training:
            return np.array(list(self._counts[topic.name]["train"].values()))
        counts = np.zeros(len(topic.answers))
        for samples in self.split.people.values():
            for sample in samples:
                if sample.topic is topic:
                    counts[sample.label] += 1 / len(samples)
        return counts

    def _count_classes(self, topic: Topic) -> ClassCounts:
        labels = {
            side: [str(one.output) for one in getattr(self.split, side) if one.topic is topic]
            for side in _SIDES
        }
        return count_classes(labels, topic.answers)

    def _check_target(self) -> None:
        settings = self.config.decision
        if not settings.target:
            return
        if not isinstance(self.validation, Columns):
            raise InputError(
                f"--decision.{settings.target}: a language model writes its answers, and has no "
                "threshold to move. Use a tabular model, such as surveys/ft-transformer."
            )
        served = {one.topic for one in self.split.validation if one.topic.at_risk}
        if not served:
            raise InputError(
                f"--decision.{settings.target}: needs an outcome with two answers. Choose one with "
                "--data.outcomes."
            )
        for topic in self._topics:
            if topic not in served:
                log.warning("--decision.%s does not apply to %s.", settings.target, topic.name)
                continue
            labels = np.array([one.label for one in self.split.validation if one.topic is topic])
            check_target(settings, labels, topic.at_risk)

    def _decide(self) -> dict[str, Decision]:
        if not isinstance(self.validation, Columns):
            return {}
        weights = self.model.class_weights if isinstance(self.model, Classifier) else None
        decisions = {}
        for topic, rows, logits in logits_by_topic(self.model, self.validation, self.config):
            counts = np.array(list(self._counts[topic.name]["train"].values()))
            allowed = self.validation.tensors["allowed"][rows[0]]
            decisions[topic.name] = choose_decision(
                logits,
                np.array([self.split.validation[row].label for row in rows]),
                self.config.decision,
                topic.at_risk,
                # Training's shares are private, or not the true ones.
                None if self.config.survey_mechanism else counts,
                weighted=weights is not None and len(weights[allowed].unique()) > 1,
            )
        return decisions

    def test(self, folder: Path, outcome: Outcome, seconds: float) -> dict[str, Any]:
        split = self.split
        secret = self.surveys.secret
        decisions = self._decide()
        decided: dict[str, Any] = {}
        if decisions:
            write_decisions(folder, decisions)
            decided = {
                "validation": self._validation_scores(decisions),
                "decision": {name: one.rule for name, one in decisions.items()},
            }
        answers = answers_of(self.model, self._test, self.config, decisions)
        grouped = self.config.data.group_column
        rows = [
            {
                "id": pseudonym([answer.sample.respondent.person], secret),
                "label": answer.sample.output,
                **answer_columns(answer),
                "anls": answer.anls,
                **({"group": answer.sample.respondent.group} if grouped else {}),
            }
            for answer in answers
        ]
        write_predictions(folder, rows)
        (folder / SCHEMAS).mkdir(exist_ok=True)
        for number, schema in enumerate(self._schemas, 1):
            (folder / SCHEMAS / f"{number:03d}.yaml").write_text(dump_document(schema), "utf-8")
        data = data_record(self.surveys)
        return {
            **decided,
            "counts": {side: len(getattr(split, side)) for side in _SIDES},
            "class_counts": self._counts,
            "shards": [len(shard) for shard in split.shards],
            **evaluate_surveys(answers, split),
            "prompts": _prompt_record(self._test) if isinstance(self._test, Prompts) else None,
            "cost": cost_record(outcome, seconds) | self._sizes(outcome),
            "privacy": self._privacy_record(outcome),
            "data": data | {"warnings": [*data["warnings"], *self._warnings]},
        }

    def _privacy_record(self, outcome: Outcome) -> Any:
        if self.draw:
            return synthetic_record(self.config, self.draw, self.surveys)
        if outcome.plan:
            return privacy_record(self.config, outcome.plan, self.surveys)
        return response_record(self.config, self.split.randomised, self.surveys)

    def _sizes(self, outcome: Outcome) -> dict[str, Any]:
        model = self.model
        if not isinstance(model, SplitLanguageModel):
            return {"trainable_parameters": {"model": _count(model)}}
        # Averaging the clients' parts sends each up and down once a round.
        averaged = outcome.client_updates * sum(w.nbytes for w in trainable(model.client))
        return {
            "trainable_parameters": {"client": _count(model.client), "server": _count(model.trunk)},
            "bytes_up": model.boundary.bytes_up + averaged,
            "bytes_down": model.boundary.bytes_down + averaged,
            "answering_bytes_up": model.answering_boundary.bytes_up,
            "answering_bytes_down": model.answering_boundary.bytes_down,
        }


def answer_columns(answer: Answer) -> dict[str, Any]:
    topic = answer.sample.topic
    scores = answer.probabilities
    return {
        # Whatever else a model wrote may repeat the respondent's text.
        "prediction": answer.text if answer.is_allowed else "",
        **({"probability": scores[answer.label]} if scores else {}),
        "outcome": topic.outcome,
        "source": topic.survey.name,
        **(score_columns(scores, topic.answers) if scores else {}),
    }


def _count(part: Any) -> int:
    return sum(weight.numel() for weight in trainable(part))


def _prompt_record(prompts: Prompts) -> dict[str, float]:
    return {
        "mean_tokens": round(fmean(map(len, prompts.tokens)), 1),
        "truncated": prompts.truncated,
        "fewest_shots": min(prompts.shots),
        "mean_shots": round(fmean(prompts.shots), 2),
    }
