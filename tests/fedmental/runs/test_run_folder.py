import json
import re
import stat

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import fedmental
from fedmental import InputError
from fedmental.metrics.predictions import Predictions
from fedmental.metrics.scores import score
from tests.support import assert_same_model, made_up_posts, read_csv, saved_weights, write_csv


def test_scores_recompute_from_the_predictions_with_scikit_learn(small_run):
    options = {"data.synthetic_users": 200, "features.buckets": 512, "trainer.epochs": 200}
    folder, result = small_run("posts/centralized", options)
    assert json.loads((folder / "result.json").read_text()) == result
    assert result["counts"] == {"train": 137, "validation": 21, "test": 42}
    rows = read_csv(folder / "predictions.csv")
    assert list(rows[0])[:5] == ["id", "label", "prediction", "score_control", "score_treatment"]
    truth = [row["label"] == "treatment" for row in rows]
    guesses = [row["prediction"] == "treatment" for row in rows]
    risks = [float(row["score_treatment"]) for row in rows]
    assert result["test"] == pytest.approx(
        {
            "macro_f1": metrics.f1_score(truth, guesses, average="macro"),
            "macro_recall": metrics.recall_score(truth, guesses, average="macro"),
            "accuracy": metrics.accuracy_score(truth, guesses),
            "at_risk_recall": metrics.recall_score(truth, guesses),
            "sensitivity": metrics.recall_score(truth, guesses),
            "specificity": metrics.recall_score(truth, guesses, pos_label=False),
            "at_risk_precision": metrics.precision_score(truth, guesses),
            "auroc": metrics.roc_auc_score(truth, risks),
            "auprc": metrics.average_precision_score(truth, risks),
        }
    )
    share = np.mean(truth)  # Most training users are at risk.
    assert result["constant"]["macro_f1"] == pytest.approx(share / (1 + share))
    assert result["test"]["macro_f1"] > result["constant"]["macro_f1"] + 0.15


@given(st.integers(0, 10**6), st.integers(3, 5))
def test_many_class_scores_match_scikit_learn(seed, classes):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.cat([torch.arange(classes), torch.randint(classes, (15,), generator=generator)])
    probabilities = torch.randn(len(labels), classes, generator=generator).double().softmax(dim=1)
    guesses = probabilities.argmax(dim=1)
    names = tuple("abcde"[:classes])
    columns = {
        "truth": labels.numpy(),
        "prediction": guesses.numpy(),
        "probabilities": probabilities.numpy(),
    }
    scores = score([Predictions("", names, (), columns)])
    assert scores["macro_f1"] == pytest.approx(metrics.f1_score(labels, guesses, average="macro"))
    assert scores["auroc"] == pytest.approx(
        metrics.roc_auc_score(labels, probabilities, multi_class="ovr")
    )
    assert scores["at_risk_recall"] is None
    grouped = score([Predictions("", names, names[:2], columns)])
    assert grouped["at_risk_recall"] == pytest.approx(metrics.recall_score(labels < 2, guesses < 2))


@pytest.mark.parametrize("config", ["posts/centralized", "posts/dp-paper", "posts/dp-sgd"])
def test_the_stored_config_repeats_the_run(small_run, config, tmp_path):
    first, result = small_run(config, {"seed": 4, "trainer.batch_size": 8})
    again = fedmental.run(first / "config.yaml", out=tmp_path / "again")
    assert_same_model(first, tmp_path / "again", atol=0)
    assert (again["name"], again["test"]) == (config, result["test"])


def test_every_setting_tests_the_same_users(small_run):
    def tested(config, seed=0):
        return [
            row["id"] for row in read_csv(small_run(config, {"seed": seed})[0] / "predictions.csv")
        ]

    assert tested("posts/centralized") == tested("posts/fedopt") == tested("posts/dp-fedavg")
    assert tested("posts/centralized") != tested("posts/centralized", seed=1)


def test_a_secure_run_does_not_repeat_or_give_cohort_sizes(small_run):
    options = {"privacy.noise": "secure", "federation.fraction": 0.7}
    (first, result), (second, _) = (small_run("posts/dp-fedavg", options) for _ in range(2))
    assert not torch.equal(*(saved_weights(folder)["linear.bias"] for folder in (first, second)))
    assert result["privacy"]["noise"] == "secure"
    assert {key for key, value in result["cost"].items() if value is not None} == {"train_seconds"}


def test_a_run_folder_is_private_and_holds_no_text_or_ids(small_run, tmp_path, capfd):
    path = write_csv(tmp_path / "clinic.csv", made_up_posts())
    folder, _ = small_run("posts/dp-fedavg", {"data.path": path, "wandb.mode": "offline"})
    fedmental.report(folder)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    stored = b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())
    assert not re.search(
        rb"quokka|zeppelin|person\d", stored + "".join(capfd.readouterr()).encode()
    )
    (would_be_sent,) = folder.glob("wandb/offline-run-*/*.wandb")
    assert b"validation_macro_f1" in would_be_sent.read_bytes()
    assert b"clinic" not in would_be_sent.read_bytes()


