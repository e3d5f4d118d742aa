"""Classify users from their posts."""

from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from lightning import LightningModule
from torch.nn import functional

from fedmental.config.files import dump_document
from fedmental.config.markers import load_markers
from fedmental.config.settings import Config
from fedmental.data.corpus import Notes
from fedmental.data.partition import count_classes, scarcity_warnings
from fedmental.data.posts.partition import Split
from fedmental.data.sites import rows_by_site
from fedmental.errors import InputError, is_out_of_memory
from fedmental.features.posts import Examples
from fedmental.features.prepared import PreparedPosts, prepare
from fedmental.features.surveys import Shards
from fedmental.metrics.answering import class_weights_of, logits_of
from fedmental.metrics.calibration import check_target, choose_decision, servable
from fedmental.metrics.decision import Array, Decision
from fedmental.metrics.groups import banded
from fedmental.metrics.predictions import Predictions, concatenate
from fedmental.metrics.scores import POSTS_TEST, POSTS_VALIDATION, known, score
from fedmental.privacy.mechanism import mechanism_of
from fedmental.privacy.public import PublicFacts
from fedmental.runs.evaluation import (
    commonest_label,
    evaluate_posts,
    posts_scores,
    without_small_parts,
)
from fedmental.runs.folder import LABEL, MARKERS
from fedmental.runs.people import users_of_run, write_people
from fedmental.runs.predictions import pseudonym, user_columns, write_predictions
from fedmental.runs.result import cost_record, data_record, history_record
from fedmental.runs.sites import (
    check_own_models,
    site_models,
    site_record,
    site_sizes,
    with_site_clients,
)
from fedmental.runs.stored_model import write_decisions
from fedmental.training.components import build_model
from fedmental.training.monitor import Row
from fedmental.training.site_models import site_config
from fedmental.training.task import FitResult


