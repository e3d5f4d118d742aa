"""`fedmental coordinate`: run a config across the sites of a deployment."""

import logging
import socket
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from fedmental.config.parsing import Overrides, load_config
from fedmental.config.rules import require
from fedmental.config.settings import Config, PathLike
from fedmental.deployment.credentials import CERTIFICATE, SERVER_KEY, read_roster
from fedmental.deployment.gate import Gate
from fedmental.deployment.policy import recipe_of
from fedmental.deployment.protocol import RECIPE_ROUTE, VERSION, VERSION_HEADER
from fedmental.deployment.servable import across_sites
from fedmental.deployment.sites_task import run_on_grid
from fedmental.deployment.split_task import coordinate_split
from fedmental.flower.https import listening, serving_https
from fedmental.flower.superlink import HELD_SECONDS, SuperLink
from fedmental.runs.folder import CHECKPOINTS, check_unused
from fedmental.training.trainers import hushed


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
        return _on_superlink(folder, listener, settings, run, resume, timeout)


def _on_superlink(
    folder: Path,
    listener: socket.socket,
    config: Config,
    out: Path | None,
    resume: bool,
    timeout: float,
) -> dict[str, Any]:
    roster = read_roster(folder)
    gate = Gate(roster)

    def answer_other_route(request: Request) -> Response:
        admitted = gate.admit(request) if request.url.path == RECIPE_ROUTE else None
        if isinstance(admitted, Response):
            return admitted
        return Response(status_code=404, headers={VERSION_HEADER: VERSION})

    keys = {name: site["public_key"] for name, site in roster["sites"].items()}
    with hushed("flwr", logging.CRITICAL):
        link = SuperLink(keys, recipe_of(config), timeout, answer_other_route)
        credentials = folder / CERTIFICATE, folder / SERVER_KEY
        with serving_https(link, listener, *credentials, grace=HELD_SECONDS + 1):
            return run_on_grid(config, link.grid, out, resume, gate.turned_away)
