"""Predict respondents' outcomes from their other answers."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from lightning import LightningModule

from fedmental.config.documents import dump_document
from fedmental.config.settings import Config
from fedmental.features.prompts import Prompts
from fedmental.features.survey_inputs import Shards, SurveyInputs, survey_featuriser
from fedmental.partitioning.respondents import split_surveys
from fedmental.records.surveys.loading import load_surveys
from fedmental.runs.folder import SCHEMAS
from fedmental.runs.predictions import pseudonym, write_predictions
from fedmental.runs.result import cost_record, data_record, response_record
from fedmental.runs.survey_evaluation import evaluate_surveys
from fedmental.scoring.answering import Answer, answers_of, survey_scores
from fedmental.training.centralized.pooled import train_centralized
from fedmental.training.components import build_strategy, build_survey_model
from fedmental.training.federated.server import Runtime, federated_training
from fedmental.training.monitor import Monitor, Row
from fedmental.training.outcome import Outcome
from fedmental.training.split.turns import train_split
from fedmental.training.state import trainable
from lightning_modules import SplitLanguageModel
from strategies import Ledger


class SurveysTask:
    def __init__(self, config: Config, runtime: Runtime | None) -> None:
        self._config = config
        self.surveys = load_surveys(config.data)
        self.split = split = split_surveys(self.surveys, config)
        self.surveys.notes.log()
        self._schemas = [survey.schema for survey in self.surveys.surveys]
        self.fingerprint = self.surveys.checksum + "".join(map(dump_document, self._schemas))
        self.featurise = featurise = survey_featuriser(self._schemas, split.train, config)
        self._validation, self._test = featurise(split.validation), featurise(split.test)
        build = partial(build_survey_model, config, self._test)
        self.model = build()
        self.fit: Callable[[Monitor], Outcome] = _validate_once
        if config.setting != "prompted":
            self.fit = self._training(featurise(split.train), build, runtime)

    def _training(
        self, train: SurveyInputs, build: Callable[[], LightningModule], runtime: Runtime | None
    ) -> Callable[[Monitor], Outcome]:
        config = self._config
        if config.setting == "centralized":
            return partial(train_centralized, self.model, train, config, None)
        shards = Shards(train, self.split.shards, config.trainer.batch_size)
        if config.setting == "split":
            return partial(train_split, self.model, shards, config)
        strategy = build_strategy(config, train)
        return federated_training(self.model, build, shards, config, strategy, None, runtime)

    def validate(self) -> Row:
        return survey_scores(answers_of(self.model, self._validation, self._config))

    def test(self, folder: Path, outcome: Outcome, seconds: float) -> dict[str, Any]:
        split, secret = self.split, self.surveys.secret
        answers = answers_of(self.model, self._test, self._config)
        grouped = self._config.data.group_column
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
        return {
            "counts": {side: len(getattr(split, side)) for side in ("train", "validation", "test")},
            "shards": [len(shard) for shard in split.shards],
            **evaluate_surveys(answers, split),
            "prompts": _prompt_record(self._test) if isinstance(self._test, Prompts) else None,
            "cost": cost_record(None, outcome, self.model, seconds) | self._sizes(outcome),
            "privacy": response_record(self._config, split.randomised, self.surveys),
            "data": data_record(self.surveys),
        }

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
    return {
        # Whatever else a model wrote may repeat the respondent's text.
        "prediction": answer.text if answer.is_allowed else "",
        **({"probability": max(answer.probabilities)} if answer.probabilities else {}),
        "outcome": topic.outcome,
        "source": topic.survey.name,
    }


def _validate_once(monitor: Monitor) -> Outcome:
    if not monitor.steps:
        monitor.observe(1, None)
    return Outcome(Ledger())


def _count(part: Any) -> int:
    return sum(weight.numel() for weight in trainable(part))


def _prompt_record(prompts: Prompts) -> dict[str, float]:
    return {
        "mean_tokens": round(fmean(map(len, prompts.tokens)), 1),
        "truncated": prompts.truncated,
        "fewest_shots": min(prompts.shots),
        "mean_shots": round(fmean(prompts.shots), 2),
    }
