"""What the release of format 2 (8821b20) wrote, from synthetic data. It is never regenerated.

Each test starts from a stored file, so it holds whatever today's defaults are. The one edit to
those files is that the split run names its tiny LLaMA by a relative path.
"""

import logging
import shutil
from statistics import mean

import pytest
import torch
import yaml

import fedmental
from fedmental.config.parsing import dump_config, load_config
from tests.fedmental.runs.stored import STORED, assert_keeps, assert_same_run, read_json, read_rows
from tests.support import saved_weights

FINISHED = STORED / "format-2"
POSTS = ["centralized", "fedopt", "dp-sgd", "dp", "dp-local", "dp-distributed"]
SURVEYS = ["linear", "dp", "randomised-response", "synthetic"]
LINEAR_RUNS = [f"posts-{name}" for name in POSTS] + [f"surveys-{name}" for name in SURVEYS]
STOPPED = ["posts-fedopt", "posts-dp-sgd", "posts-dp"]
STOPPED += ["surveys-dp", "surveys-randomised-response", "surveys-synthetic"]
EXPORTS = ["posts-centralized", "posts-dp", "surveys-linear", "surveys-dp"]


@pytest.fixture(autouse=True)
def _beside_the_stored_llama(monkeypatch):
    monkeypatch.chdir(FINISHED)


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


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("posts-dp", "surveys-dp") else pytest.param(name, marks=pytest.mark.slow)
        for name in LINEAR_RUNS
    ],
)
def test_a_stored_config_repeats_its_run(name, tmp_path):
    fedmental.run(FINISHED / name / "config.yaml", out=tmp_path / "again")
    assert_same_run(tmp_path / "again", FINISHED / name)


def test_a_stored_config_repeats_its_split_run(tmp_path):
    stored = FINISHED / "surveys-split"
    result = fedmental.run(stored / "config.yaml", out=tmp_path / "again")
    expected = read_json(stored / "result.json")
    for way in ("up", "down"):  # Each answer's probability is now asked for too.
        del expected["cost"][f"answering_bytes_{way}"]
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
    if name == "posts-dp":
        # That release rounded equal inputs apart. This is scikit-learn's figure with their ties.
        expected["test"]["auprc"] = 0.71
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
        del stored["format"]
        if stored["privacy"]["epsilon"] is None:
            del stored["privacy"]["noise"]  # There is none, of either kind.
        assert_keeps(loaded, stored, tolerance=0, place=stored["name"])
