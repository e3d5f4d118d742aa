"""What the posts and survey tasks do alike where there are sites."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

from tqdm import tqdm

from fedmental.config.settings import Config
from fedmental.errors import InputError
from fedmental.metrics.decision import Decision
from fedmental.metrics.withholding import FEWEST_SCORED
from fedmental.runs.folder import SITES
from fedmental.runs.stored_model import write_decisions, write_model
from fedmental.training.site_models import adapt
from fedmental.training.state import get_weights, set_weights
from fedmental.training.task import Task

log = logging.getLogger(__name__)


class SitedTask(Task, Protocol):
    """A task whose sites can each have a model of their own."""

    def at_site(self: "Sited", name: str) -> "Sited":
        """The same task on one site's people, centralized, with a model of its own."""
        ...

    def decide(self) -> dict[str, Decision]: ...


Sited = TypeVar("Sited", bound=SitedTask)


def with_site_clients(config: Config, training_sites: Iterable[str]) -> Config:
    """Checks that there are sites if an option needs them, and gives each its own node."""
    sites = set(training_sites)
    settings = config.sites
    if sites == {""} and (settings.model != "joint" or settings.as_clients):
        option = "as_clients" if settings.as_clients else "model"
        raise InputError(
            f"--sites.{option}: the data has no sites. Give several paths, --data.site_column or "
            "--sites.count."
        )
    if not settings.as_clients:
        return config
    if config.setting not in ("federated", "split"):
        log.warning("--sites.as_clients does nothing: the run is not federated.")
        return config
    return replace(config, federation=replace(config.federation, nodes=len(sites)))


def check_own_models(config: Config, training: Iterable[str], tested: Iterable[str]) -> None:
    """Raise InputError if a site would be tested on a model of its own that nobody trained."""
    untrained = sorted(set(tested) - set(training))
    if config.sites.model == "alone" and untrained:
        remedy = "Leave out --data.left_out" if config.data.left_out else "Merge it with another"
        raise InputError(
            f"--sites.model alone: the site {untrained[0]} has nobody to train on. {remedy}, or "
            "give --sites.model joint."
        )


def site_sizes(config: Config, training_sites: Iterable[str]) -> tuple[int, ...]:
    """Return each site's number of clients, where each site is a node."""
    return tuple(Counter(training_sites).values()) if config.sites.as_clients else ()


def site_models(
    task: Sited, names: Sequence[str], folder: Path, records: dict[str, Any], noise: float = 0.0
) -> Iterator[tuple[str, Sited, dict[str, Decision]]]:
    """Trains and stores each site's model in turn, and notes where in `records`."""
    is_personal = task.config.sites.model == "personal"
    for number, name in enumerate(tqdm(names, "Sites", unit="site", delay=2, leave=False), 1):
        site = task.at_site(name)
        if is_personal:
            set_weights(site.model, get_weights(task.model))
        own = folder / SITES / f"{number:03d}"
        own.mkdir(parents=True, exist_ok=True)
        lean = adapt(site, is_personal, own, noise)
        decisions = site.decide()
        write_model(own, site.model, task.config)
        write_decisions(own, decisions)
        records[name] = {"folder": own.relative_to(folder).as_posix()}
        if is_personal:
            records[name]["lean"] = lean
        yield name, site, decisions


def site_record(train: int, samples: int, people: int, scores: Mapping[str, Any]) -> dict[str, Any]:
    """Return a site's entry in `by_site`. Scores on too few people are withheld."""
    shown = scores if people >= FEWEST_SCORED else dict.fromkeys(("test", "constant"))
    return {"train": train, "samples": samples, **shown}
