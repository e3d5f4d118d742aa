import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
import yaml

import fedmental
from fedmental import InputError
from fedmental.config.parsing import load_config
from fedmental.tools.studies import processes
from fedmental.tools.studies.jobs import threads_for
from tests.support import ROOT, made_up_posts, write_csv

SMALL = {"data.synthetic_users": 60, "features.buckets": 64, "federation.rounds": 3}
SMALL |= {"trainer.epochs": 3}

# A user's own module. Each run notes its process and threads, and may then die, fail or wait.
OWN = """
import os, pathlib, signal, subprocess, time
import torch
from lightning import Callback

class Acting(Callback):
    def __init__(self, act: str = "note"):
        self.act = act

    def on_train_epoch_start(self, trainer, module):
        pathlib.Path(f"seen-{os.getpid()}-{torch.get_num_threads()}").touch()
        if self.act == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.act == "fill":
            raise OSError(28, "No space left on device")
        if trainer.current_epoch == 2 and pathlib.Path("hold").exists():
            subprocess.Popen(["sleep", "300"])
            pathlib.Path(f"held-{os.getpid()}").touch()
            time.sleep(300)
"""


def write_study(folder, **content):
    study = {"seeds": [0, 1], "options": SMALL, "configs": ["posts/centralized"]}
    (folder / "study.yaml").write_text(yaml.safe_dump(study | content, sort_keys=False))
    return folder / "study.yaml"


