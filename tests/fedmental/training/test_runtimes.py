"""Ray, `flwr run` and DDP, each in its own processes and kept to loopback."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil
import pytest

import fedmental
from tests.support import ROOT, assert_same_model

OPTIONS = [
    "--data.synthetic_users=60",
    "--features.buckets=64",
    "--federation.rounds=3",
    "--federation.local_epochs=2",
    "--stopping.monitor=none",
    "--model=tests.outside.Perceptron",
    "--privacy.epsilon=50",
    "--privacy.trust=local",
    "--privacy.noise=seeded",
    "--federation.nodes=3",  # Each node draws its own noise.
]
BIN = Path(sys.executable).parent


class Watched:
    """An environment like a user's, with none of the switches set, whose processes are watched."""

    def __init__(self, folder):
        self.log, self.mark = folder / "network.log", uuid.uuid4().hex
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not re.match("FLWR_|RAY_|WANDB_(MODE|ERROR)|HF_HUB_DISABLE_TELEMETRY", name)
        } | {
            "PYTHONPATH": os.pathsep.join([str(ROOT / "tests" / "network_guard"), str(ROOT)]),
            "PATH": os.pathsep.join([str(BIN), os.environ["PATH"]]),
            "NETWORK_LOG": str(self.log),
            "STARTED_BY_TEST": self.mark,
            "SPT_NOENV": "1",  # Or Ray's process titles overwrite the mark.
        }

    def start(self, *command, cwd=ROOT, **options):
        return subprocess.Popen(command, env=self.environment, cwd=cwd, **options)

    def processes(self):
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("STARTED_BY_TEST") == self.mark
        ]

    def assert_stayed_on_loopback(self):
        lines = self.log.read_text().splitlines()
        assert [line for line in lines if line.startswith("REFUSED")] == []
        assert sum(line.startswith("started") for line in lines) > 3, "workers were not watched"
        assert any(line.startswith("allowed") for line in lines), "addresses were not seen"


@pytest.fixture
def watched(tmp_path):
    watched = Watched(tmp_path)
    yield watched
    for process in watched.processes():
        process.kill()


@pytest.fixture(scope="module")
def in_process(tmp_path_factory):
    folder = tmp_path_factory.mktemp("in-process")
    fedmental.run("posts/fedopt", OPTIONS, out=folder)
    return folder


def assert_same_run(first, second):
    assert_same_model(first, second)
    one, other = (json.loads((folder / "result.json").read_text()) for folder in (first, second))
    assert (one["test"], one["privacy"]) == (other["test"], other["privacy"])
    assert one["cost"]["client_updates"] == other["cost"]["client_updates"]


def start_on_ray(watched, out, *options):
    ray = ["--federation.runtime=ray", f"--out={out}"]
    once = {option.split("=")[0]: option for option in (*OPTIONS, *ray, *options)}
    return watched.start(BIN / "fedmental", "run", "posts/fedopt", *once.values())


@pytest.mark.slow
def test_ray_agrees_stays_on_loopback_and_leaves_no_worker(watched, in_process, tmp_path):
    assert start_on_ray(watched, tmp_path / "run").wait(timeout=400) == 0
    assert_same_run(in_process, tmp_path / "run")
    assert list((tmp_path / "run" / "wandb").glob("offline-run-*"))
    watched.assert_stayed_on_loopback()
    assert psutil.wait_procs(watched.processes(), timeout=30)[1] == []


@pytest.mark.slow
def test_ctrl_c_ends_a_ray_run(watched, tmp_path, capfd):
    watched.environment["STEP_BEGUN"] = str(begun := tmp_path / "begun")
    process = start_on_ray(watched, tmp_path / "run", "--model=tests.outside.Stalling")
    while process.poll() is None and not begun.exists():
        time.sleep(0.2)
    assert len(watched.processes()) > 3
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=120) == 130
    assert psutil.wait_procs(watched.processes(), timeout=30)[1] == []
    assert not (tmp_path / "run" / "result.json").exists()
    assert "Traceback" not in capfd.readouterr().err
    watched.assert_stayed_on_loopback()


MANUAL = (ROOT / "docs" / "how-to" / "lightning.md").read_text("utf-8")


@pytest.fixture
def flower(watched, tmp_path):
    """`watched`, with the switches that the manual gives for `flwr run`."""
    exports = re.findall(r"(?m)^export .*", MANUAL)
    documented = re.findall(r"(\w+)=(\d)", " ".join(exports))
    assert len(documented) == 5
    with (
        socket.create_server(("127.0.0.1", 0)) as first,
        socket.create_server(("127.0.0.1", 0)) as second,
    ):
        ports = [str(server.getsockname()[1]) for server in (first, second)]
    # A SuperLink of this test's own, and never one that the user has running.
    watched.environment |= dict(documented) | {
        "FLWR_HOME": str(tmp_path / "flwr"),
        "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": ports[0],
        "FLWR_LOCAL_CONTROL_API_PORT": ports[1],
    }
    return watched


