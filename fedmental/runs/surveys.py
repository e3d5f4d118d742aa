"""Predict respondents' outcomes from their other answers."""

import logging
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import numpy as np
from lightning import LightningModule

from fedmental.config.files import dump_document
from fedmental.config.settings import Config
from fedmental.config.surveys import ShardSettings
from fedmental.data.corpus import Notes
from fedmental.data.sites import rows_by_site
from fedmental.data.surveys.leakage import give_away_warnings
from fedmental.data.surveys.schema import Schema, dump_schema
from fedmental.features.prepared import PreparedSurveys, prepare
from fedmental.features.prompts import Prompts
from fedmental.features.survey_columns import Classes, Columns
from fedmental.features.surveys import People, Shards, SurveyInputs
from fedmental.metrics.answering import class_weights_of, predict_outcomes, weighted_loss
from fedmental.metrics.decision import Array, Decision
from fedmental.metrics.groups import banded
from fedmental.metrics.outcomes import shared_outcomes
from fedmental.metrics.predictions import Predictions, concatenate, split_by
from fedmental.metrics.scores import SURVEY_TEST, SURVEY_VALIDATION, known, score
from fedmental.privacy.mechanism import mechanism_of
from fedmental.privacy.public import PublicFacts
from fedmental.runs.evaluation import (
    constant_predictions,
    evaluate_surveys,
    survey_scores,
    validation_constant,
    without_small_parts,
)
from fedmental.runs.folder import SCHEMAS
from fedmental.runs.left_out import carry_to_left_out, unshared_warnings
from fedmental.runs.people import respondents_of_run, write_people
from fedmental.runs.predictions import pseudonym, sample_columns, write_predictions
from fedmental.runs.result import cost_record, data_record
from fedmental.runs.sites import (
    check_own_models,
    site_models,
    site_record,
    site_sizes,
    with_site_clients,
)
from fedmental.runs.stored_model import write_decisions
from fedmental.runs.survey_outcomes import (
    SIDES,
    check_targets,
    count_answers,
    decide_outcomes,
    scarce_answers,
    score_warnings,
    training_counts,
)
from fedmental.system.cache import shared
from fedmental.training.components import build_model
from fedmental.training.monitor import Row
from fedmental.training.site_models import site_config, whole_noise
from fedmental.training.state import trainable
from fedmental.training.task import FitResult
from lightning_modules import SplitLanguageModel

log = logging.getLogger(__name__)


