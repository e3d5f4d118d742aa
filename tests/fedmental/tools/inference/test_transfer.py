"""Other questionnaires, absent columns, recalibration and subgroups, on the tutorials' files."""

import json
import re
import zlib

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from statsmodels.stats.proportion import proportion_confint

import fedmental
from fedmental import InputError
from fedmental.cli import main
from fedmental.config.parsing import load_config
from fedmental.features import transfer
from fedmental.features.wording import positions
from fedmental.metrics.groups import banded, group_rows
from fedmental.metrics.predictions import Predictions
from tests.support import read_csv, write_csv

OUTCOME = "Needs support"
TOPICS = ("sad|unhappy", "tired|exhausted", "sleep", "nervous|anxious", "support|help")


@pytest.fixture(autouse=True)
def _word_lists_for_an_encoder(monkeypatch):
    """Texts on one topic get one vector. The real encoder is tested in `test_manual.py`."""

    def vector(text):
        topic = next((one for one in TOPICS if re.search(one, text)), text)
        drawn = np.random.default_rng(zlib.crc32(topic.encode())).normal(size=256)
        return drawn / np.linalg.norm(drawn)

    monkeypatch.setattr(
        transfer, "_embedder", lambda config: lambda texts: np.array(list(map(vector, texts)))
    )
    monkeypatch.setattr(transfer, "tone_of", lambda text: 6.0 if "well" in text else -6.0)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = fedmental.examples(tmp_path_factory.mktemp("examples") / "files")
    fedmental.schema(folder / "clinics/north.csv", [OUTCOME], out=folder)
    fedmental.schema(folder / "new-site.csv", ["Was offered help"], out=folder)
    options = {"data.path": folder / "clinics/north.csv", "data.schema": folder / "north.yaml"}
    for name in ("transfer", "linear"):
        fedmental.run(f"surveys/{name}", options, out=folder / name)
    fedmental.export(folder / "transfer", out=folder / "model", no_guarantee=True)
    return folder


def new_site(files, model="model", **more):
    return fedmental.evaluate(
        files / model, files / "new-site.csv", {"data.schema": files / "new-site.yaml"}, **more
    )


def changed(files, tmp_path, change, name="clinics/north.csv"):
    rows = [change(row) for row in read_csv(files / name)]
    return write_csv(
        tmp_path / "changed.csv", [list(rows[0]), *(list(row.values()) for row in rows)]
    )


def test_a_questionnaire_with_no_column_in_common_is_scored(files):
    found = new_site(files)
    assert found["test"]["auroc"] > 0.85
    (borrowed,) = found["borrowed"].values()
    assert borrowed["questions"]["I travel to work by bus"] == []
    (loan,) = borrowed["questions"]["I sleep well"]
    assert (loan["question"], loan["reversed"]) == ("I have trouble sleeping", True)


def test_without_an_encoder_too_little_carries_over(files):
    with pytest.raises(InputError, match=r"too little carries over.*surveys/transfer"):
        new_site(files, "linear")


def test_the_same_questions_under_another_schema_keep_their_predictions(files, tmp_path):
    schema = tmp_path / "other.yaml"
    schema.write_text((files / "north.yaml").read_text().replace("name: north", "name: other"))
    own, other = (
        [
            row["score_yes"]
            for row in fedmental.predict(files / "linear", files / "clinics/north.csv", options)
        ]
        for options in ({}, {"data.schema": schema})
    )
    assert other == pytest.approx(own, abs=1e-3)


def test_a_left_out_survey_is_carried_to_or_refused_before_training(files, tmp_path):
    options = {
        "data.path": [files / "clinics/north.csv", files / "new-site.csv"],
        "data.schema": [files / "north.yaml", files / "new-site.yaml"],
        "data.left_out": "new-site",
    }
    result = fedmental.run(
        "surveys/transfer-dp", options | {"privacy.noise": "seeded"}, out=tmp_path / "run"
    )
    assert result["test"]["auroc"] > 0.8
    with pytest.raises(InputError, match=r"nothing can be scored.*shares no item"):
        fedmental.run("surveys/linear", options, out=tmp_path / "none")
    assert not (tmp_path / "none/metrics.csv").exists()


def test_answers_are_placed_by_their_words_and_not_their_order():
    assert positions(["often", "never", "sometimes"]) == [1, 0, 0.5]


