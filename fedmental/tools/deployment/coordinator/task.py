"""The coordinator's side of a federated run: it knows only what sites reply."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning import LightningModule

from fedmental.config.settings import Config
from fedmental.errors import InputError
from fedmental.metrics.answering import class_weights_of
from fedmental.privacy.mechanism import mechanism_of
from fedmental.runs.result import cost_record
from fedmental.runs.run import execute
from fedmental.runs.stored_model import read_model
from fedmental.tools.deployment.coordinator.consortium import Consortium, say_farewell
from fedmental.tools.deployment.coordinator.records import site_data_record
from fedmental.tools.deployment.coordinator.subjects import PostsAtSites, SurveysAtSites
from fedmental.tools.deployment.protocol import Description, Ending, Study, facts_of_sites
from fedmental.training.components import build_model
from fedmental.training.federated.grids import SiteGrid
from fedmental.training.fit import Fit
from fedmental.training.monitor import Row
from fedmental.training.state import get_weights
from fedmental.training.task import FitResult, RemoteClients, Task
from strategies.accounting import against_one_site

log = logging.getLogger(__name__)

_SIDES: tuple[Any, ...] = ("train", "validation", "test")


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
        )
        sites.hand_over(get_weights(task.model), ending)
        return result
    finally:
        say_farewell(grid)


class SitesTask(Task):
    """A federated run whose people are at sites."""

    def __init__(self, config: Config, sites: Consortium) -> None:
        told = sites.told
        self._sites = sites
        self._subject = (PostsAtSites if config.task == "posts" else SurveysAtSites)(config, told)
        by_person = mechanism_of(config).trains_by_person or config.task == "posts"
        is_client = mechanism_of(config).sites_train_batches or not by_person
        sites.study = Study(run=sites.run, site_is_client=is_client, **self._subject.study)
        self._counts = {side: sum(own.counts[side] for own in told.values()) for side in _SIDES}
        self._warnings = _warnings(told, config, self._counts)
        for warning in self._warnings:
            log.warning("Warning: %s", warning)
        self._exact = all(own.is_exact for own in told.values())
        all_told = all(own.class_counts is not None for own in told.values())
        self.class_counts = self._subject.class_counts() if all_told else None
        if not self._exact:
            log.warning(
                "A site charges for evaluation, so only the last model is scored, with noise."
            )
            config = replace(config, stopping=replace(config.stopping, monitor="none"))
        elif config.stopping.monitor in ("auroc", "auprc"):
            raise InputError(
                f"--stopping.monitor is {config.stopping.monitor}, but sites send no person's "
                "scores to rank. Choose loss or macro_f1."
            )
        self.config = config
        people = [(name, own.people) for name, own in told.items()]
        self.fingerprint = repr(people) + self._subject.fingerprint
        self._caveats = [caveat for own in told.values() for caveat in own.caveats]
        self.privacy_warnings = [*mechanism_of(config).warnings(), *self._caveats]
        self.facts = facts_of_sites(told.values(), people=self._people(config))
        self.model_arguments = self._subject.model_arguments
        self.model = self.build_model()

    @property
    def train(self) -> RemoteClients:
        return RemoteClients(self._sites.roster, self._sites.serve, self._sites.check)

    @property
    def validation(self) -> None:
        return None

    def build_model(self) -> LightningModule:
        return build_model(self.config, self.model_arguments)

    def validate(self) -> Row:
        if not self._exact:
            return {}
        counts = self._confusion_counts("validation")["validation"]
        return self._subject.validation_row(counts, class_weights_of(self.model))

    def test(self, folder: Path, outcome: FitResult, seconds: float) -> dict[str, Any]:
        told = self._sites.told
        counts = self._confusion_counts("validation", "test")
        scored = {
            side: sum(told[name].counts[side] for name in own) for side, own in counts.items()
        }
        noised = not all(told[name].is_exact for name in counts["test"])
        record = site_data_record(told, self.fingerprint, noised)
        record["warnings"] += [*self._sites.warnings, *self._warnings]
        return {
            "counts": self._counts | scored,
            **self._subject.results(folder, counts["validation"], counts["test"]),
            "cost": cost_record(outcome, seconds),
            "privacy": self._privacy_record(outcome),
            "data": record,
        }

    def _people(self, config: Config) -> int | None:
        return sum(self._counts.values()) if config.task == "posts" else None

    def _confusion_counts(self, *sides: str) -> Any:
        return self._sites.confusion_counts(
            list(sides),
            get_weights(self.model),
            class_weights_of(self.model),
            self._subject.counts_size,
        )

    def _privacy_record(self, outcome: FitResult) -> dict[str, Any] | None:
        config = self.config
        record = mechanism_of(config).record(outcome.plan, None, None)
        if record is None:
            return None
        if config.privacy.trust == "distributed" and not config.aggregation.colluding_nodes:
            record = against_one_site(record)
        rests_on_partition = bool(self._caveats or mechanism_of(config).caveats())
        return record | {
            "rests_on_partition": rests_on_partition,
            "warnings": self.privacy_warnings,
        }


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
