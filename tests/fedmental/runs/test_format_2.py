"""What the release of format 2 (8821b20) wrote, from synthetic data. It is never regenerated.

Each test starts from a stored file, so it holds whatever today's defaults are. The one edit to
those files is that the split run names its tiny LLaMA by a relative path.
"""

import json
import logging
import shutil
from statistics import mean

import pytest
import torch
import yaml

import fedmental
from fedmental.config.parsing import dump_config, load_config
from tests.support import ROOT, assert_same_model, read_csv, saved_weights

STORED = ROOT / "tests" / "stored"
FINISHED = STORED / "format-2"
POSTS = ["centralized", "fedopt", "dp-sgd", "dp", "dp-local", "dp-distributed"]
SURVEYS = ["linear", "dp", "randomised-response", "synthetic"]
LINEAR_RUNS = [f"posts-{name}" for name in POSTS] + [f"surveys-{name}" for name in SURVEYS]
STOPPED = ["posts-fedopt", "posts-dp-sgd", "posts-dp"]
STOPPED += ["surveys-dp", "surveys-randomised-response", "surveys-synthetic"]
EXPORTS = ["posts-centralized", "posts-dp", "surveys-linear", "surveys-dp"]

# Room for another processor's rounding, and no more.
TOLERANCE = 1e-4
# Wording, timings and versions may change from release to release.
NOT_PINNED = ("warnings", "constant_from", "train_seconds", "versions")


@pytest.fixture(autouse=True)
def _beside_the_stored_llama(monkeypatch):
    monkeypatch.chdir(FINISHED)


def read_json(path):
    return json.loads(path.read_text())


def read_rows(path):
    def parsed(cell):
        try:
            return float(cell)
        except ValueError:
            return cell

    return [{key: parsed(cell) for key, cell in row.items()} for row in read_csv(path)]


def assert_keeps(found, stored, tolerance=TOLERANCE, place=""):
    """Everything that was stored is still there, with its value. New keys may stand beside it."""
    if isinstance(stored, dict):
        for key in stored.keys() - set(NOT_PINNED):
            assert key in found, f"{place}.{key}"
            assert_keeps(found[key], stored[key], tolerance, f"{place}.{key}")
    elif isinstance(stored, list):
        assert len(found) == len(stored), place
        for number, pair in enumerate(zip(found, stored, strict=True)):
            assert_keeps(*pair, tolerance, f"{place}[{number}]")
    elif isinstance(stored, float):
        # The relative part alone holds a small number, such as delta.
        assert found == pytest.approx(stored, rel=tolerance, abs=tolerance / 10), place
    else:
        assert found == stored, place


def assert_same_run(folder, stored):
    assert_same_model(folder, stored, atol=TOLERANCE)
    found, expected = read_json(folder / "result.json"), read_json(stored / "result.json")
    assert_keeps(found["privacy"], expected["privacy"], tolerance=1e-7)
    del expected["format"]  # That of the folder, which today's release wrote.
    assert_keeps(found, expected)
    for table in ("predictions.csv", "metrics.csv"):
        assert_keeps(read_rows(folder / table), read_rows(stored / table), place=table)


def assert_predicts(model, name, expected, tmp_path):
    task = name.partition("-")[0]
    fedmental.predict(model, FINISHED / f"new-{task}.csv", out=tmp_path / "predicted.csv")
    assert_keeps(read_rows(tmp_path / "predicted.csv"), read_rows(expected))


@pytest.mark.parametrize("name", [*LINEAR_RUNS, "surveys-split"])
def test_a_stored_run_predicts_as_it_did(name, tmp_path):
    run = shutil.copytree(FINISHED / name, tmp_path / "run")
    assert_predicts(run, name, run / "expected.csv", tmp_path)


def test_a_stored_survey_run_is_reported_with_its_score_and_epsilon(tmp_path):
    """Stored runs on posts are reported with their sweep, below."""
    run = shutil.copytree(FINISHED / "surveys-dp", tmp_path / "run")
    page = fedmental.report(run).read_text()
    assert f"{read_json(run / 'result.json')['test']['macro_f1']:.3f}" in page
    assert "At epsilon 30" in page


