"""People with the same inputs get exactly the same score, whatever their place in a batch."""

import random

import pytest
import torch
from sklearn.metrics import average_precision_score

import fedmental
from lightning_modules import CentredClassifier, LinearClassifier, LoraLanguageModel
from tests.support import ROOT, read_csv, write_csv

STORED = ROOT / "tests" / "stored"
KINDS = 3


@pytest.fixture(autouse=True)
def _a_processor_that_rounds_by_place(monkeypatch):
    """Only some processors do, so the models are made to on all of them."""

    def by_place(real):
        def rounded(self, inputs):
            logits = real(self, inputs)
            return logits * (1 + 1e-6 * torch.arange(len(logits))[:, None])

        return rounded

    for model, name in (
        (LinearClassifier, "forward"),
        (CentredClassifier, "forward"),
        (LoraLanguageModel, "answer_logits"),
    ):
        monkeypatch.setattr(model, name, by_place(getattr(model, name)))


def people(task, prefix, count):
    """A header, and a row a person. Their inputs are of three kinds, in no order."""
    chance = random.Random(prefix)
    rows = [["user_id", "text", "label"]]
    if task == "surveys":
        rows = [["id", "workload", "conflict", "exhaustion", "overtime", "quitting", "burnout"]]
    for at in range(count):
        kind = chance.randrange(KINDS)
        is_ill = chance.random() < (kind + 1) / (KINDS + 1)
        if task == "posts":
            text = ("I sleep well", "The bus is late", "I am tired. I feel alone.")[kind]
            rows.append([f"{prefix}{at}", text, "depression" if is_ill else "control"])
        else:
            level = ("low", "medium", "high")[kind]
            rows.append([f"{prefix}{at}", *[level] * 3, 5, "no", "yes" if is_ill else "no"])
    return rows


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("posts/centralized", {"features.buckets": 64}),
        ("posts/frozen", {"features.encoder": STORED / "format-3/bert", "features.projection": 7}),
        ("surveys/linear", {}),
        ("surveys/lora", {"prompts.model": STORED / "format-2/llama", "data.train_samples": 8}),
    ],
)
def test_equal_people_tie_in_a_run_and_in_new_files(config, options, tmp_path):
    task = config.partition("/")[0]
    score = "score_depression" if task == "posts" else "score_yes"
    own = {"data.path": write_csv(tmp_path / "old.csv", people(task, "old", 90))}
    if task == "surveys":
        own |= {"data.schema": "synthetic-office", "prompts.max_new_tokens": 1}
    fedmental.run(config, options | own | {"trainer.epochs": 2}, out=tmp_path / "run")
    new = write_csv(tmp_path / "new.csv", people(task, "new", 37))

    assert len({row[score] for row in read_csv(tmp_path / "run" / "predictions.csv")}) == KINDS
    risks = [row[score] for row in fedmental.predict(tmp_path / "run", new)]
    assert len(set(risks)) == KINDS
    is_ill = [row[-1] in ("depression", "yes") for row in people(task, "new", 37)[1:]]
    assert fedmental.evaluate(tmp_path / "run", new)["test"]["auprc"] == pytest.approx(
        average_precision_score(is_ill, risks)
    )
