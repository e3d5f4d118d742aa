"""The coordinator's side of a run: it knows only what sites reply."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from lightning import LightningModule

from fedmental.config.files import dump_document
from fedmental.config.settings import Config, as_list
from fedmental.data.surveys.survey import Topic
from fedmental.errors import InputError, TrainingError
from fedmental.features.posts import feature_arguments
from fedmental.features.prepared import SIDES
from fedmental.features.survey_columns import Classes
from fedmental.features.surveys import survey_featuriser
from fedmental.metrics.answering import class_weights_of
from fedmental.metrics.decision import Array
from fedmental.metrics.predictions import constant_baselines
from fedmental.metrics.scores import (
    POSTS_TEST,
    POSTS_VALIDATION,
    SURVEY_AT_SITES,
    SURVEY_VALIDATION,
    known,
    score,
)
from fedmental.privacy.mechanism import mechanism_of
from fedmental.runs.result import cost_record
from fedmental.runs.run import execute
from fedmental.runs.stored_model import read_model
from fedmental.runs.surveys import write_schemas
from fedmental.tools.deployment.confusion_counts import ConfusionCounts
from fedmental.tools.deployment.coordinator.consortium import Consortium, say_farewell
from fedmental.tools.deployment.coordinator.records import site_data_record
from fedmental.tools.deployment.protocol import (
    Description,
    Ending,
    Study,
    agreed_classes,
    facts_of_sites,
)
from fedmental.training.components import build_model
from fedmental.training.federated.grids import SiteGrid
from fedmental.training.fit import Fit
from fedmental.training.monitor import Row
from fedmental.training.state import get_weights
from fedmental.training.task import FitResult, RemoteClients, Task
from strategies import PrivacyPlan
from strategies.accounting import against_one_site

log = logging.getLogger(__name__)


def run_on_grid(
    config: Config,
    grid: SiteGrid,
    out: Path | None,
    resume: bool = False,
    turned_away: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """With no `out` it is a dry run, and returns each site's counts."""
    try:
        sites = Consortium(config, grid, out, {} if turned_away is None else turned_away)
        task = SitesTask(config, sites)
        if out is None:
            Fit(task).check_sites()
            return {"sites": {name: own.counts for name, own in sites.told.items()}}
        result = execute(task.config, out, resume=resume, task=task)
        read_model(out, task.model, task.config)  # The run may have finished at an earlier start.
        ending = Ending(
            privacy=result["privacy"],
            counts=result["counts"],
            is_personal=config.sites.model == "personal",
            epochs=min(config.trainer.epochs, 10**4),
            released=result.get("released"),
        )
        sites.hand_over(get_weights(task.model), ending)
        return result
    finally:
        say_farewell(grid)


class RemoteTask(Task):
    """A run whose people are at sites. `told` has each site's `Description` or `Greeting`."""

    validation = None

    def __init__(self, config: Config, told: Mapping[str, Any], study: Study) -> None:
        self.config = config
        self._confusion = ConfusionCounts(study, writes_answers=config.features.kind == "prompts")
        self._counts = {side: sum(own.counts[side] for own in told.values()) for side in SIDES}
        self._caveats = [caveat for own in told.values() for caveat in own.caveats]
        self.privacy_warnings = [*mechanism_of(config).warnings(), *self._caveats]
        people = sum(self._counts.values()) if study.classes else None  # Surveys count samples.
        self.facts = facts_of_sites(told.values(), people=people)

    def build_model(self) -> LightningModule:
        return build_model(self.config, self.model_arguments)

    def _privacy_record(self, plan: PrivacyPlan | None, has_caveats: bool) -> dict[str, Any] | None:
        record = mechanism_of(self.config).record(plan, None, None)
        caveats = {"rests_on_partition": has_caveats, "warnings": self.privacy_warnings}
        return record and record | caveats


