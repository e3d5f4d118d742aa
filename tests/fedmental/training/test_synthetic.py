"""Synthetic respondents: drawn once, and all that training and the server see."""

import json
from collections import Counter
from dataclasses import replace

import pytest

import fedmental
from fedmental.config.parsing import load_config
from fedmental.errors import InputError
from fedmental.runs.task import LocalTask
from fedmental.tools.auditing.synthetic import nearest_recovery
from fedmental.training import synthetic
from fedmental.training.synthetic import SurveyModel
from tests.support import assert_same_model, write_csv

SYNTHETIC = {"privacy.epsilon": 1, "privacy.mechanism": "synthetic", "privacy.noise": "seeded"}


def test_a_model_of_synthetic_respondents_answers_for_real_ones(tmp_path):
    result = fedmental.run(
        "surveys/linear", SYNTHETIC | {"data.synthetic_users": 2000}, out=tmp_path
    )
    assert result["test"]["accuracy"] > result["constant"]["accuracy"] + 0.2
    assert (result["privacy"]["mechanism"], result["privacy"]["unit"]) == (
        "synthetic",
        "respondent",
    )
    assert "own site trusted" in fedmental.report(tmp_path).read_text()


def test_the_attack_reads_real_rows_and_not_synthetic_ones(four_surveys):
    options = SYNTHETIC | {"data.path": four_surveys["sd"]}
    split = LocalTask(load_config("surveys/linear", options)).split
    hidden = nearest_recovery(split, 0)
    exposed = nearest_recovery(replace(split, train=split.real.train), 0)
    assert hidden["answer_recovery"] < hidden["answer_baseline"] + 0.05
    assert exposed["answer_recovery"] > 0.95 > 0.5 > exposed["answer_baseline"]
    assert exposed["label_recovery"] > 0.95


def test_with_little_noise_the_draw_has_the_surveys_shares_and_keeps_a_rare_class(tmp_path):
    rows = [[n, "aaab"[n % 4], n % 10, "yes" if n % 12 == 3 else "no"] for n in range(3000)]
    path = write_csv(tmp_path / "s.csv", [["id", "sleep", "mood", "ill"], *rows])
    schema = tmp_path / "s.yaml"
    schema.write_text(fedmental.schema(path, ["ill"]))
    options = SYNTHETIC | {
        "data.path": path,
        "data.schema": schema,
        "privacy.epsilon": 20,
        "data.same_people": False,
    }
    train = LocalTask(load_config("surveys/linear", options)).split.train
    assert Counter(one.respondent.answers[0] for one in train)["a"] == pytest.approx(
        0.75 * len(train), rel=0.07
    )
    assert 0.04 < Counter(one.output for one in train)["yes"] / len(train) < 0.2


def test_a_secure_run_resumes_on_its_stored_draw(tmp_path, monkeypatch):
    options = SYNTHETIC | {"privacy.noise": "secure", "trainer.epochs": 3}
    with monkeypatch.context() as broken:
        broken.setattr(LocalTask, "test", None)
        with pytest.raises(TypeError):
            fedmental.run("surveys/linear", options, out=tmp_path / "run")
    stored = (tmp_path / "run" / "synthetic.json").read_text()
    monkeypatch.setattr(SurveyModel, "release_learner", None)

    damaged = json.loads(stored)
    next(iter(damaged["surveys"].values()))["answers"].pop()
    (tmp_path / "run" / "synthetic.json").write_text(json.dumps(damaged))
    with pytest.raises(InputError, match=r"synthetic\.json: missing or damaged"):
        fedmental.run("surveys/linear", options, out=tmp_path / "run", resume=True)
    (tmp_path / "run" / "synthetic.json").write_text(stored)
    fedmental.run("surveys/linear", options, out=tmp_path / "run", resume=True)

    monkeypatch.setattr(synthetic, "draw_respondents", lambda *_: json.loads(stored)["surveys"])
    fedmental.run("surveys/linear", options, out=tmp_path / "unbroken")
    assert_same_model(tmp_path / "run", tmp_path / "unbroken", atol=0)


def test_a_split_server_reads_every_token_and_is_told_what_is_not_covered(survey_run):
    folder, result = survey_run("surveys/split", SYNTHETIC)
    assert any("scored across the cut" in one for one in result["privacy"]["warnings"])
    audit = fedmental.audit(folder)
    assert (audit["token_recovery"], audit["label_attack"]) == (1, "nearest")
    assert audit["sensitivity_ratio"] <= 1


def test_somebody_in_two_surveys_is_used_in_one(four_surveys):
    paths = [four_surveys["ost"], four_surveys["mhd"]]
    task = LocalTask(load_config("surveys/linear", SYNTHETIC | {"data.path": paths}))
    real = task.split.real
    in_both = [own for own in real.people.values() if len({s.topic.survey for s in own}) == 2]
    assert in_both
    assert sum(len(own["answers"]) for own in task.split.draw.values()) == len(real.people)
