import json
import os
import subprocess
import sys

import pytest

from tests.support import ROOT

EXPECTED = {
    "add_a_strategy": "At epsilon 8",
    "first_steps": "posts/dp",
    "joining": "Does joining help",
    "privacy_trade_off": "Top words by class",
    "split_learning": "Answers read",
    "your_own": "At epsilon 8",
}
WITH_RAY = "trainer_then_flower"
SLOW = ("add_a_strategy", "privacy_trade_off", "split_learning")
NAMES = sorted(path.stem for path in (ROOT / "notebooks").glob("*.ipynb"))


def code_of(name):
    cells = json.loads((ROOT / "notebooks" / f"{name}.ipynb").read_text())["cells"]
    assert not any(cell.get("outputs") for cell in cells)
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] if name in SLOW else [])
        for name in NAMES
        if name != WITH_RAY
    ],
)
def test_the_notebook_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    names = {}
    for cell in code_of(name):
        exec(cell, names)
    assert EXPECTED[name] in names["page"].read_text()


@pytest.mark.slow
def test_a_stock_simulation_learns_as_a_trainer_does_and_stays_on_loopback(tmp_path):
    keep = "import json; json.dump([spent, pooled, federated, constant], open('scores.json', 'w'))"
    log = tmp_path / "network.log"
    guarded = {"PYTHONPATH": str(ROOT / "tests" / "network_guard"), "NETWORK_LOG": str(log)}
    command = [sys.executable, "-c", "\n".join([*code_of(WITH_RAY), keep])]
    subprocess.run(command, cwd=tmp_path, env=os.environ | guarded, check=True, timeout=400)
    spent, *scores = json.loads((tmp_path / "scores.json").read_text())
    assert spent == pytest.approx(8, rel=0.01)
    pooled, federated, constant = (one["test_macro_f1"] for one in scores)
    assert min(pooled, federated) > constant + 0.2
    assert federated == pytest.approx(pooled, abs=0.1)
    assert log.read_text().count("started") > 1
    assert "REFUSED" not in log.read_text()
