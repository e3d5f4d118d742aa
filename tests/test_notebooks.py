import json
import sys

import pytest

from tests.support import ROOT

EXPECTED = {
    "first_steps": "posts/dp",
    "privacy_trade_off": "Top words by class",
    "split_learning": "Answers read",
    "your_own": "At epsilon 8",
}


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda p: p.stem)
def test_the_notebook_runs(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    cells = json.loads(path.read_text())["cells"]
    assert not any(cell.get("outputs") for cell in cells)
    names = {}
    for cell in cells:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert EXPECTED[path.stem] in names["page"].read_text()
