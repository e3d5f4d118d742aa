"""`fedmental coordinate`: run a config across the sites of a deployment."""

import json
import logging
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedmental.config.parsing import Overrides, dump_config, load_config
from fedmental.config.rules import require
from fedmental.config.settings import Config, PathLike
from fedmental.config.sites import SiteSettings
from fedmental.deployment.credentials import AUTHORITY, CERTIFICATE, SERVER_KEY, read_roster
from fedmental.deployment.policy import recipe_of
from fedmental.deployment.processes import flower_environment, running
from fedmental.errors import InputError, TrainingError
from fedmental.flower.guarded_runtime import BUNDLE, OPENED
from fedmental.runs.folder import check_unused, read_json

log = logging.getLogger(__name__)


def coordinate(
    folder: PathLike,
    config: PathLike,
    overrides: Overrides = (),
    *,
    out: PathLike,
    resume: bool = False,
    listen: str = "127.0.0.1",
    timeout: float = 600,
) -> dict[str, Any]:
    """A federated posts config, or a split one. Returns what `result.json` holds.

    `timeout` is how many seconds a site may take to join, or to answer.
    """
    folder, settings = Path(folder).absolute(), load_config(config, overrides)
    roster = read_roster(folder)
    if not resume:
        check_unused(out)
    require(timeout > 0, "timeout", timeout, "above 0")
    require(
        not settings.data.path, "data.path", settings.data.path, "left out: sites have the data"
    )
    kind, rule = (settings.task, settings.setting), "federated for posts, or split for surveys"
    require(kind in (("posts", "federated"), ("surveys", "split")), "setting", kind[1], rule)
    _check_servable(settings)
    sites = len(roster["sites"])
    settings = replace(
        settings,
        privacy=replace(settings.privacy, noise="secure" if settings.privacy.epsilon else "seeded"),
        federation=replace(settings.federation, nodes=sites),
        shards=replace(settings.shards, clients=sites),
    )
    try:
        socket.create_server((listen, roster["port"])).close()
    except OSError as error:
        raise InputError(f"{listen}:{roster['port']}: {error.strerror}. Check --listen.") from error
    if settings.setting == "split":
        from fedmental.deployment.split_task import coordinate_split

        return coordinate_split(folder, settings, out, resume, listen, timeout)
    weighting, rule = settings.federation.weighting, "equal under secure aggregation across sites"
    require(weighting == "equal" or not settings.is_masked, "federation.weighting", weighting, rule)
    job = {"out": str(Path(out).absolute()), "resume": resume, "timeout": timeout}
    with tempfile.TemporaryDirectory() as home:
        return _on_superlink(folder, Path(home), settings, job, listen)


def _check_servable(config: Config) -> None:
    """What works in a simulation, and cannot where the clients are sites."""
    from fedmental.training.plugins import configured_client_callbacks
    from strategies import FedAvg

    if config.survey_mechanism == "synthetic":
        raise InputError(
            "--privacy.mechanism: sites cannot draw synthetic respondents for a coordinator. Use "
            "`fedmental run`, or randomised-response."
        )
    if config.sites != SiteSettings() or config.data.site_column:
        raise InputError(
            "--sites.* and --data.site_column are for `fedmental run`. A coordinator trains the "
            "joint model on its sites' own files: leave them out."
        )
    if config.data.reader:
        raise InputError(
            "--data.reader: a coordinator reads no data. Have each site name its reader under "
            "`data` in its policy."
        )
    for callback in configured_client_callbacks(config):
        raise InputError(
            f"--trainer.callbacks: {type(callback).__name__} would have to run at the sites, which "
            "take no callbacks from a coordinator. Use epoch and validation hooks only, or put it "
            "in the `configure_callbacks` of a model that the sites list."
        )
    if config.setting == "split":
        for option in ("callbacks", "logger"):
            if getattr(config.trainer, option):
                log.warning("Warning: --trainer.%s does nothing in a networked split run.", option)
    elif not issubclass(config.strategy.resolve(), FedAvg):
        raise InputError(
            f"--strategy: {config.strategy.class_path} needs each client's own update, and a site "
            "sends only a sum. Choose one of `strategies`, or use `fedmental run`."
        )


def _on_superlink(
    folder: Path, home: Path, config: Config, job: dict[str, Any], listen: str
) -> dict[str, Any]:
    roster = read_roster(folder)
    job |= {"config": dump_config(config), "sites": list(roster["sites"])}
    address, authority = f"127.0.0.1:{roster['port']}", json.dumps(str(folder / AUTHORITY))
    (home / "app").mkdir()
    files = {
        "job.json": json.dumps(job),
        "log": "",
        "config.toml": f'[superlink]\ndefault = "own"\n[superlink.own]\naddress = "{address}"\n'
        f"root-certificates = {authority}\n",
        "recipe.toml": f"recipe = {json.dumps(recipe_of(config))}\n",
        **{f"app/{name}": content.decode() for name, content in BUNDLE.items()},
        **{f"{name}.pub": site["public_key"] for name, site in roster["sites"].items()},
    }
    for name, text in files.items():
        (home / name).write_text(text, encoding="utf-8")
    environment = flower_environment(home, FEDMENTAL_JOB=str(home / "job.json"))
    options = {
        # The control routes are reached on loopback, so any other address means all of them.
        "host": listen if listen == "127.0.0.1" else "0.0.0.0",
        "port": roster["port"],
        "ssl-ca-certfile": folder / AUTHORITY,
        "ssl-certfile": folder / CERTIFICATE,
        "ssl-keyfile": folder / SERVER_KEY,
        "enable-supernode-auth": True,
    }

    def flwr(*arguments: Any) -> None:
        command = [Path(sys.executable).with_name("flwr"), *arguments, "--format=json"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if '"success": true' not in done.stdout:
            raise TrainingError(f"Flower: {' '.join((done.stdout + done.stderr).split())}")

    with (
        running("superlink", options, environment) as superlink,
        (home / "log").open(encoding="utf-8", errors="replace", newline="") as relayed,
    ):

        def wait_until(done: Any) -> None:
            while not done():
                if superlink.poll() is not None:
                    raise TrainingError("Flower's SuperLink stopped. Its log is above.")
                time.sleep(0.2)
                sys.stderr.write(relayed.read())
            sys.stderr.write(relayed.read())

        wait_until(lambda: is_listening("127.0.0.1", roster["port"]))
        for name in roster["sites"]:
            flwr("supernode", "register", home / f"{name}.pub")
        (home / OPENED).touch()
        flwr("run", home / "app", "--run-config", home / "recipe.toml")
        wait_until((home / "ending.json").exists)
    if "error" in (ending := read_json(home / "ending.json")):
        raise (InputError if ending["input"] else TrainingError)(ending["error"])
    return ending["result"]


def is_listening(host: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0
