"""A study's table of methods, against SciPy and statsmodels on the runs' own results."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests

import fedmental
from fedmental.tools.reports.intervals import holm
from fedmental.tools.reports.numbers import as_numbers
from fedmental.tools.studies.methods import baselines
from fedmental.tools.studies.study_file import Study, load_study, points_of
from lightning_modules import LinearClassifier
from tests.support import made_up_posts, read_csv, write_csv

STUDY = """
seeds: [0, 1, 2]
baseline: FedAvg
configs: [posts/fedavg]
options: {data.synthetic_users: 80, features.buckets: 64, federation.rounds: 2}
grid:
  method:
    FedAvg: {}
    Slow & sure: {model.learning_rate: 0.01}
    Wild: {model.learning_rate: 90}
"""


class WithError(LinearClassifier):
    def test_step(self, batch, batch_idx):
        self.log("test_mae", (self(batch[0]).softmax(1)[:, 1] - batch[1]).abs().mean())


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("methods")
    (folder / "study.yaml").write_text(STUDY)
    options = {"model": WithError, "trainer.batch_size": 7, "decision.calibrate": False}
    return folder / "out", fedmental.sweep(folder / "study.yaml", options, out=folder / "out")


@pytest.mark.parametrize("metric", ["macro_f1", "mae"])
def test_each_method_is_paired_with_the_baseline(swept, metric):
    folder, found = swept
    scores = {}
    for run in found["runs"]:
        result = json.loads((folder / run["folder"] / "result.json").read_text())
        scores.setdefault(run["method"], []).append(result["test"][metric])
    rows = read_csv(folder / "report-files/methods.csv")
    assert ",".join(rows[0]) == "method,metric,seeds,mean,sd,difference,low,high,p"
    rows = {row["method"]: row for row in rows if row["metric"] == metric}
    assert rows.pop("FedAvg")["p"] == ""
    tests = [stats.ttest_rel(scores[name], scores["FedAvg"]) for name in rows]
    corrected = multipletests(np.nan_to_num([one.pvalue for one in tests], nan=1), method="holm")[1]
    for (name, row), test, p in zip(rows.items(), tests, corrected, strict=True):
        own = scores[name]
        gap = np.mean(own) - np.mean(scores["FedAvg"])
        expected = [3, np.mean(own), np.std(own, ddof=1), gap, *test.confidence_interval(), p]
        assert list(map(float, list(row.values())[2:])) == pytest.approx(expected)


def test_an_own_metric_is_the_mean_over_test_people(swept):
    folder = swept[0] / swept[1]["runs"][0]["folder"]
    rows = read_csv(folder / "predictions.csv")
    errors = [abs(float(row["score_treatment"]) - (row["label"] == "treatment")) for row in rows]
    stored = json.loads((folder / "result.json").read_text())["test"]["mae"]
    assert stored == pytest.approx(np.mean(errors), abs=1e-4)


def test_evaluate_gives_an_own_metric_too(swept, tmp_path):
    folder, path = swept[0] / swept[1]["runs"][0]["folder"], tmp_path / "new.csv"
    write_csv(path, made_up_posts(labels=("control", "treatment")))
    risks = [row["score_treatment"] for row in fedmental.predict(folder, path)]
    expected = np.abs(np.array(risks) - np.arange(len(risks)) % 2).mean()
    assert fedmental.evaluate(folder, path)["test"]["mae"] == pytest.approx(expected, abs=1e-4)


def test_the_report_opens_with_the_table_and_the_least_error_is_bold(swept):
    files = swept[0] / "report-files"
    errors = [row for row in read_csv(files / "methods.csv") if row["metric"] == "mae"]
    best = min(errors, key=lambda row: float(row["mean"]))
    cell = f"{float(best['mean']):.3f} ± {float(best['sd']):.3f}"
    page = swept[1]["report"].read_text()
    assert page.index(f"<b>{cell}</b>") < page.index('id="summary"')
    latex = (files / "methods.tex").read_text()
    assert rf"\textbf{{{cell.replace('±', 'PM')}}}".replace("PM", r"$\pm$") in latex
    assert r"Slow \& sure &" in latex
    assert (files / "best-open.csv").exists()


class WithAlarms(LinearClassifier):
    def test_step(self, batch, batch_idx):
        # Each seed is harder than any method's lead.
        alarms = 1 + 9 * torch.initial_seed() + self.hparams.weight_decay
        self.log("test_false_alarms", 1e-5 * alarms)


def test_a_missing_seed_a_small_metric_and_a_greek_name_leave_the_table_right(tmp_path):
    study = STUDY.partition("  method:")[0].replace("[0, 1, 2]", "[0, 1]").replace("FedAvg", "λ")
    study += "  method: {λ: {}, Worse: {model.weight_decay: 0.5}}"
    (tmp_path / "study.yaml").write_text(study, "utf-8")
    found = fedmental.sweep(tmp_path / "study.yaml", {"model": WithAlarms}, out=tmp_path / "out")
    shutil.rmtree(tmp_path / "out" / found["runs"][-1]["folder"])
    fedmental.report(tmp_path / "out")
    lines = (tmp_path / "out/report-files/methods.tex").read_text("utf-8").splitlines()
    (best,), (worse,) = ([one for one in lines if one.startswith(name)] for name in ("$", "Worse"))
    assert best.startswith(r"$\lambda$ &") and r"\textbf{5.50e-05" in best
    assert worse.startswith("Worse (1 seed) &") and "& 1.50e-05 &" in worse


@pytest.mark.parametrize(("value", "name"), [("null", "null"), ("8", "8"), ("0.5", "0.5")])
def test_any_value_of_a_grid_can_be_the_baseline(tmp_path, value, name):
    text = f"baseline: {value}\nconfigs: [posts/dp]\ngrid: {{privacy.epsilon: [null, 8, 0.5]}}"
    (path := tmp_path / "study.yaml").write_text(text)
    study, _ = load_study(path)
    found = baselines(study.baseline, list(points_of(study, tmp_path)), path)
    assert set(found.values()) == {f"posts/dp, epsilon {name}"}
    path.write_text("configs: [posts/dp]\ngrid: {noise: {off: {}, on: {}}}")
    with pytest.raises(fedmental.InputError, match="in quotes"):
        load_study(path)


def against(baseline, **study):
    return baselines(baseline, list(points_of(Study(**study), Path())), Path("study.yaml"))


def test_a_method_takes_the_baseline_at_its_own_place_in_the_grid():
    grid = {"sites.label_skew": [0.1, 10], "model.learning_rate": [1, 2]}
    found = against(
        "posts/fedavg",
        configs=["posts/fedavg", "posts/fedopt"],
        grid=grid,
        tune=["model.learning_rate"],
    )
    assert found["posts/fedopt, label_skew 10"] == "posts/fedavg, label_skew 10"
    assert len(found) == 4
    grid = {"strategy": ["strategies.FedAvg", "strategies.FedOpt"]}
    assert set(against("fedavg", configs=["posts/dp"], grid=grid).values()) == {
        "posts/dp, strategy strategies.FedAvg"
    }


def test_a_baseline_that_is_missing_or_unclear_is_refused():
    with pytest.raises(fedmental.InputError, match="none of its settings"):
        against("posts/dp", configs=["posts/fedavg"])
    blocks = [{"configs": ["posts/linear"]}, {"configs": ["posts/dp"], "grid": {"seed": [1, 2]}}]
    with pytest.raises(fedmental.InputError, match="unclear"):
        against("posts/dp", blocks=blocks)


def test_blocks_that_differ_only_in_options_get_different_names():
    blocks = [{"configs": ["posts/dp"], "options": {"privacy.epsilon": one}} for one in (1, 8)]
    assert list(against("epsilon 1", blocks=blocks)) == [
        "posts/dp, epsilon 1",
        "posts/dp, epsilon 8",
    ]


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_holm_is_statsmodels(ps):
    assert holm(ps) == pytest.approx(list(multipletests(ps, method="holm")[1]))


def test_a_csv_has_one_number_in_a_cell():
    rows = [
        ["1 to 2", "0.500 ± 0.100", "-0.1 (-0.2 to 0.3)", "1 (simulated)", "1,200", "12%"],
        ["n/a", "withheld", "10.5 to 12.5", "n/a", "2.5 MB", "<0.001"],
    ]
    headings, *found = as_numbers(["Run", *"ABCDE"], rows, {"Run"})
    first, second = ({k: v for k, v in zip(headings, row, strict=True) if v} for row in found)
    assert list(first.values()) == ["1 to 2", 0.5, 0.1, -0.1, -0.2, 0.3, 1, "simulated", 1200, 0.12]
    sizes = as_numbers(["Train / test", "Cases"], [["7 / 3", "1 of 3"]], ())
    assert sizes == [("Train", "test", "Cases", "Cases, of"), (7, 3, 1, 3)]
    assert second == {
        "Run": "n/a",
        "A, note": "withheld",
        "B, low": 10.5,
        "B, high": 12.5,
        "D": 2_500_000,
        "E": 0.001,
        "E, note": "or less",
    }