def acting(*acts):
    def options(act):
        callback = {"class_path": "own_acts.Acting", "init_args": {"act": act}}
        return {"trainer.callbacks": [callback]}

    return {"act": {act: options(act) for act in acts}}


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    (tmp_path / "own_acts.py").write_text(OWN)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def contents(folder):
    """What the runs wrote, but for times."""
    found = {}
    for path in folder.glob("*/seed-*/*"):
        if path.name in ("model.safetensors", "predictions.csv", "config.yaml", "explanation.json"):
            found[path.relative_to(folder)] = path.read_bytes()
        if path.name == "result.json":
            result = json.loads(path.read_text())
            del result["cost"]["train_seconds"]
            found[path.relative_to(folder)] = result
    assert found
    return found


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_two_workers_give_the_same_results_and_warn_once(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("fedmental.tools.studies.sweep.report", lambda folder: None)
    rows = made_up_posts()
    rows[1][1] = "I was diagnosed with depression"
    options = {"data.path": write_csv(tmp_path / "posts.csv", rows)}
    study = write_study(tmp_path, configs=["posts/centralized", "posts/fedavg"])
    one = fedmental.sweep(study, options, out=tmp_path / "one")
    caplog.clear()
    before = psutil.Process().children()
    two = fedmental.sweep(study, options, out=tmp_path / "two", workers=2)
    assert [run["error"] for run in two["runs"]] == [None] * 4
    assert one["runs"] == two["runs"]
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    assert caplog.text.count("Self-disclosure") == 1
    assert psutil.Process().children() == before


@pytest.mark.parametrize("workers", [0, -1, 1.5, "2", True])
def test_a_faulty_number_of_workers_is_refused(tmp_path, workers):
    with pytest.raises(InputError, match="--workers"):
        fedmental.sweep(write_study(tmp_path), out=tmp_path / "out", workers=workers)


def test_a_faulty_address_is_refused_before_anything_is_written(tmp_path):
    study = write_study(tmp_path)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        causes = {f"127.0.0.1:{deaf.getsockname()[1]}": "nothing answers", "": "not HOST:PORT"}
        for address, cause in causes.items():
            with pytest.raises(InputError, match=cause):
                fedmental.sweep(study, out=tmp_path / "out", ray_address=address)
    assert not (tmp_path / "out").exists()


def test_only_transformers_get_more_than_one_thread(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    names = ["posts/fedavg", "posts/encoder", "surveys/lora"]
    assert [threads_for(load_config(name)) for name in names] == [1, 8, 8]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_that_dies_fails_its_run_only(own_folder, monkeypatch, method):
    monkeypatch.setattr(processes, "_start_method", lambda jobs: method)
    study = write_study(own_folder, seeds=[0], grid=acting("die", "a", "b", "c", "d"))
    runs = fedmental.sweep(study, out="out", workers=2)["runs"]
    assert "died with signal 9" in runs[0]["error"]
    assert [run["error"] for run in runs[1:]] == [None] * 4
    assert len(list(own_folder.glob("seen-*"))) <= 3, "a worker lasts from run to run"


@pytest.mark.slow
def test_threads_are_the_same_for_any_workers_and_are_given_back(own_folder):
    study = write_study(own_folder, grid=acting("note"))
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        torch.ones(1000, 1000).exp().sum()  # Starts OpenMP's threads, which a fork loses.
        fedmental.sweep(study, out="one")
        fedmental.sweep(study, out="two", workers=2)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
    assert [path.name[-2:] for path in own_folder.glob("seen-*")] == ["-1"] * 3


@pytest.mark.slow
def test_a_full_disk_ends_the_sweep_and_its_workers(own_folder):
    before = psutil.Process().children()
    (own_folder / "hold").touch()
    with pytest.raises(OSError, match="No space"):
        fedmental.sweep(write_study(own_folder, grid=acting("fill", "a")), out="out", workers=2)
    assert psutil.Process().children() == before


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "then"), [(signal.SIGINT, 1), (signal.SIGKILL, 3)])
def test_no_worker_outlives_the_sweep_and_any_number_resumes_it(own_folder, ending, then):
    study = write_study(own_folder, seeds=[0, 1, 2], grid=acting("note"), explain=True)
    fedmental.sweep(study, out="whole")
    (own_folder / "hold").touch()
    program = Path(sys.executable).with_name("fedmental")
    command = [program, "sweep", study, "--out=stopped", "--workers=2"]
    with subprocess.Popen(command) as sweep:
        try:
            wait_for(lambda: len(list(own_folder.glob("held-*"))) == 2)
            started = psutil.Process(sweep.pid).children(recursive=True)
            sweep.send_signal(ending)
            assert sweep.wait(10) == (130 if ending == signal.SIGINT else -9)
        finally:
            sweep.kill()
    assert len(started) >= 4
    wait_for(lambda: all(map(has_ended, started)), seconds=5)
    (own_folder / "hold").unlink()
    fedmental.sweep(study, out="stopped", workers=then)
    assert contents(own_folder / "stopped") == contents(own_folder / "whole")


# The cluster starts elsewhere, so only the sweep can tell workers of the user's folder.
_ON_CLUSTER = """
import os, sys, fedmental

folder = os.getcwd()
os.chdir("/")
with fedmental.offline_ray():
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 2, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        os.chdir(folder)
        fedmental.sweep("study.yaml", out="ray", workers=3, ray_address=cluster.address)
    finally:
        cluster.shutdown()
"""


@pytest.mark.slow
def test_a_ray_cluster_gives_the_same_results_and_survives_a_death(own_folder):
    fedmental.sweep(write_study(own_folder, seeds=[0], grid=acting("a", "b")), out="here")
    write_study(own_folder, seeds=[0], grid=acting("die", "a", "b"))
    network_log = own_folder / "network.log"
    guarded = {"PYTHONPATH": str(ROOT / "tests/network_guard"), "NETWORK_LOG": str(network_log)}
    command = [sys.executable, "-c", _ON_CLUSTER]
    subprocess.run(command, env=os.environ | guarded, check=True, timeout=400)
    runs = json.loads((own_folder / "ray/study.json").read_text())["runs"]
    assert "worker died" in runs[0]["error"]
    assert [run["error"] for run in runs[1:]] == [None, None]
    assert contents(own_folder / "ray").items() >= contents(own_folder / "here").items()
    assert "allowed" in network_log.read_text()
    assert "REFUSED" not in network_log.read_text()
