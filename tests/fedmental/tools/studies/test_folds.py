import json
import shutil

import pytest
import yaml

import fedmental
from fedmental import InputError
from tests.support import ROOT

SMALL = {"data.synthetic_users": 60, "features.buckets": 64, "federation.rounds": 2}


def write_study(folder, **content):
    study = {"seeds": [3, 1], "options": SMALL, "configs": ["posts/fedavg"]}
    (folder / "study.yaml").write_text(yaml.safe_dump(study | content))
    return folder / "study.yaml"


def planned(study, overrides=()):
    runs = fedmental.sweep(study, overrides, dry_run=True)["runs"]
    return [(run["fold"], run["folder"].split("/")[1]) for run in runs]


def test_folds_come_from_the_command_line_the_study_or_the_config(tmp_path):
    every = [(fold, f"seed-{seed}-fold-{fold}") for seed in (3, 1) for fold in (0, 1)]
    study = write_study(tmp_path)
    assert planned(study) == [(None, "seed-3"), (None, "seed-1")]
    assert planned(study, {"data.folds": 2}) == every
    assert planned(study, {"data.folds": 2, "data.fold": 1}) == every[1::2]
    assert planned(write_study(tmp_path, options={"data.folds": 2})) == every
    (tmp_path / "own.yaml").write_text("base: posts/fedavg\ndata: {folds: 2}\n")
    assert planned(write_study(tmp_path, configs=["own.yaml"])) == every


def test_every_fold_runs_once_and_only_the_first_is_explained(tmp_path):
    study = write_study(tmp_path, seeds=[3], explain=True)
    out = tmp_path / "out"
    runs = fedmental.sweep(study, {"data.folds": 2}, out=out)["runs"]
    assert [run["error"] for run in runs] == [None, None]
    configs = [yaml.safe_load((out / run["folder"] / "config.yaml").read_text()) for run in runs]
    assert [config["data"]["fold"] for config in configs] == [0, 1]
    assert [path.parent.name for path in out.glob("*/*/explanation.json")] == ["seed-3-fold-0"]

    written = {path: path.stat().st_mtime_ns for path in out.glob("*/*/result.json")}
    fedmental.sweep(study, {"data.folds": 2}, out=out)
    assert written == {path: path.stat().st_mtime_ns for path in written}
    with pytest.raises(InputError, match="other data or options"):
        fedmental.sweep(study, {"data.folds": 3}, out=out)


def test_a_stored_sweep_goes_on_with_its_stored_configs(tmp_path):
    stored = shutil.copytree(ROOT / "tests/stored/format-1-sweep", tmp_path / "stored")
    [last] = stored.glob("sweep/*/seed-1")
    before = json.loads((last / "result.json").read_text())
    for _ in range(2):  # The second start reads the manifest that the first one wrote.
        shutil.rmtree(last)
        swept = fedmental.sweep(stored / "study.yaml", out=stored / "sweep")
        assert [run["error"] for run in swept["runs"]] == [None, None]
        assert (
            yaml.safe_load((last / "config.yaml").read_text())["data"]["partition"] == "stratified"
        )
        after = json.loads((last / "result.json").read_text())
        for score in ("macro_f1", "auroc"):
            assert after["test"][score] == pytest.approx(before["test"][score])
