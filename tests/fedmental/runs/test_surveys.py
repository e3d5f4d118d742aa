import re
from statistics import fmean

import pytest
import torch
from sklearn import metrics

import fedmental
from fedmental import InputError
from fedmental.config.parsing import load_config
from fedmental.data.surveys.loading import load_surveys
from fedmental.data.surveys.schema import shipped_schemas
from fedmental.runs.predictions import pseudonym
from tests.made_up_surveys import made_up_survey, write_survey
from tests.support import assert_same_model, read_csv, saved_weights

METHODS = ["zero-shot", "few-shot", "lora", "fedavg", "split", "ft-transformer"]


@pytest.mark.parametrize(
    "volume", [pytest.param("equal", marks=pytest.mark.slow), "power-law", "dominant"]
)
@pytest.mark.parametrize(
    "names",
    [
        pytest.param(["sd"], marks=pytest.mark.slow),
        pytest.param(["ost", "sd"], marks=pytest.mark.slow),
        ["ost", "d-42", "sd", "mhd"],
    ],
)
def test_every_cell_of_the_grid_runs(survey_run, four_surveys, names, volume):
    options = {
        "data.path": [four_surveys[name] for name in names],
        "data.train_samples": 120,
        "trainer.batch_size": 32,
        "data.validation_samples": 4,
        "data.test_samples": 8,
        "prompts.max_tokens": 160,
        "prompts.max_new_tokens": 1,
        "shards.clients": 10,
        "shards.volume": volume,
        "shards.sources": "one" if len(names) == 4 else "mixed",
    }
    folder, result = survey_run("surveys/split", options)
    largest = {"equal": 0.1, "power-law": 0.34, "dominant": 0.6}[volume]
    assert len(result["shards"]) == 10
    assert max(result["shards"]) / result["counts"]["train"] == pytest.approx(largest, abs=0.06)
    assert set(result["by_source"]) == set(names)
    assert all(weight.any() for weight in saved_weights(folder).values())


@pytest.mark.parametrize("method", METHODS)
def test_predict_repeats_the_tested_answers(survey_run, tmp_path, method):
    rows = made_up_survey("synthetic-office", 120)
    for row in rows:
        row["burnout"] = row["quitting"]
    options = {"data.path": write_survey(tmp_path / "a.csv", rows), "data.test_samples": None}
    options |= {"data.schema": "synthetic-office", "model.learning_rate": 0.02}
    folder, _ = survey_run(
        f"surveys/{method}", options | {"trainer.epochs": 4, "federation.rounds": 4}
    )
    tested = read_csv(folder / "predictions.csv")
    stored = b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())
    assert not re.search(rb"person\d", stored)

    secret = load_surveys(load_config(folder / "config.yaml").data).secret
    new = [{name: cell for name, cell in row.items() if name != "burnout"} for row in rows]
    predicted = {
        pseudonym([f"synthetic-office:{row['id']}"], secret): row["prediction"]
        for row in fedmental.predict(folder, write_survey(tmp_path / "new.csv", new))
    }
    assert len(predicted) == 120
    assert [predicted[row["id"]] for row in tested] == [row["prediction"] for row in tested]
    assert "shot" in method or all(predicted.values())


def test_scores_recompute_from_the_predictions(survey_run):
    folder, result = survey_run(
        "surveys/ft-transformer",
        {
            "data.train_samples": 400,
            "data.test_samples": 200,
            "data.validation_samples": 60,
            "trainer.epochs": 12,
        },
    )
    rows = read_csv(folder / "predictions.csv")
    assert list(rows[0])[:3] == ["id", "label", "prediction"]
    assert result["test"]["accuracy"] == fmean(row["label"] == row["prediction"] for row in rows)
    assert result["test"]["accuracy"] > result["constant"]["accuracy"] + 0.1
    for name, part in result["by_outcome"].items():
        own = [row for row in rows if f"{row['source']}/{row['outcome']}" == name]
        truth, guesses = ([row[key] for row in own] for key in ("label", "prediction"))
        expected = metrics.f1_score(truth, guesses, average="macro")
        assert part["test"]["macro_f1"] == pytest.approx(expected)
    page = fedmental.report(folder).read_text()
    assert "synthetic-campus/distress" in page


