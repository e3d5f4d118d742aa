"""Check the options that need sites, and make each site a node."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from fedmental.config.settings import Config, SiteSettings, as_list
from fedmental.data.corpus import first_few
from fedmental.errors import InputError

log = logging.getLogger(__name__)

FEWEST_TRAINED = 2
"""The fewest training people from whom a site can learn to tell two classes apart."""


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
    empty = (settings.count or 0) - len(sites) - len(as_list(config.data.left_out))
    if empty > 0 and not settings.may_be_empty:
        raise InputError(
            f"--sites.count is {settings.count}, but {empty} of those sites would have nobody to "
            "train on. Lower it, make the sites less uneven, or try another --seed."
        )
    if not settings.as_clients:
        return config
    if config.setting not in ("federated", "split"):
        log.warning("--sites.as_clients does nothing: the run is not federated.")
        return config
    return replace(config, federation=replace(config.federation, nodes=len(sites)))


def too_small_sites(config: Config, split: Any) -> list[str]:
    """List the sites that are to train alone, and have too few people to train on.

    Raises InputError if no site that is tested could train.
    """
    if config.sites.model != "alone":
        return []
    trained = {(row.site, row.person) for row in split.train if row.answer}
    people, tested = Counter(site for site, _ in trained), {row.site for row in split.test}
    sites = tested | {row.site for row in (*split.train, *split.validation) if row.answer}
    small = sorted(site for site in sites if people[site] < FEWEST_TRAINED)
    if config.data.left_out and (untrained := sorted(tested - people.keys())):
        raise InputError(
            f"--sites.model alone: the site {untrained[0]} has nobody to train on. Leave out "
            "--data.left_out, or give --sites.model joint."
        )
    if tested and tested.issubset(small):
        raise InputError(
            f"--sites.model alone: no tested site has {FEWEST_TRAINED} people to train on. Merge "
            "some, or give --sites.model joint."
        )
    return small


def small_site_warnings(sites: list[str]) -> list[str]:
    """Say which sites are too small to train alone, if any are."""
    warning = (
        f"Too small to train alone, with under {FEWEST_TRAINED} training people: "
        f"{first_few(sites)}. Such a site has no model. Its test people get the constant answer, "
        "so that every way is scored on the same people."
    )
    return [warning] if sites else []


def site_sizes(settings: SiteSettings, training_sites: Iterable[str]) -> tuple[int, ...]:
    """Return each site's number of clients, where each site is a node."""
    return tuple(Counter(training_sites).values()) if settings.as_clients else ()
