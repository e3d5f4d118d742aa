"""Check the options that need sites, and make each site a node."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from fedmental.config.settings import Config, SiteSettings
from fedmental.errors import InputError

log = logging.getLogger(__name__)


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


def check_own_models(config: Config, split: Any) -> None:
    """Raise InputError if a site would be tested on a model of its own that nobody trained."""
    untrained = sorted({row.site for row in split.test} - set(split.client_sites))
    if config.sites.model == "alone" and untrained:
        remedy = "Leave out --data.left_out" if config.data.left_out else "Merge it with another"
        raise InputError(
            f"--sites.model alone: the site {untrained[0]} has nobody to train on. {remedy}, or "
            "give --sites.model joint."
        )


def site_sizes(settings: SiteSettings, training_sites: Iterable[str]) -> tuple[int, ...]:
    """Return each site's number of clients, where each site is a node."""
    return tuple(Counter(training_sites).values()) if settings.as_clients else ()
