"""Run a server and its nodes on Flower's simulation engine: here, or on a named cluster."""

import os
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from flwr.app import Context, Message
from flwr.serverapp import Grid, ServerApp

from fedmental.cache import CACHE_VARIABLE, cache_root
from fedmental.config.parsing import dump_config
from fedmental.config.settings import Config
from fedmental.errors import TrainingError
from fedmental.flower.in_process import ServerMain
from fedmental.training.federated.nodes import load_worker, make_client_app


@contextmanager
def ray_home() -> Iterator[Path]:
    """Give Ray's processes a private HOME, and keep the caches where they were.

    Ray probes cloud metadata addresses unless it finds `~/ray_bootstrap_config.yaml`.
    """
    from huggingface_hub.constants import HF_HOME

    with tempfile.TemporaryDirectory(prefix="fedmental-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {
            "HOME": home,
            "HF_HOME": HF_HOME,
            CACHE_VARIABLE: str(cache_root()),
            "RAY_worker_niceness": "0",  # At Ray's default, workers starve on a busy machine.
            "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # Ray's coming default; it warns otherwise.
        }
        with mock.patch.dict(os.environ, variables):
            yield Path(home)


def run_on_ray(server_main: ServerMain, task_class: type, config: Config, nodes: int) -> None:
    from flwr.simulation import run_simulation

    server_app, engine_stopped = ServerApp(), threading.Event()

    @server_app.main()
    def main(grid: Grid, context: Context) -> None:
        pull_messages = grid.pull_messages

        # After Ctrl-C or a crash of the engine, Flower's server thread would wait for ever.
        def pull_while_running(message_ids: Iterable[str]) -> Iterable[Message]:
            if engine_stopped.is_set():
                raise TrainingError("Flower's simulation engine has stopped.")
            return pull_messages(message_ids)

        with mock.patch.object(grid, "pull_messages", pull_while_running):
            server_main(grid, context)

    # "local" is never a cluster that happens to be running.
    start: dict[str, Any] = {"address": "local", "num_cpus": min(nodes, os.cpu_count() or 1)}
    if config.federation.ray_address:
        start = {"address": config.federation.ray_address}
    config_text = dump_config(config)
    with ray_home():
        try:
            run_simulation(
                server_app,
                make_client_app(lambda _: load_worker(task_class, config_text)),
                nodes,
                backend_config={
                    "init_args": start | {"log_to_driver": False},
                    "client_resources": {
                        "num_cpus": 1,
                        "num_gpus": int(config.trainer.device == "cuda"),
                    },
                },
            )
        finally:
            engine_stopped.set()