def test_an_absent_column_is_named_with_its_weight(files, tmp_path):
    def without(name):
        return changed(files, tmp_path, lambda row: {k: v for k, v in row.items() if k != name})

    found = fedmental.evaluate(files / "model", without("I drink coffee"))
    (warning,) = (one for one in found["data"]["warnings"] if "never asked" in one)
    assert int(re.search(r"'I drink coffee' \((\d+)%", warning)[1]) < 10
    assert found["test"]["auroc"] > 0.8
    with pytest.raises(InputError, match=r"'I feel sad'.* [3-6]\d% of what it relies on"):
        fedmental.predict(files / "model", without("I feel sad"))


def test_a_model_needs_neither_labels_nor_hidden_items(tmp_path, caplog):
    generator = np.random.default_rng(0)
    names = ["sleep", "work", "ill", *(f"phq{n}" for n in range(1, 10))]
    rows = [
        [*generator.integers(4, size=2), generator.integers(2), *generator.integers(3, size=9)]
        for _ in range(200)
    ]
    whole = write_csv(tmp_path / "whole.csv", [names, *rows])
    bare = write_csv(tmp_path / "bare.csv", [row[:2] for row in (names, *rows)])
    fedmental.schema(whole, ["PHQ-9"], ["ill"], out=tmp_path)
    options = {
        "data.path": whole,
        "data.schema": tmp_path / "whole.yaml",
        "data.hide_own_items": True,
    }
    fedmental.run("surveys/linear", options | {"trainer.epochs": 5}, out=tmp_path / "run")
    assert fedmental.predict(tmp_path / "run", bare) == fedmental.predict(tmp_path / "run", whole)
    assert "never asked" not in caplog.text


def test_outcomes_are_hidden_from_each_other_except_in_the_papers_configs():
    assert load_config("surveys/linear").data.hide_outcomes
    assert not any(
        load_config(f"paper/{one}").data.hide_outcomes for one in ("llama-split", "ft-transformer")
    )


def test_recalibrating_mends_the_mean_risk_and_meets_a_target(files, tmp_path):
    options = {"data.schema": files / "new-site.yaml", "decision.sensitivity": 0.9}
    # Every other "no" is left out, so that the prevalence is not what the model expects.
    header, *rows = (files / "new-site.csv").read_text().splitlines()
    kept = [row for at, row in enumerate(rows) if row.endswith("Yes") or at % 2]
    (people := tmp_path / "new-site.csv").write_text("\n".join([header, *kept]))
    found = fedmental.recalibrate(files / "model", people, options, out=tmp_path / "own")
    (before,), (after,) = (found[key].values() for key in ("calibration_before", "calibration"))
    assert (
        abs(after["mean_risk"] - after["prevalence"])
        < 0.02
        < abs(before["mean_risk"] - before["prevalence"])
    )
    assert found["test"]["sensitivity"] == pytest.approx(0.9, abs=0.06)
    again = fedmental.evaluate(tmp_path / "own", people)
    assert again["test"]["sensitivity"] == pytest.approx(0.9, abs=0.03)
    assert again["test"]["auroc"] == pytest.approx(found["before"]["auroc"])
    assert not json.loads((tmp_path / "own/export.json").read_text())["guarantee"]


def test_posts_are_recalibrated_and_keep_their_text_columns(files, small_run, tmp_path):
    path = changed(files, tmp_path, lambda row: row | {"title": "a title"}, "posts.csv")
    options = {
        "data.path": path,
        "data.synthetic_users": 600,
        "data.text_column": ["title", "text"],
    }
    run, _ = small_run("posts/centralized", options)
    found = fedmental.recalibrate(run, path, out=tmp_path / "own")
    (after,) = found["calibration"].values()
    assert after["mean_risk"] == pytest.approx(after["prevalence"], abs=0.02)
    assert "title" in (tmp_path / "own/config.yaml").read_text()


def test_a_folder_is_predicted_file_by_file(files):
    with pytest.raises(InputError, match=r"west\.csv has no column 'I feel sad'"):
        fedmental.predict(files / "linear", files / "clinics")
    paths = [files / "clinics" / name for name in ("north.csv", "south.csv")]
    rows = fedmental.predict(files / "linear", paths)
    assert len(rows) == 1600
    assert len({row["file"] for row in rows}) == 2
    found = fedmental.evaluate(files / "linear", paths)
    assert found["left_out"]["train"] > 0
    assert found["people"] + sum(found["left_out"].values()) == 1600