def test_wandb_gets_one_run_with_every_round_and_the_final_tables(small_run):
    from wandb.proto.wandb_internal_pb2 import Record

    folder, result = small_run("posts/dp-fedavg", {"wandb.mode": "offline"})
    (path,) = folder.glob("wandb/offline-run-*/*.wandb")
    # After a 7-byte file header, each record has a checksum, a length and a type.
    content, at, records = path.read_bytes(), 7, []
    while at < len(content):
        end = at + 7 + int.from_bytes(content[at + 4 : at + 6], "little")
        records.append(Record.FromString(content[at + 7 : end]))
        at = end
    history = [
        {item.key or ".".join(item.nested_key): item.value_json for item in record.history.item}
        for record in records
        if record.HasField("history")
    ]
    assert [row["round"] for row in history if "simulated_epsilon" in row] == ["1", "2", "3"]
    assert "round" in {record.metric.step_metric for record in records}
    (table,) = folder.glob("wandb/offline-run-*/files/media/table/scores*")
    table = json.loads(table.read_text())
    row = dict(zip(table["columns"], table["data"][0], strict=True))
    assert row == {"answers": "test", **result["test"]}


def test_merged_corpora_are_scored_by_source_beside_a_guess_from_the_source(small_run, tmp_path):
    paths = [
        write_csv(tmp_path / "clinic.csv", made_up_posts(50, ("1", "1", "1", "1", "0"), "a")),
        write_csv(tmp_path / "street.csv", made_up_posts(50, ("no", "no", "no", "no", "yes"), "b")),
    ]
    folder, result = small_run(
        "posts/centralized", {"data.path": paths, "data.partition": "stratified"}
    )
    assert result["source_only"]["macro_f1"] == pytest.approx(0.8)
    assert result["constant"]["macro_f1"] == pytest.approx(1 / 3)
    for name, scores in result["by_source"].items():
        rows = [row for row in read_csv(folder / "predictions.csv") if row["source"] == name]
        assert scores["users"] == len(rows) == 10
        right = np.mean([row["label"] == row["prediction"] for row in rows])
        assert scores["test"]["accuracy"] == pytest.approx(right)
    fedmental.report(folder)
    table = {row["Run"]: row for row in read_csv(folder / "report-files" / "scores-posts.csv")}
    assert table["guess from source"]["Macro-F1"] == "0.8"
    assert "street.csv" in (folder / "report-files" / "parts.csv").read_text()


def test_a_run_never_overwrites_another(small_run, tmp_path, monkeypatch):
    folder, _ = small_run("posts/centralized")
    before = (folder / "result.json").read_bytes()
    with pytest.raises(InputError, match="never overwritten"):
        fedmental.run("posts/centralized", out=folder)
    assert (folder / "result.json").read_bytes() == before
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        fedmental.run(folder / "config.yaml")
    assert len(list(tmp_path.glob("runs/posts-centralized-*/result.json"))) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data.path": "absent.csv"}, "no such file"),
        ({"model.learning_rate": -1}, "learning_rate must be above 0"),
        ({"model": "lightning_modules.EncoderClassifier"}, "--features.kind suits"),
        ({"strategy.server_learning_rate": 0}, "server_learning_rate must be above 0"),
    ],
)
def test_refused_input_leaves_no_folder(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        fedmental.run("posts/fedavg", options | {"data.synthetic_users": 30}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_predict_scores_new_users_and_their_text_stays_text(small_run, tmp_path):
    train = write_csv(tmp_path / "train.csv", made_up_posts(60, ("=calm", "low", "worse")))
    folder, result = small_run("posts/centralized", {"data.path": train, "trainer.epochs": 50})
    assert result["test"]["macro_f1"] == 1
    rows = [["who", "Post"], ["007", "ccc @someone"], ["=1+1", "aaa"], ["-5", "bbb"]]
    new = write_csv(tmp_path / "new.csv", rows, delimiter=";")
    predicted = fedmental.predict(
        folder, new, {"data.user_column": "who"}, out=tmp_path / "out.csv"
    )
    assert [row["id"] for row in predicted] == ["007", "=1+1", "-5"]
    written = [(row["id"], row["prediction"]) for row in read_csv(tmp_path / "out.csv")]
    assert written == [("007", "worse"), ("'=1+1", "'=calm"), ("-5", "low")]
    with pytest.raises(InputError, match="already exists"):
        fedmental.predict(folder, train, out=train)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("result.json", '{"format": 99}', "Upgrade FedMental"),
        ("result.json", '{"format": 1}', "damaged"),
        ("result.json", "{", "damaged"),
        ("model.safetensors", "", "model.safetensors: damaged"),
    ],
)
def test_a_damaged_or_newer_run_is_refused(small_run, tmp_path, name, content, message):
    folder, _ = small_run("posts/centralized")
    (folder / name).write_text(content)
    with pytest.raises(InputError, match=message):
        fedmental.predict(folder, write_csv(tmp_path / "new.csv", made_up_posts(2)))
