"""What a config comes to where the clients are sites, and what cannot work there."""

import logging
from dataclasses import replace

from fedmental.config.rules import require
from fedmental.config.settings import Config, DataSettings
from fedmental.config.sites import SiteSettings
from fedmental.errors import InputError
from fedmental.training.plugins import configured_client_callbacks
from strategies import FedAvg

log = logging.getLogger(__name__)

# Each site decides these for itself, or has no use for them.
_IDLE_DATA_OPTIONS = (
    "user_column text_column label_column group_column row_per_user sheet encoding split_keys "
    "schema surveys left_out test_sets conflicting_labels"
).split()


def across_sites(config: Config, sites: int) -> Config:
    require(not config.data.path, "data.path", config.data.path, "left out: sites have the data")
    kinds = ("federated", "split")
    require(config.setting in kinds, "setting", config.setting, "federated or split")
    _check_data_options(config)
    if config.decision.target:
        raise InputError(
            f"--decision.{config.decision.target}: sites send no person's scores, so the "
            "coordinator cannot set a threshold. Leave it out."
        )
    if config.setting == "federated":
        _check_federated(config)
    if config.trains_by_person and not config.noises_training and config.survey_mechanism:
        config = _with_drawn_respondents(config)
    return replace(
        config,
        privacy=replace(config.privacy, noise="secure" if config.privacy.epsilon else "seeded"),
        federation=replace(config.federation, nodes=sites),
        shards=replace(config.shards, clients=sites),
    )


def _check_data_options(config: Config) -> None:
    sites = config.sites
    deployable = SiteSettings(sites.model, sites.as_clients)
    if sites != deployable or sites.model == "alone" or config.data.site_column:
        raise InputError(
            "Of --sites.*, a coordinator takes only `as_clients`, and a `model` of joint or "
            "personal. It takes no --data.site_column. Leave the rest out, or use `fedmental run`."
        )
    folds = config.data.folds
    require(folds is None, "data.folds", folds, "left out: each site has one split of its own")
    if config.data.reader:
        raise InputError(
            "--data.reader: a coordinator reads no data. Have each site name its reader under "
            "`data` in its policy."
        )
    defaults = DataSettings()
    for name in _IDLE_DATA_OPTIONS:
        if getattr(config.data, name) != getattr(defaults, name):
            log.warning("Warning: --data.%s does nothing: each site reads its own file.", name)


def _check_federated(config: Config) -> None:
    for callback in configured_client_callbacks(config):
        raise InputError(
            f"--trainer.callbacks: {type(callback).__name__} would have to run at the sites, which "
            "take no callbacks from a coordinator. Use epoch and validation hooks only, or put it "
            "in the `configure_callbacks` of a model that the sites list."
        )
    if not issubclass(config.strategy.resolve(), FedAvg):
        raise InputError(
            f"--strategy: {config.strategy.class_path} needs each client's own update, and a site "
            "sends only a sum. Choose one of `strategies`, or use `fedmental run`."
        )
    weighting = config.federation.weighting
    rule = "equal under secure aggregation across sites"
    require(weighting == "equal" or not config.is_masked, "federation.weighting", weighting, rule)


def _with_drawn_respondents(config: Config) -> Config:
    """A site trains on them as one client, since their number and order are its own secret."""
    config = replace(config, sites=replace(config.sites, as_clients=True))
    if not config.sites_train_batches:
        raise InputError(
            f"--privacy.mechanism: {config.strategy.class_path} needs each person as a client, and "
            "a site does not name the respondents that it draws. Give dp-sgd."
        )
    return config
