"""A SuperLink and its SuperNodes, on loopback. Every message starts a process, so they are slow."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import fedmental
from tests.support import ROOT, assert_same_model, made_up_posts, write_csv

pytestmark = pytest.mark.slow

SITES = ("north", "south", "west")
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


def test_the_walk_through_on_thirds_of_cssrs(real_data, tmp_path, port):
    with next((real_data / "cssrs").glob("*.csv")).open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    paths = [
        write_csv(tmp_path / f"{name}.csv", [header, *rows[at::3]]) for at, name in enumerate(SITES)
    ]
    script = "".join(
        re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "deployment.md").read_text(), re.S)
    )
    environment = os.environ | {"PORT": str(port), "PATH": PATH}
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environment, check=True, timeout=1800)

    keys = [tmp_path / "net" / name / "split.key" for name in SITES]
    options = {"data.path": paths, "data.split_keys": keys, "federation.rounds": 2}
    simulated = fedmental.run("posts/fedavg", options, out=tmp_path / "simulated")
    assert_same_model(tmp_path / "runs" / "fedavg", tmp_path / "simulated")
    plain, private = (
        json.loads((tmp_path / "runs" / name / "result.json").read_text())
        for name in ("fedavg", "dp")
    )
    assert plain["test"]["macro_f1"] == pytest.approx(simulated["test"]["macro_f1"])
    assert (private["privacy"]["trust"], private["privacy"]["noise"]) == ("distributed", "secure")
    # The sites' own counts are too noisy to test against, so the model is scored here.
    guesses = [
        row["prediction"] == "treatment"
        for row in fedmental.predict(tmp_path / "runs" / "dp", real_data / "cssrs")
    ]
    truths = [row[2] in ("Ideation", "Behavior", "Attempt") for row in rows]
    assert sum(a == b for a, b in zip(guesses, truths, strict=True)) > 0.64 * 500
    assert "north, south, west" in fedmental.report(tmp_path / "runs").read_text()


def test_a_stranger_and_a_site_killed_mid_round(deployed, tmp_path):
    net = deployed(**{name: {} for name in SITES[:2]})
    stranger = deployed("other", north={}) / "north"
    shutil.copy(net / "north" / "authority.pem", stranger)
    for folder in (net / "north", net / "south", stranger):
        write_csv(folder / "data.csv", made_up_posts(prefix=folder.name))
    out, started = tmp_path / "run", []

    def start(folder, *arguments):
        command = [folder / "start.sh", *map(str, arguments)]
        started.append(
            subprocess.Popen(
                command, env=os.environ | {"PATH": PATH}, stderr=subprocess.PIPE, text=True
            )
        )
        return started[-1]

    run = ["posts/fedavg", "--federation.rounds=2", "--timeout=90", "--out", out]
    try:
        coordinator, _, south = (
            start(net / "coordinator", *run),
            start(net / "north"),
            start(net / "south"),
        )
        assert "does not accept this site" in start(stranger).communicate(timeout=300)[1]
        while coordinator.poll() is None and not (
            (out / "metrics.csv").exists() and (out / "metrics.csv").stat().st_size
        ):
            time.sleep(0.2)
        south.kill()
        assert re.search(
            r"Round 2: \d+ of \d+ clients failed", coordinator.communicate(timeout=300)[1]
        )
        started[1].communicate(timeout=60)

        resumed, *_ = (
            start(net / "coordinator", *run, "--resume"),
            start(net / "north"),
            start(net / "south"),
        )
        assert "Resuming after step 1" in resumed.communicate(timeout=400)[1]
    finally:
        for process in started:
            process.kill()
    folders = [net / name for name in SITES[:2]]
    options = {"data.path": [one / "data.csv" for one in folders], "federation.rounds": 2}
    options |= {
        "data.split_keys": [one / "split.key" for one in folders],
        "stopping.monitor": "none",
    }
    fedmental.run("posts/fedavg", options, out=tmp_path / "simulated")
    assert_same_model(out, tmp_path / "simulated")
