"""Rare classes, operating points and folds, in whole runs on made-up people."""

import json
import random

import numpy as np
import pytest

import fedmental
from fedmental import InputError
from strategies import Randomness, central_plan
from tests.fedmental.runs.test_resume import with_a_disk_that_fills
from tests.made_up_surveys import made_up_survey, write_survey
from tests.strategies.test_accounting import recomputed
from tests.support import assert_same_model, made_up_posts, read_csv, saved_weights, write_csv

WORDS = [first + last for first in "abcdefgh" for last in "xyz"]
LONGER = {"trainer.epochs": 15, "federation.rounds": 15}


@pytest.fixture(scope="module")
def rare(tmp_path_factory):
    """One user in ten is at risk, and says `tired` somewhat more often."""
    generator, rows = random.Random(0), [["user", "text", "label"]]
    for number in range(500):
        at_risk = number % 10 == 0
        tired = ["tired"] * generator.choice([1, 2, 3] if at_risk else [0, 0, 0, 0, 0, 1])
        rows.append([number, " ".join(generator.choices(WORDS, k=20) + tired), int(at_risk)])
    return {"data.path": write_csv(tmp_path_factory.mktemp("rare") / "rare.csv", rows)}


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("posts/centralized", {}),
        ("posts/fedavg", {}),
        ("posts/dp-fedavg", {"privacy.epsilon": 20}),
        ("posts/dp-fedavg", {"privacy.epsilon": 50, "privacy.trust": "distributed"}),
    ],
)
def test_default_configs_find_a_rare_class_and_predict_repeats_them(
    small_run, rare, config, options
):
    folder, result = small_run(config, rare | LONGER | options)
    assert result["test"]["macro_f1"] > result["constant"]["macro_f1"] + 0.15
    tested = read_csv(folder / "predictions.csv")
    assert np.mean([float(row["score_1"]) for row in tested]) == pytest.approx(0.1, abs=0.06)
    predicted = {
        round(row["score_1"], 6): row["prediction"]
        for row in fedmental.predict(folder, rare["data.path"])
    }
    assert all(predicted[round(float(row["score_1"]), 6)] == row["prediction"] for row in tested)
    (folder / "decision.json").unlink()
    with pytest.raises(InputError, match=r"decision\.json: missing"):
        fedmental.predict(folder, rare["data.path"])


def test_balanced_weights_on_paper_and_for_clients_of_one_example(small_run, rare):
    once = rare | {"trainer.epochs": 1, "federation.rounds": 1, "federation.fraction": 1.0}
    pooled, result = small_run("posts/centralized", once)
    assert_same_model(pooled, small_run("posts/fedavg", once)[0])
    # At zero weights each class pulls the bias equally hard, and equal weights would not.
    assert saved_weights(pooled)["linear.bias"].abs().max() < 1e-5
    share = result["class_counts"]["label"]["train"]["1"] / result["counts"]["train"]
    plain, _ = small_run("posts/fedavg", once | {"trainer.class_weights": "none"})
    assert saved_weights(plain)["linear.bias"][1] == pytest.approx(2 * (share - 0.5), abs=1e-5)


def test_a_private_count_of_the_classes_is_in_the_ledger_and_is_drawn_once(
    rare, tmp_path, monkeypatch
):
    options = rare | {"privacy.noise": "secure", "federation.rounds": 3, "features.buckets": 16}
    options["trainer.class_weights"] = "balanced"
    stops = with_a_disk_that_fills(monkeypatch, "posts/dp-fedavg", options, tmp_path)
    (weights,) = {tuple(stored["settled"]["class_weights"]) for stored in stops if stored}
    assert weights[0] < 0.5 < weights[1] == 1
    releases = json.loads((tmp_path / "result.json").read_text())["privacy"]["releases"]
    assert [one["count"] for one in releases] == [1, 3]
    assert 0.99 < recomputed(releases) <= 1


def test_the_noise_on_the_count_is_the_ledgers():
    budget = {"epsilon": 1, "delta": 1e-5, "clip_norm": 1, "randomness": Randomness(0)}
    plan = central_plan(users=9, fraction=1, rounds=2, count_share=0.05, **budget)
    declared = plan.ledger_after(0).releases[0].noise_multiplier
    assert plan.noisy_counts(np.zeros(20_000)).std() == pytest.approx(declared, rel=0.02)


