"""Predict respondents' outcomes from their other answers."""

from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from lightning import LightningModule

from fedmental.config.documents import dump_document
from fedmental.config.settings import Config
from fedmental.features.prompts import Prompts
from fedmental.features.survey_inputs import Shards, SurveyInputs, survey_featuriser
from fedmental.partitioning.respondents import split_surveys
from fedmental.privacy.caveats import privacy_warnings
from fedmental.records.surveys.loading import load_surveys
from fedmental.runs.folder import SCHEMAS
from fedmental.runs.predictions import pseudonym, write_predictions
from fedmental.runs.result import cost_record, data_record, response_record
from fedmental.runs.survey_evaluation import evaluate_surveys
from fedmental.scoring.answering import Answer, answers_of, survey_scores
from fedmental.training.components import build_model
from fedmental.training.monitor import Row
from fedmental.training.outcome import Outcome
from fedmental.training.state import trainable
from lightning_modules import SplitLanguageModel


class SurveysTask:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.surveys = load_surveys(config.data)
        self.split = split_surveys(self.surveys, config)
        self.surveys.notes.log()
        self.privacy_warnings = privacy_warnings(config, self.surveys)
        self._schemas = [survey.schema for survey in self.surveys.surveys]
        self.fingerprint = self.surveys.checksum + "".join(map(dump_document, self._schemas))
        self.featurise = survey_featuriser(self._schemas, self.split.train, config)
        self.validation = self.featurise(self.split.validation)
        self._test = self.featurise(self.split.test)
        self.model_arguments = self._test.model_arguments
        self.model = self.build_model()

    @cached_property
    def train(self) -> SurveyInputs | Shards:
        inputs = self.featurise(self.split.train)
        if not self.split.shards:
            return inputs
        return Shards(inputs, self.split.shards, self.config.trainer.batch_size)

    def build_model(self) -> LightningModule:
        return build_model(self.config, self.model_arguments)

    def validate(self) -> Row:
        return survey_scores(answers_of(self.model, self.validation, self.config))

    def test(self, folder: Path, outcome: Outcome, seconds: float) -> dict[str, Any]:
        split, secret = self.split, self.surveys.secret
        answers = answers_of(self.model, self._test, self.config)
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
        return {
            "counts": {side: len(getattr(split, side)) for side in ("train", "validation", "test")},
            "shards": [len(shard) for shard in split.shards],
            **evaluate_surveys(answers, split),
            "prompts": _prompt_record(self._test) if isinstance(self._test, Prompts) else None,
            "cost": cost_record(outcome, self.model, seconds) | self._sizes(outcome),
            "privacy": response_record(self.config, split.randomised, self.surveys),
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


def _count(part: Any) -> int:
    return sum(weight.numel() for weight in trainable(part))


def _prompt_record(prompts: Prompts) -> dict[str, float]:
    return {
        "mean_tokens": round(fmean(map(len, prompts.tokens)), 1),
        "truncated": prompts.truncated,
        "fewest_shots": min(prompts.shots),
        "mean_shots": round(fmean(prompts.shots), 2),
    }