class SitesTask(RemoteTask):
    """A federated run whose people are at sites."""

    def __init__(self, config: Config, sites: Consortium) -> None:
        told, mechanism = sites.told, mechanism_of(config)
        self._sites = sites
        study, self.model_arguments = _agreed_study(config, sites)
        by_person = mechanism.trains_by_person or bool(study.classes)
        is_client = mechanism.sites_train_batches or not by_person
        sites.study = study.model_copy(update={"run": sites.run, "site_is_client": is_client})
        super().__init__(config, told, study)
        self._groups = Classes.of(study.surveys, config).groups if study.surveys else []
        self._warnings = _warnings(told, config, self._counts)
        for warning in self._warnings:
            log.warning("Warning: %s", warning)
        self._exact = all(own.is_exact for own in told.values())
        all_told = all(own.class_counts is not None for own in told.values())
        self.class_counts = self._told_class_counts() if all_told else None
        if not self._exact:
            log.warning(
                "A site charges for evaluation, so only the last model is scored, with noise."
            )
            self.config = replace(config, stopping=replace(config.stopping, monitor="none"))
        elif config.stopping.monitor in ("auroc", "auprc"):
            raise InputError(
                f"--stopping.monitor is {config.stopping.monitor}, but sites send no person's "
                "scores to rank. Choose loss or macro_f1."
            )
        people = [(name, own.people) for name, own in told.items()]
        self.fingerprint = repr(people) + "".join(map(dump_document, study.surveys))
        self.model = self.build_model()

    @property
    def train(self) -> RemoteClients:
        return RemoteClients(self._sites.roster, self._sites.serve, self._sites.check)

    def validate(self) -> Row:
        if not self._exact:
            return {}
        counts = self._confusion_counts("validation")["validation"]
        predictions = self._confusion.read(counts)
        scores = known(score(predictions, SURVEY_VALIDATION if self._groups else POSTS_VALIDATION))
        if self.config.features.kind == "prompts":
            return scores
        # The sites have weighed their losses by class. Outcomes in a group share their classes.
        sizes = np.cumsum([0, *(len(group[0].answers) for group in self._groups)])
        first = {one.name: sizes[at] for at, group in enumerate(self._groups) for one in group}
        weights, weight = class_weights_of(self.model), 0.0
        for one in predictions:
            people = one.matrix.sum(axis=1)
            own = weights[first.get(one.outcome, 0) :] if weights else np.ones(len(people))
            weight += people @ own[: len(people)]
        loss = float(sum(own[-1] for own in counts.values()) / weight) if weight else 0.0
        return {"loss": loss, **scores}

    def test(self, folder: Path, outcome: FitResult, seconds: float) -> dict[str, Any]:
        config, told, study = self.config, self._sites.told, self._sites.study
        counts = self._confusion_counts("validation", "test")
        scored = {
            side: sum(told[name].counts[side] for name in own) for side, own in counts.items()
        }
        noised = not all(told[name].is_exact for name in counts["test"])
        record = site_data_record(told, self.fingerprint, noised)
        record["warnings"] += [*self._sites.warnings, *self._warnings]
        validated, tested = (self._confusion.read(counts[side]) for side in ("validation", "test"))
        # The constant answer is the validation people's commonest: training labels are not sent.
        usual = {one.outcome: one.true_counts() for one in validated}
        constant = constant_baselines(tested, [usual[one.outcome] for one in tested])
        if study.surveys:
            write_schemas(folder, study.surveys)
        names = SURVEY_AT_SITES if study.surveys else POSTS_TEST
        validation = score(validated, SURVEY_VALIDATION if study.surveys else POSTS_TEST)
        has_caveats = bool(self._caveats or mechanism_of(config).caveats())
        privacy = self._privacy_record(outcome.plan, has_caveats)
        is_shared = config.privacy.trust == "distributed" and not config.aggregation.colluding_nodes
        return {
            "counts": self._counts | scored,
            **({"classes": study.classes, "at_risk": study.at_risk} if study.classes else {}),
            "test": score(tested, names),
            "constant": score(constant, names),
            "validation": known(validation) if study.surveys else validation,
            "cost": cost_record(outcome, seconds),
            "privacy": against_one_site(privacy) if privacy and is_shared else privacy,
            "data": record,
        }

    def _confusion_counts(self, *sides: str) -> Any:
        weights, by_class = get_weights(self.model), class_weights_of(self.model)
        return self._sites.confusion_counts(list(sides), weights, by_class, self._confusion.size)

    def _told_class_counts(self) -> list[Array]:
        """Add up the training answers that the sites told, for each set of the model's classes."""
        study = self._sites.study
        told = {name: Counter(own.class_counts) for name, own in self._sites.told.items()}
        if study.classes:
            counts = np.zeros(len(study.classes), dtype=int)
            for name, own in told.items():
                for label, class_name in study.class_of[name].items():
                    counts[study.classes.index(class_name)] += own[label]
            return [counts]

        def counts_of(topic: Topic) -> list[int]:
            return [told[topic.survey.name][f"{topic.name}/{n}"] for n in range(len(topic.answers))]

        return [np.sum(list(map(counts_of, group)), axis=0) for group in self._groups]


def _agreed_study(config: Config, sites: Consortium) -> tuple[Study, dict[str, Any]]:
    """Return what the sites' labels or schemas come to, and what that tells a model."""
    if config.task == "posts":
        labels = {name: own.labels for name, own in sites.told.items() if own.labels}
        if len(labels) < len(sites.told):
            raise TrainingError("A site did not tell its labels.")
        study = agreed_classes(labels, config.data)
        return study, feature_arguments(config) | {"num_classes": len(study.classes)}
    schemas = sites.schemas
    for name in as_list(config.data.outcomes):
        if not any(schema.outcomes_named([name]) for schema in schemas):
            raise InputError(f"--data.outcomes: no site has {name!r}. Check its spelling.")
    return Study(surveys=schemas), survey_featuriser(schemas, [], config)([]).model_arguments


def _warnings(told: Mapping[str, Description], config: Config, counts: dict[str, int]) -> list[str]:
    """Where the sites' policies make a run differ from its config."""
    warnings = []
    if config.task == "posts" and (config.data.train_samples or config.data.test_samples):
        warnings.append("Sites ignore --data.train_samples and --data.test_samples for posts.")
    if names := [name for name, own in told.items() if own.counts_left_out]:
        warnings.append(
            f"At {', '.join(names)}, users whom --data.exclude_labels or "
            "--data.remove_disclosures leaves out are still in the counts, and send zero."
        )
    if names := [name for name, own in told.items() if own.withholds_a_side]:
        withheld = (
            f"At {', '.join(names)}, the validation or test users are fewer than the policy's "
            "`fewest_people`, and are not scored."
        )
        if not (counts["validation"] and counts["test"]):
            raise InputError(f"{withheld} None are left. Have a site lower it, or add a site.")
        warnings.append(withheld)
    for side, count in counts.items():
        if not count:
            raise InputError(f"No site has anybody in the {side} split. Add people, or a site.")
    return warnings