@pytest.mark.parametrize("name", LINEAR_RUNS)
def test_a_stored_config_repeats_its_run(name, tmp_path):
    fedmental.run(FINISHED / name / "config.yaml", out=tmp_path / "again")
    assert_same_run(tmp_path / "again", FINISHED / name)


def test_a_stored_config_repeats_its_split_run(tmp_path):
    stored = FINISHED / "surveys-split"
    result = fedmental.run(stored / "config.yaml", out=tmp_path / "again")
    expected = read_json(stored / "result.json")
    assert_keeps(result, {key: expected[key] for key in ("counts", "shards", "cost", "steps")})
    # Adam turns another processor's rounding into whole steps, so a few weights may differ.
    weights = saved_weights(tmp_path / "again")
    gaps = torch.cat([(weights[key] - one).flatten() for key, one in saved_weights(stored).items()])
    assert gaps.abs().quantile(0.99) < 1e-3


@pytest.mark.parametrize("name", STOPPED)
def test_an_interrupted_run_resumes_to_the_unbroken_one(name, tmp_path, caplog):
    run = shutil.copytree(STORED / "format-2-stopped" / name, tmp_path / "run")
    with caplog.at_level(logging.INFO, "fedmental"):
        fedmental.run(run / "config.yaml", resume=True)
    assert "Resuming after step 2." in caplog.text, "starting afresh would give the same model"
    assert_same_run(run, FINISHED / name)


def test_a_stored_sweep_goes_on_with_the_options_that_it_began_with(tmp_path):
    stored = STORED / "format-2-sweep"
    copy = shutil.copytree(stored, tmp_path / "copy")
    kept, lost = (sorted(copy.glob(f"sweep/*/seed-{seed}")) for seed in (0, 1))
    assert len(kept) == len(lost) == 2
    for run in lost:
        shutil.rmtree(run)

    swept = fedmental.sweep(copy / "study.yaml", out=copy / "sweep")

    assert_keeps(swept["runs"], read_json(stored / "sweep" / "study.json")["runs"])
    page = swept["report"].read_text()
    assert "At epsilon 1" in page
    for setting in (run.parent for run in kept):
        results = (stored / setting.relative_to(copy)).glob("*/result.json")
        assert f"{mean(read_json(one)['test']['macro_f1'] for one in results):.3f}" in page
    for run in lost:
        assert_same_run(run, stored / run.relative_to(copy))
    for result in (run / "result.json" for run in kept):
        assert result.read_bytes() == (stored / result.relative_to(copy)).read_bytes()


@pytest.mark.parametrize("name", EXPORTS)
def test_a_stored_export_predicts_and_evaluates_as_it_did(name, tmp_path):
    stored = STORED / "format-2-exports"
    export = shutil.copytree(stored / name, tmp_path / "export")
    assert_predicts(export, name, stored / f"{name}-expected.csv", tmp_path)
    scores = fedmental.evaluate(export, FINISHED / f"labelled-{name.partition('-')[0]}.csv")
    expected = read_json(stored / f"{name}-evaluated.json")
    del expected["format"]
    assert_keeps(scores, expected)


@pytest.mark.parametrize("name", ["posts-dp", "surveys-linear"])
def test_a_stored_run_can_be_exported(name, tmp_path):
    export = fedmental.export(FINISHED / name, out=tmp_path / "export", no_guarantee=True)
    assert_predicts(export, name, FINISHED / name / "expected.csv", tmp_path)


def test_each_resolved_config_loads_to_the_options_that_it_states():
    paths = sorted((STORED / "format-2-configs").glob("*/*.yaml"))
    assert len(paths) == 45
    for path in paths:
        loaded = yaml.safe_load(dump_config(load_config(path)))
        stored = yaml.safe_load(path.read_text())
        assert_keeps(loaded, stored, tolerance=0, place=stored["name"])


def test_format_2_gives_each_shipped_config_the_options_that_it_had():
    for path in sorted((STORED / "format-2-configs").glob("*/*.yaml")):
        stored = yaml.safe_load(path.read_text())
        assert load_config(stored["name"], {"format": 2}) == load_config(path), stored["name"]