@pytest.mark.slow
def test_flwr_run_agrees_with_the_switches_that_the_docs_give(flower, in_process, tmp_path):
    run_config = f"config='posts/fedopt' options='{' '.join(OPTIONS)}' out='{tmp_path / 'run'}'"
    command = [
        "run",
        ".",
        "--stream",
        "--federation-config=num-supernodes=3",
        "--run-config",
        run_config,
    ]
    assert flower.start(BIN / "flwr", *command).wait(timeout=400) == 0
    assert_same_run(in_process, tmp_path / "run")
    flower.assert_stayed_on_loopback()


def follow(heading, flower, folder):
    """Write the files that a section of the manual shows, and run its command among them."""
    section = MANUAL.partition(f"### {heading}\n")[2].partition("\n### ")[0]
    blocks = dict(re.findall(r"(?ms)^```(\w+)\n(.*?)^```", section))
    for language, name in ("toml", "pyproject.toml"), ("python", "study.py"):
        (folder / name).write_text(blocks.get(language, ""))
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    printed = flower.start("sh", "-c", blocks["sh"], cwd=folder, **piped).communicate(timeout=400)[
        0
    ]
    assert "Successfully started run" in printed and "deprecat" not in printed.lower(), printed
    flower.assert_stayed_on_loopback()
    return printed


@pytest.mark.slow
def test_our_strategy_runs_in_the_manuals_own_server_app(flower, tmp_path):
    (folder := tmp_path / "study").mkdir()
    printed = follow("Your own ServerApp", flower, folder)
    assert "epsilon 8.0" in printed, printed
    assert (folder / "weights.pt").exists()


_MINE = """
import numpy as np
from strategies import FedAvg
from tests.outside import Perceptron

class Net(Perceptron): ...

class SignStep(FedAvg):
    def server_step(self, mean_update):
        return 0.01 * np.sign(mean_update.round(6))
"""
_MY_CONFIG = """
base: posts/fedavg
data: {synthetic_users: 60}
features: {buckets: 64}
federation: {rounds: 2}
model: mine.Net
strategy: mine.SignStep
"""


@pytest.mark.slow
def test_our_app_runs_a_users_own_model_strategy_and_config(flower, tmp_path, monkeypatch):
    (folder := tmp_path / "study").mkdir()
    (folder / "mine.py").write_text(_MINE)
    (folder / "mine.yaml").write_text(_MY_CONFIG)
    printed = follow("FedMental's app with your files", flower, folder)
    assert (folder / "run" / "result.json").exists(), printed
    monkeypatch.syspath_prepend(folder)
    fedmental.run(folder / "mine.yaml", {"seed": 1}, out=tmp_path / "here")
    assert_same_run(tmp_path / "here", folder / "run")


_TOO_FEW_NODES = """
from types import SimpleNamespace
from fedmental.runs.flower_app import _worker

options = "--data.synthetic_users=30 --strategy=flwr.serverapp.strategy.FedMedian"
run = {"config": "posts/fedavg", "options": options}
_worker(SimpleNamespace(run_config=run, node_config={"num-partitions": 2}))
"""


@pytest.mark.slow
def test_our_app_refuses_a_median_over_nodes_that_host_several_clients():
    done = subprocess.run([sys.executable, "-c", _TOO_FEW_NODES], capture_output=True, text=True)
    assert re.search(r"InputError: .* num-supernodes=\d+", done.stderr), done.stderr


_CLUSTER = """
import sys, fedmental
from fedmental.system.ray_home import offline_ray

with offline_ray():
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        cluster.add_node(**node)
        address = ["--federation.runtime=ray", f"--federation.ray_address={cluster.address}"]
        fedmental.run("posts/fedopt", [*sys.argv[2:], *address], out=sys.argv[1])
    finally:
        cluster.shutdown()
"""


@pytest.mark.slow
def test_a_cluster_of_two_nodes_agrees(watched, in_process, tmp_path):
    (places := tmp_path / "places").mkdir()
    watched.environment |= {"NOTE_PLACES": str(places)}
    options = [*OPTIONS, "--model=tests.outside.NotingItsNode"]
    assert watched.start(sys.executable, "-c", _CLUSTER, tmp_path / "run", *options).wait(400) == 0
    assert_same_run(in_process, tmp_path / "run")
    assert len(list(places.iterdir())) == 2
    watched.assert_stayed_on_loopback()


@pytest.mark.parametrize("task", ["posts", pytest.param("surveys", marks=pytest.mark.slow)])
def test_two_ddp_processes_agree(small_run, survey_run, task):
    # Odd batches, and a last one of a single row, give the processes unequal shares.
    run, config, options = small_run, "posts/centralized", {"trainer.batch_size": 41}
    if task == "surveys":
        run, config = survey_run, "surveys/lora"
        options = {"trainer.batch_size": 5, "data.train_samples": 16, "model.learning_rate": 1e-4}
    one, two = (run(config, options | {"trainer.processes": count})[0] for count in (1, 2))
    assert_same_model(one, two, atol=1e-5)


@pytest.mark.slow
def test_secure_aggregation_and_surveys_agree_on_ray(small_run, survey_run):
    masked = {"features.encoder": None, "privacy.trust": "distributed", "federation.nodes": 3}
    for run, config, options in (
        (small_run, "posts/dp", masked),
        (survey_run, "surveys/fedavg", {}),
    ):
        runtimes = ({"federation.runtime": name} for name in ("in-process", "ray"))
        assert_same_model(*(run(config, options | one)[0] for one in runtimes), atol=1e-5)
