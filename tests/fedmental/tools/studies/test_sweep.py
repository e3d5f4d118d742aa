import json
import subprocess
import sys
import time

import pytest
import yaml

import fedmental
from fedmental import InputError
from fedmental.cli import main
from fedmental.config.files import shipped_documents
from fedmental.config.parsing import load_config
from fedmental.features import posts as examples
from fedmental.tools.studies.study_file import load_study, points_of
from tests.support import ROOT, made_up_posts, read_csv, write_csv

SMALL = {"data.synthetic_users": 100, "features.buckets": 256, "federation.rounds": 6}
SMALL |= {"trainer.epochs": 6}


def write_study(folder, **content):
    study = {"seeds": [0, 1, 2], "options": SMALL, "configs": ["posts/centralized", "posts/fedavg"]}
    (folder / "study.yaml").write_text(yaml.safe_dump(study | content, sort_keys=False))
    return str(folder / "study.yaml")


def tables(folder):
    return {path.name: path.read_text() for path in (folder / "report-files").glob("*.csv")}


# The joining study depends on its data, and tests/fedmental/runs/test_sites.py has some.
@pytest.mark.parametrize("name", sorted(set(shipped_documents("studies")) - {"joining"}))
def test_every_setting_of_a_shipped_study_is_a_valid_config(name):
    study, path = load_study(f"studies/{name}")
    assert path.read_text().startswith(f"# fedmental sweep studies/{name} ")
    configs = [repr(load_config(one.config, one.options)) for one in points_of(study, path.parent)]
    assert len(set(configs)) == len(configs) > 1


def test_the_wandb_sweep_config_gives_valid_options():
    content = yaml.safe_load((ROOT / "configs" / "wandb" / "sweep.yaml").read_text())
    config, *fixed = content["command"][3:-1]
    lowest = [f"--{name}={bounds['min']}" for name, bounds in content["parameters"].items()]
    assert load_config(config, fixed + lowest).model.init_args["learning_rate"] == 0.1


def test_a_dry_run_lists_the_runs_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["sweep", "--dry-run", "studies/privacy-cost"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert (len(lines), lines[7]) == (90, "posts/dp, trust central, epsilon 1, seed 0")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_killed_midway_and_started_again_it_gives_the_same_tables(tmp_path):
    study = write_study(tmp_path)
    fedmental.sweep(study, out=tmp_path / "whole")
    command = [sys.executable, "-m", "fedmental", "sweep", study, f"--out={tmp_path / 'killed'}"]
    with subprocess.Popen(command) as process:
        while process.poll() is None and len(list(tmp_path.glob("killed/*/*/metrics.csv"))) < 3:
            time.sleep(0.01)
        with pytest.raises(InputError, match="another sweep is running"):
            process.send_signal(19)  # Stopped, it keeps its lock and finishes nothing more.
            fedmental.sweep(study, out=tmp_path / "killed")
        process.kill()
    finished = {path: path.stat().st_mtime_ns for path in tmp_path.glob("killed/*/*/result.json")}
    assert 2 <= len(finished) < 6
    fedmental.sweep(study, out=tmp_path / "killed")
    assert tables(tmp_path / "killed") == tables(tmp_path / "whole") != {}
    assert finished == {path: path.stat().st_mtime_ns for path in finished}


def test_it_survives_failing_runs_and_reports_them(tmp_path, capsys):
    grid = {"model.learning_rate": [1e300, -1, 1.0]}
    study = write_study(tmp_path, seeds=[0], configs=["posts/fedavg"], grid=grid)
    assert main(["sweep", study, "--out", str(tmp_path / "out")]) == 1
    assert "2 of 3 runs failed" in capsys.readouterr().err
    assert "learning_rate must be above 0" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.slow
def test_a_warning_on_the_data_is_given_once(tmp_path, caplog):
    rows = made_up_posts()
    rows[1][1] = "I was diagnosed with depression"
    path = write_csv(tmp_path / "posts.csv", rows)
    study = write_study(tmp_path, configs=["posts/centralized"])
    runs = fedmental.sweep(study, {"data.path": path}, out=tmp_path / "out")["runs"]
    assert (len(runs), caplog.text.count("Self-disclosure")) == (3, 1)


def test_features_are_shared_and_tuning_looks_at_validation_only(tmp_path, monkeypatch):
    calls, real = [], examples.featurise
    monkeypatch.setattr(examples, "featurise", lambda *given: calls.append(1) or real(*given))
    tuned = {"grid": {"trainer.epochs": [1, 30]}, "tune": ["trainer.epochs"]}
    runs = fedmental.sweep(
        write_study(tmp_path, configs=["posts/centralized"], **tuned), out=tmp_path / "out"
    )["runs"]
    assert len(calls) == 1
    for run in runs:
        path, is_short = (
            tmp_path / "out" / run["folder"] / "result.json",
            run["label"].endswith(" 1"),
        )
        result = json.loads(path.read_text())
        result["validation"]["macro_f1"], result["test"]["macro_f1"] = is_short, not is_short
        path.write_text(json.dumps(result))
        path.with_name("checksums.json").unlink()
    fedmental.report(tmp_path / "out")
    kept, _ = read_csv(tmp_path / "out" / "report-files" / "scores-posts.csv")
    assert kept["Run"] == "posts/centralized, epochs 1 (one answer for all in 3 of 3)"


def test_other_data_or_options_in_the_same_folder_are_refused(tmp_path):
    study, out = write_study(tmp_path, seeds=[0]), tmp_path / "out"
    options = {"data.path": write_csv(tmp_path / "posts.csv", made_up_posts())}
    fedmental.sweep(study, options, out=out)
    with pytest.raises(InputError, match="other data or options"):
        fedmental.sweep(study, options | {"features.buckets": 8}, out=out)
    write_csv(options["data.path"], made_up_posts(50))
    with pytest.raises(InputError, match="other data or options"):
        fedmental.sweep(study, options, out=out)


def test_runs_group_in_wandb_with_a_summary(tmp_path):
    grid = {"privacy.epsilon": [1, 8]}
    study = write_study(tmp_path, seeds=[0], configs=["posts/dp-fedavg"], grid=grid)
    fedmental.sweep(study, {"wandb.mode": "offline", "wandb.group": "quokka"}, out=tmp_path / "out")
    logs = list(tmp_path.glob("out/**/offline-run-*/*.wandb"))
    assert [b"quokka" in log.read_bytes() for log in logs] == [True] * 3
    names = {path.name[:7] for path in tmp_path.glob("out/wandb/offline*/files/media/table/*")}
    assert names == {"summary", "trade_o"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [({"configs": []}, "needs `configs`"), ({"gird": {}}, "gird"), ({"tune": ["a"]}, "only axes")],
)
def test_a_faulty_study_is_refused(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        fedmental.sweep(write_study(tmp_path, **content), out=tmp_path / "out")
