import json
import shutil
from pathlib import Path

import pytest

import fedmental
from fedmental import InputError
from fedmental.cli import main
from fedmental.tools.reports.audit_findings import audit_summary
from tests.support import made_up_posts, write_csv

STORED = Path(__file__).parents[3] / "stored"
MANY = {"data.synthetic_users": 300}


def test_plain_federation_gives_away_every_label(small_run, capsys):
    folder, _ = small_run("posts/fedavg")
    assert main(["audit", str(folder)]) == 0
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("100% of true labels", "no privacy", "lower bounds"))
    audit = json.loads((folder / "audit.json").read_text())
    assert (audit["label_recovery"], audit["claimed_epsilon"]) == (1, None)
    assert audit["epsilon_lower_bound"] > 4
    assert audit["sensitivity_ratio"] is None


@pytest.mark.parametrize(
    ("config", "options", "hidden"),
    [
        ("posts/dp", {}, False),
        ("posts/dp", {"privacy.trust": "local"}, True),
        ("posts/dp-paper", {"privacy.epsilon": 1}, True),
        pytest.param("posts/dp-paper", {"privacy.epsilon": 400}, False, marks=pytest.mark.slow),
    ],
)
def test_what_each_trust_hides_from_the_server(small_run, config, options, hidden):
    audit = fedmental.audit(small_run(config, MANY | {"features.encoder": None} | options)[0])
    low, high = (0.35, audit["label_baseline"] + 0.08) if hidden else (0.95, 1)
    assert low <= audit["label_recovery"] <= high
    assert 0.7 < audit["epsilon_lower_bound"] <= audit["claimed_epsilon"]
    assert audit["sensitivity_ratio"] <= 1


def test_where_everyone_is_in_every_sum_labels_are_not_attacked(small_run, capsys):
    folder, _ = small_run("posts/dp", {"features.encoder": None, "privacy.trust": "distributed"})
    assert main(["audit", str(folder)]) == 0
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("not attacked", "Gaussian DP", "the ledger assumes"))
    audit = json.loads((folder / "audit.json").read_text())
    assert (audit["format"], audit["label_recovery"], audit["label_baseline"]) == (2, None, None)
    assert audit["epsilon_method"] == "gaussian"
    assert ">not attacked<" in fedmental.report(folder).read_text()


def test_a_stored_audits_one_guess_is_not_reported_and_the_run_audits_again(tmp_path):
    folder = shutil.copytree(STORED / "format-1-markers", tmp_path / "run")
    page = fedmental.report(folder).read_text()
    assert ">not attacked<" in page
    assert "of true labels" not in page
    before = json.loads((folder / "audit.json").read_text())
    audit = fedmental.audit(folder)
    assert audit.keys() >= before.keys()
    assert (audit["counts"], audit["label_recovery"]) == (before["counts"], None)


@pytest.mark.parametrize(("ratio", "broken"), [(1.0001, False), (1.0002, True), (3.75, True)])
def test_a_sensitivity_ratio_above_one_is_called_broken(ratio, broken):
    audit = json.loads((STORED / "format-1-markers" / "audit.json").read_text())
    summary = " ".join(audit_summary(audit | {"format": 2, "sensitivity_ratio": ratio}))
    assert ("BREAKS" in summary) == broken


@pytest.mark.slow
def test_membership_shows_in_an_overfitted_model_and_not_in_a_private_one(small_run):
    long = {"features.buckets": 4096, "trainer.epochs": 60}
    long |= {"model.optimizer": "adam", "model.learning_rate": 0.05, "stopping.patience": None}
    overfitted = fedmental.audit(small_run("posts/centralized", MANY | long)[0])
    private = fedmental.audit(small_run("posts/dp-sgd", MANY)[0])
    assert overfitted["membership_attack"] == private["membership_attack"] == "lira"
    assert overfitted["membership_auc_interval"][0] > 0.8
    low, high = private["membership_auc_interval"]
    assert low < 0.5 < high
    assert private["membership_tpr_at_1_percent_fpr"] < 0.1
    assert (overfitted["epsilon_lower_bound"], private["epsilon_lower_bound"] < 1) == (None, True)


def test_changed_data_is_refused_and_moved_data_found(small_run, tmp_path):
    path = write_csv(tmp_path / "posts.csv", made_up_posts())
    folder, result = small_run("posts/centralized", {"data.path": path})
    moved = path.rename(tmp_path / "moved.csv")
    write_csv(path, made_up_posts(50))
    with pytest.raises(InputError, match="data has changed"):
        fedmental.audit(folder)
    counts = fedmental.audit(folder, {"data.path": moved})["counts"]
    assert counts == {side: result["counts"][side] for side in ("train", "test")}


@pytest.mark.parametrize("holder", ["server", "client"])
def test_a_split_server_reads_everything(survey_run, holder):
    audit = fedmental.audit(survey_run("surveys/split", {"split.labels": holder})[0])
    assert [audit[f"{what}_recovery"] for what in ("token", "answer", "label")] == [1, 1, 1]
    assert max(audit[f"{what}_baseline"] for what in ("token", "answer", "label")) < 0.7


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
    assert 1.5 < audit["epsilon_lower_bound"] < 2
    assert "respondent" in fedmental.report(folder).read_text()


@pytest.mark.parametrize("config", ["surveys/fedavg", "surveys/ft-transformer"])
def test_other_survey_runs_get_the_membership_attack(survey_run, config):
    audit = fedmental.audit(survey_run(config)[0])
    assert (audit["label_recovery"], audit["counts"]) == (None, {"train": 48, "test": 16})
    low, high = audit["membership_auc_interval"]
    assert low < audit["membership_auc"] <= high
    assert audit["membership_attack"] == "loss"
    assert "Labels were not attacked" in audit_summary(audit)[0]