def test_federated_lora_is_the_same_on_any_number_of_nodes(survey_run):
    first, result = survey_run("surveys/fedavg", {"federation.nodes": 1})
    assert_same_model(first, survey_run("surveys/fedavg", {"federation.nodes": 3})[0])
    assert result["cost"]["bytes_up"] == 3 * sum(w.nbytes for w in saved_weights(first).values())


def test_a_frozen_a_does_not_travel_but_is_stored(survey_run):
    folder, result = survey_run("surveys/fedavg", {"model.freeze_a": True})
    sent = sum(w.nbytes for name, w in saved_weights(folder).items() if "lora_B" in name)
    assert (
        result["cost"]["bytes_up"]
        == 3 * sent
        < 3 * sum(w.nbytes for w in saved_weights(folder).values())
    )


def test_the_generalist_has_six_test_sets_in_bf16(survey_run, four_surveys):
    options = {"data.path": list(four_surveys.values()), "data.test_samples": 4}
    options |= {"data.train_samples": 12, "prompts.max_tokens": 200, "federation.local_epochs": 1}
    folder, result = survey_run("paper/llama-generalist", options)
    samples = {name: part["samples"] for name, part in result["test_sets"].items()}
    assert samples == dict.fromkeys(["OST", "D-42", "SD", "MHD", "MHg", "Hg"], 4)
    assert {weight.dtype for weight in saved_weights(folder).values()} == {torch.float32}


def test_a_survey_left_out_is_only_tested(survey_run):
    _, result = survey_run("surveys/lora", {"data.left_out": "synthetic-office"})
    assert list(result["by_source"]) == ["synthetic-office"]


@pytest.mark.parametrize(
    ("config", "options", "cause"),
    [
        ("surveys/lora", {"data.outcomes": "absent"}, "names no outcome"),
        ("surveys/lora", {"split.labels": "client"}, "unless the setting is split"),
        ("surveys/lora", {"setting": "split"}, "does not suit the setting"),
        ("surveys/split", {"data.left_out": "absent"}, "no survey is called"),
        ("surveys/split", {"data.text_column": "a"}, "left out for surveys"),
    ],
)
def test_options_that_cannot_work_are_refused(survey_run, config, options, cause):
    with pytest.raises(InputError, match=cause):
        survey_run(config, options)


@pytest.mark.parametrize("hide_outcomes", [False, True])
def test_predict_names_an_absent_outcome_that_the_model_reads(
    survey_run, tmp_path, caplog, hide_outcomes
):
    rows = made_up_survey("synthetic-office", 120)
    schema = tmp_path / "office.yaml"
    shipped = shipped_schemas()["synthetic-office"].read_text()
    schema.write_text(shipped + '  quitting: {ask: "Thinks of quitting?"}\n')
    options = {
        "data.path": write_survey(tmp_path / "a.csv", rows),
        "data.schema": schema,
        "data.hide_outcomes": hide_outcomes,
    }
    folder, _ = survey_run("surveys/linear", options)
    unlabelled = [{key: row[key] for key in row if key != "burnout"} for row in rows]
    fedmental.predict(folder, options["data.path"])
    assert "has no column" not in caplog.text
    try:
        fedmental.predict(folder, write_survey(tmp_path / "new.csv", unlabelled))
        told = caplog.text
    except fedmental.InputError as refusal:  # It is about a quarter of what the model relies on.
        told = str(refusal)
    warning = "new.csv has no column 'burnout', which the model reads to predict quitting"
    assert (warning in told) == (not hide_outcomes)
    assert "to predict burnout" not in told
