"""Run a server and its nodes on Flower's simulation engine: here, or on a named cluster."""

import json
import os
import threading
from collections.abc import Iterable
from typing import Any

from flwr.app import Context, Message
from flwr.serverapp import Grid, ServerApp

from fedmental.config.parsing import dump_config
from fedmental.errors import TrainingError
from fedmental.system.patching import overriding
from fedmental.system.ray_home import check_ray, offline_ray
from fedmental.training.federated.nodes import load_worker, make_client_app
from fedmental.training.task import ServerMain


def run_on_ray(server_main: ServerMain, task: Any, nodes: int) -> None:
    """Run the server's main function against `nodes` simulated nodes on Ray."""
    check_ray("--federation.runtime ray")
    from fedmental.system.flower.simulation import EventType, _run_simulation, stopping_busy_actors

    config = task.config
    task_class: Any = type(task)
    server_app, engine_stopped = ServerApp(), threading.Event()

    @server_app.main()
    def main(grid: Grid, context: Context) -> None:
        pull_messages = grid.pull_messages

        # After Ctrl-C or a crash of the engine, Flower's server thread would wait for ever.
        def pull_while_running(message_ids: Iterable[str]) -> Iterable[Message]:
            if engine_stopped.is_set():
                raise TrainingError("Flower's simulation engine has stopped.")
            return pull_messages(message_ids)

        with overriding(grid, pull_messages=pull_while_running):
            server_main(grid, context)

    # "local" is never a cluster that happens to be running.
    start: dict[str, Any] = {"address": "local", "num_cpus": min(nodes, os.cpu_count() or 1)}
    if config.federation.ray_address:
        start = {"address": config.federation.ray_address}
    texts = dump_config(config), json.dumps(getattr(task.split, "draw", None))
    with offline_ray(), stopping_busy_actors():
        try:
            _run_simulation(
                nodes,
                EventType.PYTHON_API_RUN_SIMULATION_LEAVE,
                make_client_app(lambda _: load_worker(task_class, *texts)),
                server_app,
                backend_config={
                    "init_args": start | {"log_to_driver": False},
                    "client_resources": {
                        "num_cpus": 1,
                        "num_gpus": int(config.trainer.device_type == "cuda"),
                    },
                },
            )
        finally:
            engine_stopped.set()
