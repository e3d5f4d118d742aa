"""A model with the data on this machine that trains and scores it, whether posts or surveys."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from lightning import LightningModule
from tqdm import tqdm

from fedmental.config.settings import Config
from fedmental.data.corpus import Notes
from fedmental.data.partition import scarcity_warnings
from fedmental.data.sites import rows_by_site
from fedmental.features.examples import Examples, Row
from fedmental.features.prepared import Prepared, prepare
from fedmental.features.surveys import person_clients
from fedmental.metrics.answering import predict_examples, validation_scores
from fedmental.metrics.decision import Array, Decision
from fedmental.metrics.outcomes import shared_outcomes
from fedmental.metrics.predictions import Predictions, concatenate
from fedmental.metrics.scores import POSTS_TEST, SURVEY_TEST, score
from fedmental.privacy.mechanism import mechanism_of
from fedmental.privacy.public import PublicFacts
from fedmental.runs.evaluation import (
    constant_predictions,
    scores_by_site,
    validation_constant,
    without_a_model,
    without_small_parts,
)
from fedmental.runs.folder import LABEL, SITES
from fedmental.runs.left_out import carry_to_left_out
from fedmental.runs.outcomes import check_targets, count_answers, decide_outcomes, training_counts
from fedmental.runs.posts import record_posts
from fedmental.runs.result import cost_record, data_record
from fedmental.runs.sites import site_sizes, small_site_warnings, too_small_sites, with_site_clients
from fedmental.runs.stored_model import read_model, write_decisions, write_model
from fedmental.runs.surveys import record_surveys, survey_warnings, without_unscorable
from fedmental.training.components import build_model
from fedmental.training.federated.own_weights import Own, with_own_weights
from fedmental.training.model_checks import check_logits
from fedmental.training.own_scores import has_own_test_step, logged_in_test
from fedmental.training.site_models import adapt, site_config, whole_noise
from fedmental.training.state import get_weights, overwrite, set_weights
from fedmental.training.task import FitResult


class LocalTask:
    """A model of a list of outcomes. Posts have one outcome, and one row a person."""

    def __init__(self, config: Config, data: Prepared | None = None) -> None:
        self.data = data = without_unscorable(data or prepare(config), config)
        self.split, self.validation = data.split, data.validation
        self.config = with_site_clients(config, data.split.client_sites)
        self._too_small = too_small_sites(config, data.split)
        self.facts = PublicFacts.of_data(data.records, config)
        self.privacy_warnings = mechanism_of(config).warnings(data.surveys)
        self.fingerprint = data.fingerprint
        self.class_counts: list[Array] | None = self._count_training()
        self._shared = shared_outcomes(data.schemas)
        self._warnings = [
            warning
            for group in data.groups
            for warning in scarcity_warnings(
                count_answers(group, data.sides), config.data, group[0].name
            )
        ]
        self._warnings += survey_warnings(data, config) + small_site_warnings(self._too_small)
        Notes(warnings=self._warnings).log()
        check_targets(data.groups, data.split.validation, config.decision)
        self.model_arguments = data.model_arguments
        if config.sites.as_clients and data.split.shards:
            self.model_arguments = self.model_arguments | {"num_clients": len(data.split.shards)}
        self.model = self.build_model()
        self.own_weights: dict[str, Own] = {}
        """What stays with each site in training, and makes its own model."""
        self._by_site: dict[str, Examples] = {}
        self._site_models: dict[str, Path] = {}
        check_logits(self)

    @cached_property
    def train(self) -> Examples:
        """The training rows, with a client for each row, person, shard or site."""
        config, split, mechanism = self.config, self.split, mechanism_of(self.config)
        if mechanism.trains_by_person:
            clients = person_clients(split.people, self.featurise)
        elif split.shards or mechanism.sites_train_batches:
            shards = split.shards or list(rows_by_site(split.client_sites).values())
            return self.trained.grouped(shards, batch_size=config.trainer.batch_size)
        else:
            clients = self.data.train
        return replace(clients, site_sizes=site_sizes(config.sites, split.client_sites))

    @cached_property
    def trained(self) -> Examples:
        """The training rows that have a label, pooled."""
        return self.data.train.without_silent()

    def featurise(self, rows: Sequence[Row]) -> Any:
        """Return the model's inputs for any of the data's rows."""
        return self.data.examples_of(rows).inputs

    def build_model(self) -> LightningModule:
        """Build another model with the same initial weights."""
        return build_model(self.config, self.model_arguments)

    def validate(self, decisions: Mapping[str, Decision] | None = None) -> dict[str, float]:
        """Score the model on validation people. Without `decisions`, its answers are its own."""
        predictions = self._predict(self.validation, decisions or {})
        if self.own_weights:  # Each site's people are answered by its own model.
            sites = np.array([row.site for row in self.validation.rows])
            is_joint = ~np.isin(sites, list(self.own_weights))
            parts = [one.take(is_joint[one.columns["row"]]) for one in predictions]
            for name, own in self.own_weights.items():
                if rows := np.flatnonzero(sites == name).tolist():
                    with with_own_weights(self.model, own):
                        found = self._predict(self._validation_at(name), decisions or {})
                    parts += [
                        one.with_columns(row=np.take(rows, one.columns["row"])) for one in found
                    ]
            joined = concatenate(filter(len, parts))
            predictions = [one.take(np.argsort(one.columns["row"])) for one in joined]
        return validation_scores(self.model, self.validation, predictions)

    def _validation_at(self, site: str) -> Examples:
        if site not in self._by_site:
            self._by_site[site] = self.data.at_site(site).validation
        return self._by_site[site]

    def finish(self) -> None:
        """Complete the trained model, with weights for any survey that was left out."""
        warnings = carry_to_left_out(self.model, self.data.schemas, self.config)
        Notes(warnings=warnings).log()
        self._warnings += warnings

    def decide(self) -> dict[str, Decision]:
        """Fit each outcome's calibration and operating point on validation people."""
        judges = self.validation if len(self.validation) else self.trained  # At a tiny site.
        counts = self.class_counts or []
        return decide_outcomes(self.model, judges, self.data.groups, counts, self.config)

    def at_site(self, name: str) -> Self:
        """Return the same task on one site's people, centralized, with a model of its own."""
        site = copy(self)
        site.config, site.data = site_config(self.config), self.data.at_site(name)
        site.split, site.validation = site.data.split, site.data.validation
        site.train = site.trained = site.data.train
        site.own_weights = {}
        site.class_counts = site._count_training()
        site.model = site.build_model()
        return site

    def test(self, folder: Path, outcome: FitResult, seconds: float) -> dict[str, Any]:
        """Write the test predictions, and return this task's part of `result.json`."""
        data, site_model = self.data, "personal" if self.own_weights else self.config.sites.model
        decisions = self.decide() if site_model != "alone" else {}
        decided: dict[str, Any] = {}
        if decisions:
            write_decisions(folder, decisions)
            decided = {
                "validation": self.validate(decisions),
                "decision": {name: one.rule for name, one in decisions.items()},
            }
        stored: dict[str, Any] = {}
        if site_model == "joint":
            predictions = self._predict(data.test, decisions)
        else:
            predictions, stored = self._predict_by_site(folder, whole_noise(outcome.plan))
        record, names = (
            (record_surveys, SURVEY_TEST) if data.surveys else (record_posts, POSTS_TEST)
        )
        own = record(folder, data, predictions, self.config, self.model, outcome)
        by_site = {
            name: scores | stored.get(name, {})
            for name, scores in scores_by_site(predictions, data.split, data.sites, names).items()
        }
        read, ours = data_record(data.records), score(predictions, names)
        scores: dict[str, Any] = {
            **decided,
            "counts": {side: len(rows) for side, rows in data.sides.items()},
            "class_counts": {
                one.name or LABEL: count_answers([one], data.sides)
                for one in data.outcomes
                if one.is_held
            },
            "test": ours | {k: v for k, v in self._own_scores().items() if k not in ours},
            "constant": score(constant_predictions(predictions, data.split), names),
            **own,
            **({"site_model": site_model, "by_site": by_site} if by_site else {}),
            "validation_constant": score(validation_constant(predictions, data.split), names),
            "cost": cost_record(outcome, seconds) | own.get("cost", {}),
            "data": read | own.get("data", {}) | {"warnings": read["warnings"] + self._warnings},
        }
        return without_small_parts(scores, data.split)

    def _own_scores(self) -> dict[str, float]:
        """Return what the user's own `test_step` logs, with each site's people on its own model."""
        test, model = self.data.test, self.model
        if not has_own_test_step(model):
            return {}
        if self._site_models:
            model = self.build_model()
        sites = rows_by_site(row.site if self._site_models else "" for row in test.rows)
        if self._site_models and sites.keys() - self._site_models.keys():
            return {}  # A site with no model has no logits to score.

        def load(site: str) -> None:
            if self._site_models:
                read_model(self._site_models[site], model, self.config)

        return logged_in_test(model, test, sites, load, self.config.trainer)

    def _count_training(self) -> list[Array]:
        is_noised = mechanism_of(self.config).noises_updates
        return training_counts(self.data.groups, self.data.sides["train"], is_noised)

    def _predict(self, examples: Examples, decisions: Mapping[str, Decision]) -> list[Predictions]:
        outcomes = self.data.outcomes
        own = {one.name: decisions.get(one.name or LABEL, Decision()) for one in outcomes}
        return predict_examples(self.model, examples, outcomes, self.config, own, self._shared)

    def _predict_by_site(
        self, folder: Path, noise: float
    ) -> tuple[list[Predictions], dict[str, Any]]:
        """Train and store each site's own model, and have it predict that site's test rows.

        Also returns what `by_site` says of each model.
        """
        is_personal = self.config.sites.model != "alone"
        tested = rows_by_site(row.site for row in self.split.test)
        parts: list[Predictions] = []
        stored: dict[str, Any] = {}
        names = tqdm(self.data.sites, "Sites", unit="site", delay=2, leave=False)
        for number, name in enumerate(names, 1):
            site = self.at_site(name)
            if name in self._too_small:
                stored[name] = {"too_small": True}
                blank = site._predict(site.data.test, {}) if name in tested else []
                found = [without_a_model(part, self.split) for part in blank]
            else:
                if is_personal:
                    set_weights(site.model, get_weights(self.model))
                    overwrite(site.model.buffers(), self.model.buffers())
                    site.model.load_state_dict(self.own_weights.get(name, {}), strict=False)
                own = folder / SITES / f"{number:03d}"
                own.mkdir(parents=True, exist_ok=True)
                is_adapted = self.config.sites.model != "joint"
                lean = adapt(site, is_personal, own, noise) if is_adapted else None
                decisions = site.decide()
                write_model(own, site.model, self.config)
                write_decisions(own, decisions)
                stored[name] = {"folder": own.relative_to(folder).as_posix()}
                if is_personal:
                    stored[name]["lean"] = lean
                found = site._predict(site.data.test, decisions) if name in tested else []
                self._site_models[name] = own
            for part in found:
                parts.append(part.with_columns(row=np.array(tested[name])[part.columns["row"]]))
        return concatenate(parts), stored
