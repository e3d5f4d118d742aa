"""`fedmental coordinate`: run a config across the sites of a deployment."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from fedmental.config.parsing import Overrides, load_config
from fedmental.config.sections import SiteSettings, require
from fedmental.config.settings import Config, DataSettings, PathLike
from fedmental.errors import InputError
from fedmental.privacy.mechanism import mechanism_of
from fedmental.runs.folder import CHECKPOINTS, check_unused
from fedmental.tools.deployment.coordinator.split_task import coordinate_split
from fedmental.tools.deployment.coordinator.task import run_on_grid
from fedmental.tools.deployment.credentials import CERTIFICATE, SERVER_KEY, read_roster
from fedmental.tools.deployment.gate import Gate
from fedmental.tools.deployment.policy import recipe_of
from fedmental.tools.deployment.protocol import RECIPE_ROUTE, VERSION, VERSION_HEADER
from fedmental.tools.deployment.transport.https import listening, serving_https
from fedmental.tools.deployment.transport.superlink import HELD_SECONDS, SuperLink
from fedmental.training.federated.grids import SiteGrid
from fedmental.training.plugins import configured_client_callbacks
from fedmental.training.trainers import hushed
from strategies import FedAvg

log = logging.getLogger(__name__)

# Each site decides these for itself, or has no use for them.
_IDLE_DATA_OPTIONS = (
    "user_column text_column label_column group_column row_per_user sheet encoding split_keys "
    "schema surveys left_out test_sets conflicting_labels labels"
).split()


def across_sites(config: Config, sites: int) -> Config:
    """Check that a config can be deployed, and adapt it to this many sites."""
    require(not config.data.path, "data.path", config.data.path, "left out: sites have the data")
    kinds = ("federated", "split")
    require(config.setting in kinds, "setting", config.setting, "federated or split")
    _check_data_options(config)
    rule = "one of FedMental's own, since a site must be able to check what it is charged"
    require(
        not mechanism_of(config).is_users_own, "privacy.mechanism", config.privacy.mechanism, rule
    )
    if config.decision.target:
        raise InputError(
            f"--decision.{config.decision.target}: sites send no person's scores, so the "
            "coordinator cannot set a threshold. Leave it out."
        )
    if config.setting == "federated":
        _check_federated(config)
    if mechanism_of(config).trains_by_person and mechanism_of(config).replaces_answers:
        config = _with_drawn_respondents(config)
    if config.privacy.is_simulated:
        log.warning("Warning: --privacy.noise seeded does nothing: across sites, noise is secret.")
        config = replace(config, privacy=replace(config.privacy, noise="secure"))
    return replace(
        config,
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
    rule = "left out: sites do not compare their ids"
    require(not config.data.same_people, "data.same_people", "true", rule)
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
    if not mechanism_of(config).sites_train_batches:
        raise InputError(
            f"--privacy.mechanism: {config.strategy.class_path} needs each person as a client, and "
            "a site does not name the respondents that it draws. Give dp-sgd."
        )
    return config


def coordinate(
    folder: PathLike,
    config: PathLike,
    overrides: Overrides = (),
    *,
    out: PathLike | None = None,
    resume: bool = False,
    listen: str = "127.0.0.1",
    timeout: float = 600,
    dry_run: bool = False,
) -> dict[str, Any]:
    """A federated config, or a split one. Returns what `result.json` holds.

    `timeout` is how many seconds a site may take to join, or to answer. A `dry_run` only asks the
    sites whether they would serve the whole plan, and returns their counts under `sites`.
    """
    folder = Path(folder).absolute()
    roster = read_roster(folder)
    require(dry_run or out is not None, "out", "not set", "a new folder")
    require(not (dry_run and resume), "resume", "given", "left out of a dry run")
    require(timeout > 0, "timeout", timeout, "above 0")
    settings = across_sites(load_config(config, overrides), len(roster["sites"]))
    if not (resume and Path(out or "", CHECKPOINTS).is_dir()):
        check_unused(out)
    run = None if dry_run else Path(out or "").absolute()
    with listening(listen, roster["port"]) as listener:
        if settings.setting == "split":
            return coordinate_split(folder, listener, settings, run, timeout)
        with super_link(folder, listener, recipe_of(settings), timeout) as (grid, gate):
            return run_on_grid(settings, grid, run, resume, gate.turned_away)


@contextmanager
def super_link(
    folder: Path, listener: socket.socket, recipe: str, timeout: float
) -> Iterator[tuple[SiteGrid, Gate]]:
    """Serve the sites over HTTPS within a block, and yield the grid that reaches them."""
    roster = read_roster(folder)
    gate = Gate(roster)

    def answer_other_route(request: Request) -> Response:
        admitted = gate.admit(request) if request.url.path == RECIPE_ROUTE else None
        if isinstance(admitted, Response):
            return admitted
        return Response(status_code=404, headers={VERSION_HEADER: VERSION})

    keys = {name: site["public_key"] for name, site in roster["sites"].items()}
    with hushed("flwr", logging.CRITICAL):
        link = SuperLink(keys, recipe, timeout, answer_other_route)
        credentials = folder / CERTIFICATE, folder / SERVER_KEY
        with serving_https(link, listener, *credentials, grace=HELD_SECONDS + 1):
            yield link.grid, gate
