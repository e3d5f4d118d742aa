"""Coordinators and sites as processes, on loopback and real data."""

import csv
import json
import os
import re
import shutil
import subprocess
from statistics import fmean

import pytest

import fedmental
from tests.fedmental.tools.deployment.processes import PATH, Processes, assert_end_well, wait_until
from tests.support import ROOT, assert_same_model, made_up_posts, read_csv, write_csv

pytestmark = pytest.mark.slow

SITES = ("north", "south", "west")


def follow_the_manual(section, folder, port):
    page = (ROOT / "docs" / "how-to" / "deployment.md").read_text()
    text = page.split(f"\n## {section}\n")[1].split("\n## ")[0]
    script = "".join(re.findall(r"```sh\n(.*?)```", text, re.S))
    environment = os.environ | {"PORT": str(port), "PATH": PATH, "OMP_NUM_THREADS": "1"}
    subprocess.run(["sh", "-ec", script], cwd=folder, env=environment, check=True, timeout=1800)


def write_thirds(source, folder):
    with source.open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    paths = [folder / f"{name}.csv" for name in SITES]
    return [write_csv(path, [header, *rows[at::3]]) for at, path in enumerate(paths)]


def result_in(folder):
    return json.loads((folder / "result.json").read_text())


def test_the_walk_through_on_thirds_of_cssrs(real_data, tmp_path, port):
    paths = write_thirds(next((real_data / "cssrs").glob("*.csv")), tmp_path)
    follow_the_manual("Walk-through for posts", tmp_path, port)

    keys = [tmp_path / "net" / name / "split.key" for name in SITES]
    options = {"data.path": paths, "data.split_keys": keys, "federation.rounds": 20}
    options |= {"decision.rule": "likeliest"}
    simulated = fedmental.run("posts/fedavg", options, out=tmp_path / "simulated")
    assert_same_model(tmp_path / "runs" / "fedavg", tmp_path / "simulated", atol=1e-5)
    plain, private = (result_in(tmp_path / "runs" / name) for name in ("fedavg", "dp"))
    assert plain["test"]["macro_f1"] == pytest.approx(simulated["test"]["macro_f1"])
    assert (private["privacy"]["trust"], private["privacy"]["noise"]) == ("distributed", "secure")
    # The sites' own counts are too noisy to test against, so the model is scored here.
    export = tmp_path / "net" / "north" / "runs" / "dp" / "joint"
    assert fedmental.evaluate(export, real_data / "cssrs")["test"]["auroc"] > 0.7
    assert "north, south, west" in fedmental.report(tmp_path / "runs").read_text()


def test_the_walk_through_on_thirds_of_a_survey(real_data, tmp_path, port):
    rows = read_csv(real_data / "nhanes" / "nhanes-2017-18.csv")
    names = ["SEQN", "RIAGENDR", "HUQ010", "SLQ050", "SMQ020", "depressed"]
    table = [[*names[:-1], "ill"], *([row[name] for name in names] for row in rows)]
    table[0][0] = "id"
    write_thirds(write_csv(tmp_path / "whole.csv", table), tmp_path)
    write_csv(tmp_path / "new.csv", [row[:-1] for row in table[:41]])
    follow_the_manual("Walk-through for surveys", tmp_path, port)

    assert len(read_csv(tmp_path / "answers.csv")) == 40
    own = result_in(tmp_path / "net" / "north" / "runs" / "ill" / "comparison" / "personal")
    assert own["test"]["auroc"] > 0.65


def test_eight_nhanes_cycles_capped_at_one_match_the_simulation(real_data, deployed, tmp_path):
    cycles = {path.stem: path for path in sorted((real_data / "nhanes").glob("nhanes-*.csv"))}
    policy = {"epsilon": 1, "honest_nodes": 8}
    net = deployed(**{name: policy | {"data": {"path": str(cycles[name])}} for name in cycles})
    options = ["--privacy.trust=distributed", "--sites.model=personal"]
    with Processes(tmp_path) as processes:
        sites = [processes.start(net / name) for name in cycles]
        arguments = "surveys/dp", *options, "--out", tmp_path / "run"
        assert_end_well(processes.start(net / "coordinator", *arguments), *sites, seconds=3600)

    keys = [net / name / "split.key" for name in cycles]
    options = {"data.path": list(cycles.values()), "data.split_keys": keys}
    options |= {"privacy.trust": "distributed", "sites.as_clients": True, "privacy.noise": "seeded"}
    simulated = fedmental.run("surveys/dp", options, out=tmp_path / "simulated")["by_site"]
    scores = {}
    for kind in ("alone", "joint", "personal"):
        own = (result_in(net / name / "runs" / "run" / "comparison" / kind) for name in cycles)
        scores[kind] = fmean(result["test"]["auroc"] for result in own)
    scores["simulated"] = fmean(site["test"]["auroc"] for site in simulated.values())
    print(scores, result_in(tmp_path / "run")["steps"], result_in(tmp_path / "run")["cost"])
    assert scores["joint"] == pytest.approx(scores["simulated"], abs=0.01)
    for name, path in cycles.items():
        assert fedmental.spent(net / name)["spent"] <= 1
        answers = fedmental.predict(net / name / "runs" / "run" / "personal", path)
        assert len(answers) == len(read_csv(path))


def test_a_stranger_is_refused_and_a_killed_site_is_waited_for(deployed, tmp_path):
    net = deployed(**{name: {"compare_with_alone": False} for name in SITES[:2]})
    stranger = deployed("other", north={}) / "north"
    shutil.copy(net / "north" / "authority.pem", stranger)
    for folder in (net / "north", net / "south", stranger):
        write_csv(folder / "data.csv", made_up_posts(prefix=folder.name))
    out = tmp_path / "run"
    with Processes(tmp_path) as processes:
        coordinator = processes.start(net / "coordinator", "posts/fedavg", "--out", out)
        north = processes.start(net / "north")
        refused = processes.start(stranger)
        assert refused.wait(300) == 2
        assert "does not know this site" in refused.log.read_text()
        wait_until(lambda: "for south. Here: north" in coordinator.log.read_text(), coordinator)

        south = processes.start(net / "south")
        wait_until((net / "south" / "ledger.json").exists, coordinator)
        south.kill()
        assert_end_well(coordinator, north, processes.start(net / "south"))

    folders = [net / name for name in SITES[:2]]
    options = {"data.path": [one / "data.csv" for one in folders], "stopping.monitor": "none"}
    options |= {"data.split_keys": [one / "split.key" for one in folders]}
    fedmental.run("posts/fedavg", options, out=tmp_path / "simulated")
    assert_same_model(out, tmp_path / "simulated", atol=1e-4)