class SurveysTask:
    """A model of surveys, with the data that trains and scores it."""

    def __init__(self, config: Config, data: PreparedSurveys | None = None) -> None:
        data = data or prepare(config)
        self.surveys, self.split, self._schemas = data.records, data.split, data.schemas
        self.featurise, self.validation, self._test = data.featurise, data.validation, data.test
        self.config = with_site_clients(config, self._training_sites)
        tested = (sample.respondent.site for sample in self.split.test)
        check_own_models(config, self._training_sites, tested)
        is_idle = mechanism_of(config).trains_by_person or config.sites.as_clients
        if is_idle and config.shards != ShardSettings():
            log.warning("--shards.* does nothing: the clients are people, or sites.")
        self.facts = PublicFacts.of_data(self.surveys, config)
        self.privacy_warnings = mechanism_of(config).warnings(self.surveys)
        self.fingerprint = self.surveys.checksum + "".join(map(dump_document, self._schemas))
        if any(one.silent for one in self.surveys.surveys):
            self.fingerprint += f" of {len(self.split.people)}"
        self._classes = Classes.of(self._schemas, config)
        self._shared = shared_outcomes(self._schemas)
        self.class_counts: list[Array] | None = training_counts(self._classes, self.split, config)
        self._warnings = scarce_answers(self._classes, self.split, config)
        self._warnings += score_warnings(self._classes) + unshared_warnings(self._schemas, config)
        hiding = config.data.hide_outcomes, config.data.hide_own_items
        key = ("give away", self.fingerprint, hiding)
        self._warnings += shared(key, lambda: give_away_warnings(self.surveys, config.data))
        Notes(warnings=self._warnings).log()
        check_targets(self._classes, self.split.validation, config)
        self.model_arguments = data.model_arguments
        if config.sites.as_clients and self.split.shards:
            self.model_arguments = self.model_arguments | {"num_clients": len(self.split.shards)}
        self.model = self.build_model()

    @property
    def _training_sites(self) -> list[str]:
        """Each client's, or each of a site's samples'."""
        if self.split.shards:
            return [sample.respondent.site for sample in self.split.train]
        return [home.site for home in self.split.homes.values()]

    @cached_property
    def train(self) -> SurveyInputs | People | Shards:
        """The training data: pooled, or with a client for each person or shard."""
        if mechanism_of(self.config).trains_by_person:
            people = People.of(self.split.people, self.featurise)
            return replace(people, site_sizes=site_sizes(self.config, self._training_sites))
        inputs = self.featurise(self.split.train)
        if not self.split.shards:
            return inputs
        return Shards(inputs, self.split.shards, self.config.trainer.batch_size)

    def build_model(self) -> LightningModule:
        """Build another model with the same initial weights."""
        return build_model(self.config, self.model_arguments)

    def finish(self) -> None:
        """Complete the trained model, with weights for any survey that was left out."""
        warnings = carry_to_left_out(self.model, self._schemas, self.config)
        Notes(warnings=warnings).log()
        self._warnings += warnings

    def validate(self) -> Row:
        """Score the model's own answers on validation people."""
        return self._validation_scores({})

    def _predict(
        self, inputs: SurveyInputs, decisions: Mapping[str, Decision]
    ) -> list[Predictions]:
        return predict_outcomes(self.model, inputs, self.config, decisions, self._shared)

    def _validation_scores(self, decisions: Mapping[str, Decision]) -> Row:
        inputs = self.validation
        predictions = self._predict(inputs, decisions)
        scores = known(score(predictions, SURVEY_VALIDATION))
        if isinstance(inputs, Columns):
            loss, weight = weighted_loss(predictions, inputs.labels, class_weights_of(self.model))
            scores["loss"] = loss / weight
        return scores

    def at_site(self, name: str) -> Self:
        """Return the same task on one site's people, with a model of its own."""
        site = copy(self)
        vars(site).pop("train", None)
        site.config = site_config(self.config)
        sides = {
            side: [one for one in getattr(self.split, side) if one.respondent.site == name]
            for side in SIDES
        }
        site.split = replace(self.split, **sides, shards=[])
        site.validation = self.featurise(sides["validation"])
        site._test = self.featurise(sides["test"])
        site.class_counts = training_counts(self._classes, site.split, site.config)
        site.model = site.build_model()
        return site

    def decide(self) -> dict[str, Decision]:
        """Fit each outcome's calibration and operating point on validation people."""
        judges = self.validation if len(self.validation) else self.train  # At a tiny site.
        if not (isinstance(judges, Columns | Prompts) and len(judges)):
            return {}
        counts = self.class_counts or []
        return decide_outcomes(self.model, judges, self._classes, counts, self.config)

    def test(self, folder: Path, outcome: FitResult, seconds: float) -> dict[str, Any]:
        """Write the test predictions, and return this task's part of `result.json`."""
        split = self.split
        decisions = self.decide() if self.config.sites.model != "alone" else {}
        decided: dict[str, Any] = {}
        if decisions:
            write_decisions(folder, decisions)
            decided = {
                "validation": self._validation_scores(decisions),
                "decision": {name: one.rule for name, one in decisions.items()},
            }
        stored: dict[str, Any] = {}
        if self.config.sites.model == "joint":
            predictions = self._predict(self._test, decisions)
        else:
            predictions = self._predict_by_site(folder, stored, whole_noise(outcome.plan))
        people = np.array([sample.respondent.person for sample in split.test])
        predictions = [one.with_columns(person=people[one.columns["row"]]) for one in predictions]
        self._write_predictions(folder, predictions)
        write_people(folder, respondents_of_run(self.surveys, split, self.config))
        write_schemas(folder, self._schemas)
        data = data_record(self.surveys)
        scores = {
            **decided,
            "counts": {side: len(getattr(split, side)) for side in SIDES},
            "class_counts": {
                topic.name: count_answers([topic], split)
                for survey in self.surveys.surveys
                for topic in survey.topics
            },
            "shards": [len(shard) for shard in split.shards],
            **evaluate_surveys(predictions, split),
            **self._by_site(predictions, stored),
            "validation_constant": score(validation_constant(predictions, split), SURVEY_TEST),
            "prompts": _prompt_record(self._test) if isinstance(self._test, Prompts) else None,
            "cost": cost_record(outcome, seconds) | self._sizes(outcome),
            "privacy": mechanism_of(self.config).record(outcome.plan, self.surveys, split),
            "data": data | {"warnings": [*data["warnings"], *self._warnings]},
        }
        return without_small_parts(scores, split)

    def _predict_by_site(
        self, folder: Path, stored: dict[str, Any], noise: float
    ) -> list[Predictions]:
        """Train each site's own model, and have it predict that site's test samples."""
        rows = rows_by_site(sample.respondent.site for sample in self.split.test)
        return concatenate(
            outcome.with_columns(row=np.array(rows[name])[outcome.columns["row"]])
            for name, site, decisions in site_models(
                self, self._site_names(), folder, stored, noise
            )
            if name in rows
            for outcome in site._predict(site._test, decisions)
        )

    def _site_names(self) -> list[str]:
        samples = (sample for side in SIDES for sample in getattr(self.split, side))
        return sorted({sample.respondent.site for sample in samples} - {""})

    def _by_site(self, predictions: list[Predictions], stored: dict[str, Any]) -> dict[str, Any]:
        names = self._site_names()
        if not names:
            return {}
        split = self.split.real or self.split
        trained = rows_by_site(sample.respondent.site for sample in split.train)
        sites = np.array([sample.respondent.site for sample in split.test], dtype=object)
        placed = [one.with_columns(site=sites[one.columns["row"]]) for one in predictions]
        tested = split_by(placed, "site")
        by_site = {}
        for name in names:
            own = tested.get(name, [])
            train = [split.train[row] for row in trained.get(name, [])]
            constant = constant_predictions(own, split.test, replace(split, train=train))
            rows = [row for outcome in own for row in outcome.columns["row"]]
            people = len({split.test[row].respondent.person for row in rows})
            record = site_record(len(train), len(rows), people, survey_scores(own, constant))
            by_site[name] = record | stored.get(name, {})
        return {"site_model": self.config.sites.model, "by_site": by_site}

    def _write_predictions(self, folder: Path, predictions: Sequence[Predictions]) -> None:
        samples = self.split.test
        secret = self.surveys.secret
        grouped = self.config.data.group_column
        everybody = [one for survey in self.surveys.surveys for one in survey.respondents]
        band = banded([one.group for one in everybody], [one.person for one in everybody])
        rows = [
            {
                "id": pseudonym([sample.respondent.person], secret),
                "label": sample.output,
                **answer,
                **({"group": band[sample.respondent.group]} if grouped else {}),
                **({"site": sample.respondent.site} if sample.respondent.site else {}),
            }
            for sample, answer in zip(samples, sample_columns(predictions, samples), strict=True)
        ]
        write_predictions(folder, rows)

    def _sizes(self, outcome: FitResult) -> dict[str, Any]:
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


def write_schemas(folder: Path, schemas: Sequence[Schema]) -> None:
    """Store the schemas in a run folder, numbered in order."""
    (folder / SCHEMAS).mkdir(exist_ok=True)
    for number, schema in enumerate(schemas, 1):
        (folder / SCHEMAS / f"{number:03d}.yaml").write_text(dump_schema(schema), "utf-8")


def _count(part: Any) -> int:
    return sum(weight.numel() for weight in trainable(part))


def _prompt_record(prompts: Prompts) -> dict[str, float]:
    return {
        "mean_tokens": round(fmean(map(len, prompts.tokens)), 1),
        "truncated": prompts.truncated,
        "fewest_shots": min(prompts.shots),
        "mean_shots": round(fmean(prompts.shots), 2),
    }