def test_a_give_away_follows_the_run_into_its_report_and_card(files, tmp_path):
    path = changed(files, tmp_path, lambda row: row | {"Referred": row[OUTCOME]})
    fedmental.schema(path, [OUTCOME], out=tmp_path)
    options = {"data.path": path, "data.schema": tmp_path / "changed.yaml", "trainer.epochs": 3}
    fedmental.run("surveys/linear", options, out=tmp_path / "run")
    fedmental.export(tmp_path / "run", out=tmp_path / "model", no_guarantee=True)
    for file in (
        tmp_path / "run/result.json",
        fedmental.report(tmp_path / "run"),
        tmp_path / "model/model-card.md",
    ):
        assert "gives away" in file.read_text()


def test_groups_match_scikit_learn_and_statsmodels(files, tmp_path, capsys):
    ages = iter(np.random.default_rng(0).integers(18, 80, 900))

    def rare(row):
        number = int(row["Participant ID"][-4:])
        return {"Gender": "other" if number < 7 else "not given"} if number < 90 else {}

    path = changed(files, tmp_path, lambda row: row | {"Age": next(ages)} | rare(row))
    found = fedmental.evaluate(files / "model", path, by=["Gender", "Age"])["by_group"]
    assert [row.get("group") for row in found["Gender"]] == ["man", "woman", None]
    assert found["Gender"][-1]["withheld"] == 2
    assert [row["people"] > 150 for row in found["Age"]] == [True] * 4
    pairs = zip(read_csv(path), fedmental.predict(files / "model", path), strict=True)
    men = [(row[OUTCOME] == "Yes", own) for row, own in pairs if row["Gender"] == "man"]
    scores = found["Gender"][0]
    assert scores["auroc"]["value"] == pytest.approx(
        roc_auc_score([y for y, _ in men], [own["score_yes"] for _, own in men])
    )
    flagged = [own["prediction"] == "yes" for is_case, own in men if is_case]
    expected = proportion_confint(sum(flagged), len(flagged), method="wilson")
    assert (scores["sensitivity"]["low"], scores["sensitivity"]["high"]) == pytest.approx(expected)
    assert main(["evaluate", str(files / "model"), str(path), "--by", "Gender"]) == 0
    assert "Groups withheld" in capsys.readouterr().out


def test_the_interval_of_a_groups_auroc_covers_the_truth():
    generator, truth, covered = np.random.default_rng(0), np.arange(120) % 3 == 0, 0
    for _ in range(300):
        risk = 1 / (1 + np.exp(-generator.normal(truth * 1.0)))
        own = Predictions("", ("a", "b"), ("b",)).with_columns(
            truth=truth * 1,
            prediction=truth * 1,
            probabilities=np.c_[1 - risk, risk],
            person=range(120),
            group=["g"] * 120,
        )
        area = group_rows([own])[0]["auroc"]
        covered += area["low"] < 0.7602 < area["high"]  # The normal distribution at 1 / sqrt(2).
    assert 0.92 < covered / 300 < 0.99


def test_rare_words_of_a_column_with_many_are_not_named():
    assert set(banded(["man"] * 9 + [f"own words {n}" for n in range(30)]).values()) == {
        "man",
        "(other)",
    }


def test_a_report_gives_the_cost_of_privacy_by_group(files, tmp_path):
    options = {
        "data.path": files / "clinics/north.csv",
        "data.schema": files / "north.yaml",
        "data.group_column": "Gender",
    }
    for name in ("dp", "linear"):
        fedmental.run(f"surveys/{name}", options, out=tmp_path / name)
    fedmental.report(tmp_path)
    areas = []
    for name in ("dp", "linear"):
        men = [
            row for row in read_csv(tmp_path / name / "predictions.csv") if row["group"] == "man"
        ]
        areas.append(
            roc_auc_score(
                [row["label"] == "yes" for row in men], [float(row["score_yes"]) for row in men]
            )
        )
    row = read_csv(tmp_path / "report-files/group-costs.csv")[0]
    assert float(row["Change in AUROC"].lstrip("'")) == pytest.approx(areas[0] - areas[1], abs=6e-4)


@pytest.mark.parametrize("config", ["surveys/lora", "surveys/split"])
def test_a_language_model_has_probabilities_and_a_threshold(survey_run, config):
    options = {
        "data.surveys": "synthetic-office",
        "data.validation_samples": 30,
        "decision.specificity": 0.6,
    }
    out, result = survey_run(config, options)
    assert result["test"]["auroc"] is not None
    assert set(result["decision"].values()) == {"specificity"}
    rows = read_csv(out / "predictions.csv")
    flagged, others = (
        [float(row["score_yes"]) for row in rows if row["prediction"] == one]
        for one in ("yes", "no")
    )
    assert min(flagged) > max(others)
