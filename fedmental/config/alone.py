"""Adapt a config for `--sites.model alone`, and for `--trainer.fast_dev_run`."""

import logging
from dataclasses import replace

from fedmental.config.privacy import AggregationSettings, PrivacySettings
from fedmental.config.settings import Config, FederationSettings

log = logging.getLogger(__name__)


def as_run(config: Config) -> Config:
    """Return the config that is really run: a centralized one if sites train alone."""
    if config.trainer.fast_dev_run:
        config = _as_trial(config, int(config.trainer.fast_dev_run))
    if config.sites.model != "alone":
        return config
    if config.privacy.epsilon is not None:
        log.warning("--privacy.epsilon does nothing: a site that trains alone adds no noise.")
    return as_pooled(config)


def _as_trial(config: Config, batches: int) -> Config:
    """Return a config of one short epoch or round. Noise is sized for a whole one."""
    is_cut = config.setting != "federated" and config.privacy.epsilon is None
    trainer = replace(
        config.trainer,
        epochs=1,
        limit_train_batches=batches if is_cut else None,
        limit_val_batches=batches,
        limit_test_batches=batches,
    )
    # A strategy that takes a fixed number of rounds needs its first two.
    is_fixed = getattr(config.strategy.resolve(), "needs_people", False)
    federation = replace(config.federation, rounds=1 + is_fixed, local_epochs=1)
    wandb = replace(config.wandb, mode="disabled")
    return replace(config, trainer=trainer, federation=federation, wandb=wandb)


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
