import json

import pytest

import fedmental
from fedmental import InputError
from fedmental.cli import main
from tests.support import made_up_posts, write_csv

MANY = {"data.synthetic_users": 300}


def test_plain_federation_gives_away_every_label(small_run, capsys):
    folder, _ = small_run("posts/fedavg")
    assert main(["audit", str(folder)]) == 0
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("100% of true labels", "no privacy", "lower bounds"))
    audit = json.loads((folder / "audit.json").read_text())
    assert (audit["label_recovery"], audit["claimed_epsilon"]) == (1, None)
    assert audit["epsilon_lower_bound"] > 4


@pytest.mark.parametrize(
    ("config", "options", "hidden"),
    [
        ("posts/dp", {}, False),
        ("posts/dp", {"privacy.trust": "local"}, True),
        ("posts/dp", {"privacy.trust": "distributed"}, True),
        ("posts/dp-paper", {"privacy.epsilon": 1}, True),
        ("posts/dp-paper", {"privacy.epsilon": 400}, False),
        ("posts/fedavg", {"aggregation.secure": True}, True),
    ],
)
def test_what_each_trust_hides_from_the_server(small_run, config, options, hidden):
    audit = fedmental.audit(small_run(config, MANY | {"features.encoder": None} | options)[0])
    low, high = (0.35, audit["label_baseline"] + 0.08) if hidden else (0.95, 1)
    assert low <= audit["label_recovery"] <= high
    assert audit["epsilon_lower_bound"] <= (audit["claimed_epsilon"] or 10)


def test_membership_shows_in_an_overfitted_model_and_not_in_a_private_one(small_run):
    long = {"features.buckets": 16384, "trainer.epochs": 150}
    long |= {"model.optimizer": "adam", "model.learning_rate": 0.05, "stopping.patience": None}
    overfitted = fedmental.audit(small_run("posts/centralized", MANY | long)[0])
    private = fedmental.audit(small_run("posts/dp-sgd", MANY)[0])
    assert overfitted["membership_auc"] > 0.8
    assert private["membership_auc"] == pytest.approx(0.5, abs=0.1)
    assert private["membership_tpr_at_1_percent_fpr"] < 0.1
    assert (overfitted["epsilon_lower_bound"], private["epsilon_lower_bound"] < 1) == (None, True)


def test_changed_data_is_refused_and_moved_data_found(small_run, tmp_path):
    path = write_csv(tmp_path / "posts.csv", made_up_posts())
    folder, _ = small_run("posts/centralized", {"data.path": path})
    moved = path.rename(tmp_path / "moved.csv")
    write_csv(path, made_up_posts(50))
    with pytest.raises(InputError, match="data has changed"):
        fedmental.audit(folder)
    assert fedmental.audit(folder, {"data.path": moved})["counts"] == {"train": 28, "test": 8}


@pytest.mark.parametrize("holder", ["server", "client"])
def test_a_split_server_reads_everything(survey_run, holder):
    audit = fedmental.audit(survey_run("surveys/split", {"split.labels": holder})[0])
    assert [audit[f"{what}_recovery"] for what in ("token", "answer", "label")] == [1, 1, 1]
    assert max(audit["answer_baseline"], audit["label_baseline"]) < 0.7


def test_noise_on_activations_hides_tokens_and_not_labels(survey_run):
    options = {"split.clip_norm": 0.5, "split.noise_ratio": 10, "split.labels": "client"}
    folder, result = survey_run("surveys/split", options)
    audit = fedmental.audit(folder)
    assert max(audit["token_recovery"], audit["answer_recovery"]) < 0.2
    assert (audit["label_recovery"], result["privacy"]) == (1, None)


def test_randomised_response_hides_answers_and_labels_and_not_tokens(survey_run):
    folder, result = survey_run("surveys/split", {"privacy.epsilon": 2, "data.train_samples": 100})
    privacy, audit = result["privacy"], fedmental.audit(folder)
    assert (privacy["unit"], privacy["trust"], privacy["delta"]) == ("respondent", "local", 0)
    assert sum(release["epsilon"] for release in privacy["releases"]) == pytest.approx(2)
    assert audit["token_recovery"] == 1
    assert audit["answer_recovery"] < audit["answer_baseline"]
    assert audit["label_recovery"] < 0.65
    assert 0 < audit["epsilon_lower_bound"] < 2
    assert "respondent" in fedmental.report(folder).read_text()


@pytest.mark.parametrize("config", ["surveys/fedavg", "surveys/ft-transformer"])
def test_other_survey_runs_get_the_membership_attack(survey_run, config):
    audit = fedmental.audit(survey_run(config)[0])
    assert (audit["label_recovery"], audit["counts"]) == (None, {"train": 48, "test": 16})
    assert 0.2 < audit["membership_auc"] <= 1
