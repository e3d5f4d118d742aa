"""Runs on synthetic data that are never regenerated: every release must read them."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

import fedmental
from fedmental.config.parsing import load_config
from fedmental.data.posts.loading import load_corpus
from tests.support import ROOT, assert_same_model, made_up_posts, read_csv, saved_weights, write_csv


@pytest.mark.parametrize("name", ["format-1", "format-1-markers", "format-1-survey"])
def test_a_stored_run_still_opens(name, tmp_path):
    stored = shutil.copytree(ROOT / "tests" / "stored" / name, tmp_path / "run")
    score = "probability" if name.endswith("survey") else "score_treatment"
    predicted = fedmental.predict(stored, next(stored.glob("new-*.csv")))
    assert [row[score] for row in predicted] == pytest.approx(
        [float(row[score]) for row in read_csv(stored / "expected.csv")], abs=1e-5
    )
    page = fedmental.report(stored).read_text()
    assert "At epsilon" in page
    assert "holds only if the partition is public" in page
    again = fedmental.run(stored / "config.yaml", out=tmp_path / "again")
    # Adam turns another processor's rounding into whole steps, so a survey's weights may differ.
    if again["task"] == "posts":
        assert_same_model(stored, tmp_path / "again", atol=1e-4)


@pytest.mark.parametrize("name", ["fedopt", "dp-sgd", "centralized", "distributed", "survey"])
def test_a_stored_checkpoint_resumes_to_the_model_of_an_unbroken_run(name, tmp_path):
    stored = shutil.copytree(ROOT / "tests/stored/format-1-stopped" / name, tmp_path / "run")
    result = fedmental.run(stored / "config.yaml", resume=True)
    assert result["steps"]["done"] > 1
    expected = load_file(stored / "unbroken.safetensors")
    atol = 1e-2 if name == "survey" else 1e-4
    torch.testing.assert_close(saved_weights(stored), expected, rtol=0, atol=atol)


def test_a_stored_config_reads_placeholders_as_it_did(tmp_path):
    """Or its data would have another checksum, and the run could not be resumed or audited."""
    path = write_csv(tmp_path / "a.csv", [*made_up_posts(), ["person000", "[removed]", "control"]])
    stored = load_config(ROOT / "tests/stored/format-1/config.yaml", {"data.path": path})
    today = load_config("posts/centralized", {"data.path": path})
    counts = [len(load_corpus(config.data).users[0].posts) for config in (stored, today)]
    assert counts == [3, 2]
