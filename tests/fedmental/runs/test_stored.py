"""Runs on synthetic data that are never regenerated: every release must read them."""

import shutil

import pytest

import fedmental
from tests.support import ROOT, assert_same_model, read_csv


@pytest.mark.parametrize("name", ["format-1", "format-1-markers", "format-1-survey"])
def test_a_stored_run_still_opens(name, tmp_path):
    stored = shutil.copytree(ROOT / "tests" / "stored" / name, tmp_path / "run")
    score = "probability" if name.endswith("survey") else "score_treatment"
    predicted = fedmental.predict(stored, next(stored.glob("new-*.csv")))
    assert [row[score] for row in predicted] == pytest.approx(
        [float(row[score]) for row in read_csv(stored / "expected.csv")], abs=1e-5
    )
    assert "At epsilon" in fedmental.report(stored).read_text()
    again = fedmental.run(stored / "config.yaml", out=tmp_path / "again")
    # Adam turns another processor's rounding into whole steps, so a survey's weights may differ.
    if again["task"] == "posts":
        assert_same_model(stored, tmp_path / "again", atol=1e-4)
