import json
import runpy

import pytest

from tests.support import ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def outputs_of(notebook):
    return [output for cell in notebook["cells"] for output in cell.get("outputs", [])]


@each_notebook
def test_a_notebook_is_stored_executed_with_a_plot_and_no_local_path(path):
    notebook = json.loads(path.read_text())
    code = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    assert any("image/png" in output.get("data", {}) for output in outputs_of(notebook))
    assert "/tmp/" not in path.read_text().replace("image/png", "")
    assert "synthetic" in path.read_text()


@pytest.mark.slow
@each_notebook
def test_a_notebook_runs_on_loopback_and_warns_of_no_deprecation(path, tmp_path, monkeypatch):
    log = tmp_path / "network.log"
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests" / "network_guard"))
    monkeypatch.setenv("NETWORK_LOG", str(log))
    notebook = runpy.run_path(str(ROOT / "docs" / "tools" / "notebooks.py"))["executed"](path)
    assert "deprecat" not in str([one.get("text") for one in outputs_of(notebook)]).lower()
    assert "REFUSED" not in log.read_text()
