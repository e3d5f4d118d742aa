import json
import shutil
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import fedmental
from fedmental import InputError

QUESTIONS = ["hopeless", "sleep", "pain", "tea", "walks"]
EFFECTS = [2.4, 1, 1, 0, 0]


def survey(path, people, seed):
    random = np.random.default_rng(seed)
    answers = random.random((people, len(QUESTIONS))) < 0.3
    ill = random.random(people) < 1 / (1 + np.exp(4.4 - answers @ EFFECTS))
    cells = np.where(np.column_stack([answers, ill]), "yes", "no")
    table = pd.DataFrame(cells, columns=[*QUESTIONS, "ill"])
    table.assign(id=[f"{seed}-{at}" for at in range(people)]).to_csv(path, index=False)
    return path


def schema(path, name="clinic", questions=QUESTIONS):
    lines = "".join(
        f"  {one}: {{wording: {one}, answers: yes_no}}\n" for one in [*questions, "ill"]
    )
    head = f"name: {name}\npublic: true\nid: id\ndrop: {sorted({*QUESTIONS} - {*questions})}\n"
    path.write_text(f"{head}questions:\n{lines}outcomes:\n  ill: {{ask: Ill}}\n")
    return path


def export_with_guarantee(run, out):
    """Export a run as if its noise were secret."""
    with mock.patch("fedmental.tools.exports.export._unsound_epsilon", return_value=""):
        return fedmental.export(run, out=out)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("clinic")
    survey(home / "new.csv", 600, 1)
    options = {
        "data.path": survey(home / "own.csv", 1200, 0),
        "data.schema": schema(home / "schema.yaml"),
        "privacy.epsilon": 4,
        "privacy.noise": "seeded",
        "federation.rounds": 15,
        "federation.nodes": 1,
    }
    fedmental.run("surveys/dp", options, out=home / "run")
    export_with_guarantee(home / "run", home / "model")
    return home


def test_a_private_export_finds_a_rare_class_as_its_run_did(home):
    run, export = (fedmental.evaluate(home / one, home / "new.csv") for one in ("run", "model"))
    assert export["test"]["sensitivity"] > max(run["test"]["sensitivity"] * 0.6, 0.3)
    assert export["test"]["specificity"] > 0.8
    (risk,) = export["calibration"].values()
    prevalence = (pd.read_csv(home / "own.csv").ill == "yes").mean()
    assert prevalence < 0.15
    assert risk["mean_risk"] == pytest.approx(prevalence, rel=0.3)


def test_a_private_export_takes_nothing_from_validation_people(home, tmp_path):
    run = shutil.copytree(home / "run", tmp_path / "run")
    (run / "checksums.json").unlink()
    (run / "decision.json").unlink()
    again = export_with_guarantee(run, tmp_path / "model")
    name = "model.safetensors"
    assert (again / name).read_bytes() == (home / "model" / name).read_bytes()


@pytest.mark.parametrize("is_blank", [False, True])
def test_a_file_must_have_what_the_model_relies_on(home, tmp_path, is_blank):
    def without(name):
        table = pd.read_csv(home / "new.csv").head(40)
        table = table.assign(**{name: ""}) if is_blank else table.rename(columns={name: "other"})
        table.to_csv(tmp_path / "new.csv", index=False)
        return tmp_path / "new.csv"

    for command in (fedmental.predict, fedmental.evaluate):
        with pytest.raises(InputError, match="'hopeless'"):
            command(home / "model", without("hopeless"))
    assert len(fedmental.predict(home / "model", without("tea"))) == 40


def test_recalibrating_keeps_the_ranking_and_takes_a_new_target(home, tmp_path):
    run = shutil.copytree(home / "run", tmp_path / "run")
    (run / "checksums.json").unlink()
    config = (run / "config.yaml").read_text()
    assert "specificity: null" in config
    (run / "config.yaml").write_text(config.replace("specificity: null", "specificity: 0.9"))
    target = {"decision.sensitivity": 0.8}
    found = fedmental.recalibrate(run, home / "new.csv", target, out=tmp_path / "model")
    scores = fedmental.evaluate(tmp_path / "model", home / "new.csv")["test"]
    assert found["test"]["auroc"] == found["before"]["auroc"] == pytest.approx(scores["auroc"])
    assert scores["sensitivity"] >= 0.8


def test_another_questionnaire_gets_no_class_until_it_has_a_threshold(home, tmp_path):
    model, new = home / "model", home / "new.csv"
    other = {"data.schema": schema(tmp_path / "a.yaml", "ward", QUESTIONS[:4])}
    rows = fedmental.predict(model, new, other)
    assert {row["prediction"] for row in rows} == {""}
    assert len({row["score_yes"] for row in rows}) > 2
    scores = fedmental.evaluate(model, new, other)["test"]
    assert {name for name, score in scores.items() if score is not None} == {"auroc", "auprc"}
    rows = fedmental.predict(model, new, other, threshold=0.1)
    assert all(row["prediction"] == ("yes" if row["score_yes"] > 0.1 else "no") for row in rows)

    fedmental.recalibrate(model, new, other, out=(ours := tmp_path / "ours"))
    assert {row["prediction"] for row in fedmental.predict(ours, new)} == {"yes", "no"}
    namesake = {"data.schema": schema(tmp_path / "b.yaml", "ward", QUESTIONS[:3])}
    assert {row["prediction"] for row in fedmental.predict(ours, new, namesake)} == {""}


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("decision.json", "scale", "much"),
        ("decision.json", "bias", [0.0] * 3),
        ("decision.json", "flagged", [7]),
        ("result.json", "shift", [0.0]),
    ],
)
def test_a_damaged_key_is_an_input_error(home, tmp_path, file, key, value):
    run = shutil.copytree(home / "run", tmp_path / "run")
    (run / "checksums.json").unlink()
    content = json.loads((run / file).read_text())
    (content.get("released") or content["decisions"]["clinic/ill"])[key] = value
    (run / file).write_text(json.dumps(content))
    with pytest.raises(InputError, match="damaged"):
        fedmental.predict(run, home / "new.csv")
