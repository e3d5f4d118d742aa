"""The apps that `flwr run` starts. Importing this changes HOME, so nothing else imports it."""

import atexit
import shlex
import sys
from contextlib import ExitStack, chdir
from functools import cache
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedmental.config.parsing import dump_config, load_config
from fedmental.config.settings import Config
from fedmental.errors import InputError
from fedmental.privacy.mechanism import mechanism_of
from fedmental.runs.run import execute
from fedmental.runs.task import LocalTask
from fedmental.system.ray_home import offline_ray
from fedmental.training.federated.nodes import Worker, load_worker, make_client_app
from strategies import FedAvg

# Flower starts Ray right after it imports the ClientApp, with no hook in between.
_until_exit = ExitStack()
_until_exit.enter_context(offline_ray())
atexit.register(_until_exit.close)
server_app = ServerApp()


@cache
def _parsed(name: str, options: str) -> Config:
    """Load a config, with relative paths in the app's bundle, which Flower puts on `sys.path`.

    The working directory is wherever the SuperLink was first started, and may be another project.
    """
    bundles = (one for one in map(Path, sys.path) if one.parent.name == "apps")
    with chdir(next((one for one in bundles if (one / "pyproject.toml").is_file()), ".")):
        return load_config(name, [*shlex.split(options), "--federation.runtime=ray"])


def _config(context: Context) -> Config:
    if "config" not in context.run_config:
        raise InputError("pyproject.toml: names no config. Set `config` in [tool.flwr.app.config].")
    return _parsed(str(context.run_config["config"]), str(context.run_config.get("options", "")))


def _worker(context: Context) -> Worker:
    """Load the data and model that a ClientApp trains with."""
    config = _config(context)
    worker = load_worker(LocalTask, dump_config(config))
    is_apart = config.aggregation.robust != "none" or not issubclass(
        config.strategy.resolve(), FedAvg
    )
    if is_apart and int(context.node_config["num-partitions"]) < worker.clients:
        raise InputError(
            f"{config.name}: takes each node's reply for one client's. Give --federation-config "
            f"num-supernodes={worker.clients}."
        )
    return worker


client_app = make_client_app(_worker)


@server_app.main()
def _main(grid: Grid, context: Context) -> None:
    """Run the federated config that the Flower run names, on its grid of nodes."""
    config = _config(context)
    if config.setting != "federated":
        raise InputError(f"{config.name}: is not federated. Use `fedmental run` for it.")
    if mechanism_of(config).replaces_answers and config.privacy.is_secret:
        raise InputError(
            f"{config.name}: each of Flower's nodes would replace the answers again, and so spend "
            "epsilon again. Use `fedmental run` with --federation.runtime ray."
        )
    out = str(context.run_config.get("out", ""))
    if out and not Path(out).is_absolute():
        raise InputError(f"out='{out}': Flower does not run in your folder. Give an absolute path.")
    execute(config, out or None, lambda main: main(grid, context))