def test_a_specificity_is_stored_and_used(small_run, rare):
    low, high = (
        small_run("posts/centralized", rare | LONGER | {"decision.specificity": target})[1]
        for target in (0.5, 0.95)
    )
    assert low["decision"] == {"label": "specificity"}
    assert low["test"]["specificity"] == pytest.approx(0.5, abs=0.2)
    assert high["test"]["specificity"] == pytest.approx(0.95, abs=0.08)


def test_a_target_needs_to_know_who_is_at_risk(small_run, tmp_path):
    path = write_csv(tmp_path / "a.csv", made_up_posts(labels=("tea", "coffee")))
    with pytest.raises(InputError, match=r"--data\.at_risk"):
        small_run("posts/centralized", {"data.path": path, "decision.sensitivity": 0.8})


@pytest.mark.parametrize("monitor", ["auroc", "auprc"])
def test_ranking_scores_can_be_monitored(small_run, survey_run, monitor):
    options = {"stopping.monitor": monitor, "trainer.epochs": 4}
    for folder, result in (
        small_run("posts/centralized", options),
        survey_run("surveys/ft-transformer", options | {"data.validation_samples": 40}),
    ):
        scores = [float(row[f"validation_{monitor}"]) for row in read_csv(folder / "metrics.csv")]
        assert result["steps"]["kept"] == 1 + np.argmax(scores)


def test_a_rare_survey_outcome(survey_run, tmp_path):
    rows = made_up_survey("synthetic-office", 700)
    for row in rows:
        row["burnout"] = "yes" if row["workload"] == row["conflict"] == "high" else "no"
    options = dict.fromkeys(f"data.{side}_samples" for side in ("train", "validation", "test"))
    options |= {"data.path": write_survey(tmp_path / "a.csv", rows), "trainer.epochs": 2}
    options |= {"data.schema": "synthetic-office", "decision.sensitivity": 0.8}
    folder, result = survey_run("surveys/ft-transformer", options)
    assert result["decision"] == {"synthetic-office/burnout": "sensitivity"}
    assert result["test"]["sensitivity"] > 0.6 < result["test"]["specificity"]
    assert {"score_no", "score_yes"} <= read_csv(folder / "predictions.csv")[0].keys()


@pytest.mark.parametrize("partition", ["keyed", "stratified"])
@pytest.mark.parametrize("task", ["posts", "surveys"])
def test_folds_test_everyone_once(small_run, survey_run, partition, task):
    options = {"data.folds": 3, "data.partition": partition, "trainer.epochs": 1}
    options |= {"data.synthetic_users": 60, "data.test_samples": None}
    tested = []
    for fold in range(3):
        own = options | {"data.fold": fold}
        if task == "posts":
            folder, result = small_run("posts/centralized", own)
        else:
            own["data.schema"] = "synthetic-office"
            folder, result = survey_run("surveys/ft-transformer", own)
        assert (result["folds"], result["fold"]) == (3, fold)
        tested += [row["id"] for row in read_csv(folder / "predictions.csv")]
    assert len(tested) == len(set(tested)) == 60


def test_a_corpus_that_is_left_out_is_tested_and_never_trained_on(small_run, tmp_path):
    north = write_csv(tmp_path / "north.csv", made_up_posts(40, prefix="a"))
    south = write_csv(tmp_path / "south.csv", made_up_posts(12, prefix="b"))
    folder, result = small_run(
        "posts/centralized", {"data.path": [north, south], "data.left_out": "South"}
    )
    assert {row["source"] for row in read_csv(folder / "predictions.csv")} == {"south.csv"}
    assert result["counts"]["test"] == 12
    assert_same_model(folder, small_run("posts/centralized", {"data.path": north})[0], atol=0)


def test_a_side_with_too_few_of_a_class_gets_a_warning_and_a_remedy(small_run, rare, caplog):
    _, result = small_run("posts/centralized", rare | {"data.test_samples": 40})
    (warning,) = [text for text in result["data"]["warnings"] if "test side" in text]
    assert "'1'" in warning
    assert "--data.folds" in warning
    assert warning in caplog.text
    assert "train side" not in caplog.text


def test_bytes_are_those_of_what_is_sent(small_run):
    _, result = small_run("posts/dp-closed-form", {"features.encoder": None})
    # Nine word rates and two classes, then a contrast for each pair of them.
    assert result["cost"]["bytes_up"] == result["counts"]["train"] * 4 * ((9 + 2) + 9 * 2)
    plain, doubled = (
        small_run("posts/fedavg", {"strategy": name})[1]["cost"] for name in ("FedAvg", "Scaffold")
    )
    assert (doubled["bytes_up"], doubled["bytes_down"]) == (2 * plain["bytes_up"],) * 2
