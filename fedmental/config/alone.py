"""Adapt a config for `--sites.model alone`, where each site trains its own model."""

import logging
from dataclasses import replace

from fedmental.config.privacy import AggregationSettings, PrivacySettings
from fedmental.config.settings import Config, FederationSettings

log = logging.getLogger(__name__)


def as_run(config: Config) -> Config:
    """Return the config that is really run: a centralized one if sites train alone."""
    if config.sites.model != "alone":
        return config
    if config.privacy.epsilon is not None:
        log.warning("--privacy.epsilon does nothing: a site that trains alone adds no noise.")
    return as_pooled(config)


def as_pooled(config: Config) -> Config:
    """Return a centralized copy of the config, with no privacy mechanism or federation."""
    return replace(
        config,
        setting="centralized",
        privacy=PrivacySettings(),
        aggregation=AggregationSettings(),
        federation=FederationSettings(),
        sites=replace(config.sites, as_clients=False),
    )
