"""A privacy mechanism written outside the packages runs, is recorded and is described."""

import json

import pytest

import fedmental
from fedmental import InputError
from fedmental.config.parsing import load_config
from fedmental.features.prepared import prepare
from fedmental.privacy.mechanism import mechanism_of

UNIFORM = {"privacy.mechanism": "tests.outside.UniformAnswers", "privacy.epsilon": 40}
QUICK = {
    "trainer.epochs": 1,
    "data.train_samples": 60,
    "data.test_samples": 20,
    "privacy.noise": "seeded",
}


def test_an_outside_mechanism_runs_and_is_recorded(tmp_path):
    result = fedmental.run("surveys/ft-transformer", UNIFORM | QUICK, out=tmp_path / "run")

    privacy = json.loads((tmp_path / "run/result.json").read_text())["privacy"]
    assert privacy == result["privacy"]
    assert (privacy["mechanism"], privacy["epsilon"]) == ("tests.outside.UniformAnswers", 40)
    assert privacy["releases"] == [
        {"mechanism": privacy["mechanism"], "neighbours": "replace", "epsilon": 40, "count": 1}
    ]


def test_the_statement_has_an_outside_mechanisms_name_and_words():
    statement = str(fedmental.statement("surveys/ft-transformer", UNIFORM))

    assert "Each answer may be swapped for one drawn uniformly." in statement
    assert "tests.outside.UniformAnswers" in statement


def test_training_reads_the_changed_answers_and_testing_the_true_ones():
    options = UNIFORM | {"privacy.mechanism": "tests.outside.AlwaysTheFirst"}
    split = prepare(load_config("surveys/ft-transformer", options)).split

    assert all(sample.output == sample.topic.answers[0] for sample in split.train)
    assert any(sample.output != sample.topic.answers[0] for sample in split.test)


def test_an_answer_that_is_not_a_choice_is_refused(tmp_path):
    options = UNIFORM | {"privacy.mechanism": "tests.outside.OffTheList"}
    with pytest.raises(InputError, match="no answer from its `choices`"):
        fedmental.run("surveys/ft-transformer", options, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_outside_mechanism_needs_an_epsilon():
    with pytest.raises(InputError, match=r"privacy\.epsilon"):
        mechanism_of(
            load_config("surveys/ft-transformer", {"privacy.mechanism": "tests.outside.OffTheList"})
        )


def test_training_follows_an_outside_mechanisms_plan(tmp_path):
    options = {"privacy.epsilon": 8, "federation.rounds": 2, "privacy.noise": "seeded"}
    own = options | {"privacy.mechanism": "tests.outside.HalfBudget"}
    halved = fedmental.run("posts/fedavg", own, out=tmp_path / "own")["privacy"]
    plain = fedmental.run("posts/fedavg", options | {"privacy.epsilon": 4}, out=tmp_path / "plain")

    assert halved["releases"] == plain["privacy"]["releases"]
    assert halved["mechanism"] == "tests.outside.HalfBudget"
    weights = [(tmp_path / name / "model.safetensors").read_bytes() for name in ("own", "plain")]
    assert weights[0] == weights[1]
