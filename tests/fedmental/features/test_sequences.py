"""Histories as sequences, from the file to every setting, and early detection."""

import random
import re
import sys
from types import ModuleType

import pyarrow
import pytest
import torch

import fedmental
from fedmental.config.parsing import load_config
from fedmental.data.corpus import User
from fedmental.features.posts import feature_arguments, featurise
from lightning_modules import SequenceClassifier
from tests.support import ROOT

SMALL = {"features.buckets": 64, "model.width": 16, "wandb.mode": "disabled"}
USERS = [
    User("", "", ("a", "bb", "ccc"), times=(1.6e9, 1.6e9 + 60, 1.6e9 + 86_400)),
    User("", "", ("dddd",)),
]


class Length:
    num_features = 1

    def __call__(self, texts):
        (text,) = texts
        return [len(text)]


def histories(users, prefix="u"):
    """Everybody writes the same posts. Only those at risk are sad after they were happy."""
    generator, rows = random.Random(0), []
    for user in range(users):
        posts = ["sad", "happy"][:: -1 if user % 2 else 1]
        for _ in range(generator.randrange(3)):
            posts.insert(generator.randint(1, len(posts)), f"filler{generator.randrange(999)}")
        rows += [
            {
                "user_id": f"{prefix}{user}",
                "text": post,
                "label": user % 2,
                "date": f"2024-01-0{day}",
            }
            for day, post in enumerate(posts, 1)
        ]
    generator.shuffle(rows)
    return pyarrow.Table.from_pylist(rows)


def test_a_sequence_has_each_posts_vector_a_mask_and_days():
    options = {"features.class_path": Length}
    batch = featurise(USERS, load_config("posts/sequence", options)).take([1, 0])
    assert batch["posts"].squeeze(-1).tolist() == [[4, 0, 0], [1, 2, 3]]
    assert batch["mask"].tolist() == [[True, False, False], [True, True, True]]
    torch.testing.assert_close(batch["times"], torch.tensor([[0, 0, 0], [0, 1 / 1440, 1]]))
    latest = featurise(USERS, load_config("posts/sequence", options | {"features.max_posts": 2}))
    assert latest.take([0])["posts"].ravel().tolist() == [2, 3]


def test_an_encoder_reads_each_post_alone(tiny_encoder):
    config = load_config("posts/sequence", {"features.encoder": tiny_encoder})
    texts = ("the quick brown fox", "dog")
    inputs = featurise([User("", "", texts), User("", "", texts[::-1])], config)
    forwards, backwards = inputs.take([0, 1])["posts"]
    assert forwards.shape == (2, feature_arguments(config)["num_features"])
    assert not torch.allclose(forwards, backwards)
    torch.testing.assert_close(forwards, backwards.flip(0))


def test_padding_changes_nothing_and_times_do():
    torch.manual_seed(0)
    model = SequenceClassifier(4, 3)
    padded = {
        "posts": torch.randn(2, 7, 4),
        "mask": torch.arange(7) < torch.tensor([[3], [7]]),
        "times": torch.rand(2, 7).cumsum(1),
    }
    alone = {name: part[:1, :3] for name, part in padded.items()}
    torch.testing.assert_close(model(padded)[:1], model(alone))
    assert not torch.allclose(model(alone), model(alone | {"times": alone["times"] * 50}))


def test_order_alone_is_learnt_and_the_first_post_is_scored(tmp_path):
    options = SMALL | {"data.path": histories(160), "trainer.epochs": 12}
    options |= {"trainer.batch_size": 16, "data.labels": [1, 0]}
    result = fedmental.run("posts/sequence", options, out=tmp_path / "run")
    assert result["test"]["auroc"] > 0.95 and result["classes"] == ["1", "0"]

    new = histories(40, "new")
    export = fedmental.export(tmp_path / "run", out=tmp_path / "model", no_guarantee=True)
    rows = fedmental.predict(export, new.drop_columns("label"))
    assert all(int(row["id"][3:]) % 2 == int(row["prediction"]) for row in rows)
    early = fedmental.evaluate(export, new, first_posts=1)
    first_days = new.filter([day.as_py() == "2024-01-01" for day in new["date"]])
    assert early["calibration"] == fedmental.evaluate(export, first_days)["calibration"]
    assert early["calibration"] != fedmental.evaluate(export, new)["calibration"]
    own = fedmental.evaluate(tmp_path / "run", options["data.path"], first_posts=1)
    assert own["people"] == result["counts"]["test"] and own["first_posts"] == 1
    with pytest.raises(fedmental.InputError, match="first_posts"):
        fedmental.evaluate(export, new, first_posts=0)
    with pytest.raises(fedmental.InputError, match="not explained"):
        fedmental.explain(tmp_path / "run")


def test_an_export_reads_the_times_and_speaker_that_its_run_was_told_of(tmp_path, caplog):
    table = histories(60).rename_columns({"date": "when"})
    table = table.append_column("who", [["AB"[at % 3 > 0] for at in range(len(table))]])
    options = {"data.time_column": "when", "data.speaker_column": "who", "data.speaker": "B"}
    options |= SMALL | {"data.path": table, "trainer.epochs": 1}
    fedmental.run("posts/sequence", options, out=tmp_path / "run")
    export = fedmental.export(tmp_path / "run", out=tmp_path / "model", no_guarantee=True)
    assert fedmental.predict(export, table) == fedmental.predict(tmp_path / "run", table)
    assert "have no times" not in caplog.text
    fedmental.predict(export, table, {"data.time_column": "none"})
    assert "have no times" in caplog.text


def test_a_data_modules_batch_is_a_runs():
    data = fedmental.datamodule("posts/sequence", SMALL | {"data.path": histories(60)})
    inputs, labels = next(iter(data.test_dataloader()))
    assert inputs["mask"].dtype == torch.bool and not inputs["mask"].all()
    days = torch.arange(inputs["mask"].shape[1]) * inputs["mask"]
    torch.testing.assert_close(inputs["times"], days.float())
    assert SequenceClassifier(**data.model_arguments)(inputs).shape == (len(labels), 2)


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["centralized", "federated"])
def test_a_private_run_on_sequences_passes_its_audit(tmp_path, setting):
    options = SMALL | {"data.path": histories(60), "data.labels": [0, 1], "setting": setting}
    options |= {"trainer.epochs": 2, "federation.rounds": 3, "privacy.epsilon": 8}
    fedmental.run("posts/sequence", options, out=tmp_path)
    found = fedmental.audit(tmp_path)
    assert 0 < found["sensitivity_ratio"] <= 1.001
    assert found["export_changes"] and not found["export_differences"]


@pytest.mark.slow
def test_the_manuals_ordinal_model_runs_in_every_setting(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "how-to" / "own-data.md").read_text("utf-8")
    section = page.partition("## A model over sequences of posts")[2]
    code, script = re.findall(r"(?ms)^```python\n(.*?)^```", section)[:2]
    assert len((code + script).splitlines()) < 40
    levels = ["none", "mild", "severe"]
    rows = [f"u{n},{levels[n % 3]} words,{levels[n % 3]},{t}" for n in range(90) for t in (2, 1)]
    (tmp_path / "posts.csv").write_text("\n".join(["user_id,text,label,time", *rows]))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "ordinal", module := ModuleType("ordinal"))
    exec(code, vars(module))
    printed = []
    exec(script, {"print": printed.append})
    central, federated, private = printed
    assert central["mae"] == 0 and federated["mae"] < 0.5 and "mae" in private