class PostsTask:
    """A model of posts, with the data that trains and scores it."""

    def __init__(self, config: Config, data: PreparedPosts | None = None) -> None:
        data = data or prepare(config)
        self.data, self.corpus, self.split = data, data.records, data.split.without_silent()
        self.trained = data.train.without_silent()
        self.validation, self.tested = data.validation, data.test
        self.facts = PublicFacts.of_data(self.corpus, config)
        self.privacy_warnings = mechanism_of(config).warnings()
        marked = config.features.kind == "markers"
        self._markers = dump_document(load_markers(config.features.markers)) if marked else ""
        self.fingerprint = self.corpus.checksum + self._markers
        if len(data.train) > len(self.trained):
            self.fingerprint += f" of {len(data.train)}"
        training_sites = [user.site for user in data.split.train]
        self.config = with_site_clients(config, training_sites)
        check_own_models(config, training_sites, (user.site for user in self.split.test))
        self.train: Any = replace(data.train, site_sizes=site_sizes(config, training_sites))
        if mechanism_of(config).sites_train_batches:
            shards = list(rows_by_site(training_sites).values())
            self.train = Shards(self.trained, shards, config.trainer.batch_size)
        labels = {name: [user.label for user in side] for name, side in vars(self.split).items()}
        self._counts = count_classes(labels, self.corpus.classes)
        self.class_counts: list[Array] | None = [np.array(list(self._counts["train"].values()))]
        self._warnings = scarcity_warnings(self._counts, config.data)
        Notes(warnings=self._warnings).log()
        self._at_risk = [self.corpus.classes.index(name) for name in self.corpus.at_risk]
        self._check_target()
        self.model_arguments = data.model_arguments
        self.model = self.build_model()
        self._check_logits()

    def build_model(self) -> LightningModule:
        """Build another model with the same initial weights."""
        return build_model(self.config, self.model_arguments)

    def validate(self) -> Row:
        """Score the model's own answers on validation users."""
        return self._validation_scores(Decision())

    def at_site(self, name: str) -> Self:
        """Return the same task on one site's users, with a model of its own."""
        site = copy(self)
        site.config = site_config(self.config)
        sides = vars(self.split)
        rows = {
            side: [at for at, one in enumerate(sides[side]) if one.site == name] for side in sides
        }
        site.split = Split(**{side: tuple(sides[side][at] for at in rows[side]) for side in sides})
        site.train = site.trained = self.trained.only(rows["train"])
        site.validation = self.validation.only(rows["validation"])
        site.tested = self.tested.only(rows["test"])
        site.class_counts = [np.bincount(site.trained.labels, minlength=len(self.corpus.classes))]
        site.model = site.build_model()
        return site

    def test(self, folder: Path, outcome: FitResult, seconds: float) -> dict[str, Any]:
        """Write the test predictions, and return this task's part of `result.json`."""
        corpus = self.corpus
        decided: dict[str, Any] = {}
        stored: dict[str, Any] = {}
        if self.config.sites.model != "alone":
            decisions = self.decide()
            write_decisions(folder, decisions)
            decided = {
                "validation": self._validation_scores(decisions[LABEL]),
                "decision": {LABEL: decisions[LABEL].rule},
            }
        if self.config.sites.model == "joint":
            predictions = self._predict_test(decisions[LABEL])
        else:
            predictions = self._predict_by_site(folder, stored)
        self._write_predictions(folder, predictions)
        write_people(folder, users_of_run(self.split, corpus.secret))
        if self._markers:
            (folder / MARKERS).write_text(self._markers, "utf-8")
        held_out = commonest_label(self.split.validation or self.split.test)
        data = data_record(corpus) | {"history_words": history_record(corpus)}
        scores = {
            **decided,
            "counts": {side: len(users) for side, users in vars(self.split).items()},
            "class_counts": {LABEL: self._counts},
            "classes": list(corpus.classes),
            "at_risk": list(corpus.at_risk),
            **evaluate_posts(predictions, self.split, corpus),
            **self._by_site(predictions, stored),
            "validation_constant": score([predictions.baseline(held_out)], POSTS_TEST),
            "cost": cost_record(outcome, seconds),
            "privacy": mechanism_of(self.config).record(outcome.plan, None, None),
            "data": data | {"warnings": [*data["warnings"], *self._warnings]},
        }
        return without_small_parts(scores, self.split)

    def _predict(self, examples: Examples, logits: Array, decision: Decision) -> Predictions:
        empty = Predictions("", self.corpus.classes, self.corpus.at_risk)
        return empty.with_columns(truth=examples.labels.numpy()).with_logits(logits, decision)

    def _predict_test(self, decision: Decision) -> Predictions:
        logits = logits_of(self.model, self.tested.inputs, self.config.trainer).numpy()
        return self._predict(self.tested, logits, decision)

    def _predict_by_site(self, folder: Path, stored: dict[str, Any]) -> Predictions:
        """Train each site's own model, and have it predict that site's test users."""
        rows = rows_by_site(user.site for user in self.split.test)
        (joined,) = concatenate(
            site._predict_test(decisions[LABEL]).with_columns(row=rows[name])
            for name, site, decisions in site_models(self, self._site_names(), folder, stored)
            if name in rows
        )
        return joined.take(joined.columns["row"].argsort())

    def _site_names(self) -> list[str]:
        return sorted({user.site for side in vars(self.split).values() for user in side} - {""})

    def _by_site(self, predictions: Predictions, stored: dict[str, Any]) -> dict[str, Any]:
        split = self.split
        trained = rows_by_site(user.site for user in split.train)
        tested = rows_by_site(user.site for user in split.test)
        by_site = {}
        for name in self._site_names():
            rows = tested.get(name, [])
            train = [split.train[row] for row in trained.get(name, [])]
            scores = {}
            if rows:
                constant = commonest_label(train or split.train)
                scores = posts_scores(predictions.take(np.array(rows)), constant)
            record = site_record(len(train), len(rows), len(rows), scores)
            by_site[name] = record | stored.get(name, {})
        return {"site_model": self.config.sites.model, "by_site": by_site} if by_site else {}

    def _validation_scores(self, decision: Decision) -> Row:
        logits = logits_of(self.model, self.validation.inputs, self.config.trainer)
        # Weighted as in training, or the best epoch would be one that ignores the rare class.
        weights = class_weights_of(self.model)
        loss = functional.cross_entropy(
            logits, self.validation.labels, logits.new_tensor(weights) if weights else None
        )
        predictions = self._predict(self.validation, logits.numpy(), decision)
        return {"loss": float(loss), **known(score([predictions], POSTS_VALIDATION))}

    def decide(self) -> dict[str, Decision]:
        """Fit the calibration and operating point on validation users."""
        config = self.config
        judges = self.validation if len(self.validation) else self.trained  # At a tiny site.
        if not len(judges):
            return {LABEL: Decision()}
        labels = judges.labels.numpy()
        decision = choose_decision(
            logits_of(self.model, judges.inputs, config.trainer).numpy(),
            labels,
            servable(config.decision, labels, self._at_risk),
            self._at_risk,
            None
            if mechanism_of(config).noises_updates or not self.class_counts
            else self.class_counts[0],
            weighted=class_weights_of(self.model) is not None,
        )
        return {LABEL: decision}

    def _check_target(self) -> None:
        target = self.config.decision.target
        if target and not self._at_risk:
            raise InputError(
                f"--decision.{target}: it is not known which class is at risk. Name it with "
                "--data.at_risk."
            )
        if target:
            check_target(self.config.decision, self.validation.labels.numpy(), self._at_risk)

    def _check_logits(self) -> None:
        config = self.config
        name, kind = config.model.class_path, config.features.kind
        remedy = f"forward(inputs) must turn {kind} into one logit a class for each user"
        try:
            shape = logits_of(self.model, self.validation.inputs, config.trainer, users=1).shape
        except Exception as error:  # The model may be anyone's code.
            if is_out_of_memory(error):
                raise
            raise InputError(f"{name}: {error!r}. {remedy}.") from error
        if shape != (1, len(self.corpus.classes)):
            raise InputError(f"{name}: gave the shape {tuple(shape)}. {remedy}.")

    def _write_predictions(self, folder: Path, predictions: Predictions) -> None:
        band = banded(user.group for user in self.corpus.users)
        rows = [
            {
                "id": pseudonym([user.source, user.id], self.corpus.secret),
                "label": user.label,
                **answer,
                "source": user.source,
                "file_label": user.level,
                **({"group": band[user.group]} if self.config.data.group_column else {}),
                **({"site": user.site} if user.site else {}),
            }
            for user, answer in zip(self.split.test, user_columns(predictions), strict=True)
        ]
        write_predictions(folder, rows)
