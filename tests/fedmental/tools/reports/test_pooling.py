import numpy as np
import pytest
from sklearn import metrics

import fedmental
from fedmental.metrics.scores import known
from fedmental.runs.folder import read_run
from fedmental.tools.reports import caveats
from fedmental.tools.reports.cells import read_study
from fedmental.tools.reports.differences import difference_tables
from fedmental.tools.reports.participant_flow import flow_tables
from fedmental.tools.reports.predictions import read_predictions
from fedmental.tools.reports.score_tables import part_tables, score_tables
from fedmental.tools.reports.screening import confusion_tables, screening_tables
from fedmental.tools.reports.seeds import scores_of
from tests.fedmental.tools.reports.made_up_runs import (
    people,
    records,
    risks,
    write_folder,
    write_run,
)

TRUTHS = people(150, 0.15)
SCORES = risks(TRUTHS)
FOLD = np.arange(150) % 3


def write_folds(folder, scores, folds=range(3), **options):
    for fold in folds:
        rows = np.flatnonzero(fold == FOLD)
        own = {"name": folder.name, "data": {"folds": 3, "fold": fold}} | options
        write_run(folder / str(fold), TRUTHS[rows], scores[rows], rows, **own)


def macro_f1(scores, rows=slice(None)):
    return metrics.f1_score(TRUTHS[rows], scores[rows].argmax(axis=1), average="macro")


def test_folds_are_scored_as_one_test_set(tmp_path):
    write_folds(tmp_path / "pooled", SCORES)
    study = read_study(tmp_path)
    row, _ = records(score_tables(study), "scores-posts")
    assert (row["Run"], row["Seeds"], row["Macro-F1"]) == ("pooled", "1", f"{macro_f1(SCORES):.3f}")
    assert row["AUROC"] == f"{metrics.roc_auc_score(TRUTHS, SCORES[:, 1]):.3f}"
    assert row["AUPRC"] == f"{metrics.average_precision_score(TRUTHS, SCORES[:, 1]):.3f}"
    everybody, _, events = records(flow_tables(study), "flow")
    assert (everybody["Test"], everybody["Tested in any run"]) == ("50", "150")
    assert events["Tested in any run"] == str(TRUTHS.sum())
    said = " ".join(caveats.exported_caveats(study, []))
    assert "3 folds" in said
    assert "missing" not in said


def test_missing_folds_are_flagged_and_only_shared_ones_compared(tmp_path):
    other = risks(TRUTHS, 1, seed=1)
    write_folds(tmp_path / "pooled", SCORES)
    write_folds(tmp_path / "shared", other, folds=[0, 2], setting="federated")
    study = read_study(tmp_path)
    assert "shared (only 2 of 3 folds)" in [row[0] for row in next(score_tables(study)).rows]
    assert "Folds are missing" in " ".join(caveats.exported_caveats(study, []))
    (row,) = records(difference_tables(study), "differences")
    assert row["Difference"] == f"{macro_f1(other, FOLD != 1) - macro_f1(SCORES, FOLD != 1):.3f}"
    assert "only the 2 runs" in row["Caveat"]


def test_folds_that_each_give_another_constant_answer_are_constant(tmp_path):
    write_folds(tmp_path / "pooled", np.eye(2)[FOLD % 2])
    row, _ = records(score_tables(read_study(tmp_path)), "scores-posts")
    assert row["Run"] == "pooled (one answer for all in 3 of 3)"
    assert row["95% over people"] == "not testable"


def test_a_surveys_folds_are_pooled_by_outcome(tmp_path):
    random = np.random.default_rng(0)
    allowed = {"sleep": ["poor", "fair", "good"], "worry": ["yes", "no"]}
    rows = []
    for outcome, answers in allowed.items():
        for person in range(120 if outcome == "sleep" else 60):
            label = str(random.choice(answers))
            guess = label if random.random() < 0.5 else str(random.choice([*answers, ""]))
            row = {"id": f"u{person}", "label": label, "prediction": guess, "outcome": outcome}
            rows.append(row | {"source": "s", "anls": float(label == guess)})
    unused = {"anls": 0.0, "accuracy": 0.0, "macro_f1": 0.0}
    stored = {"test": unused, "constant": unused}
    result = stored | {
        "task": "surveys",
        "by_outcome": {f"s/{name}": stored for name in allowed},
        "class_counts": {f"s/{n}": {"test": dict.fromkeys(own, 1)} for n, own in allowed.items()},
    }
    for fold in (0, 1):
        data = {"folds": 2, "fold": fold}
        write_folder(tmp_path / str(fold), rows[fold::2], result, name="survey", data=data)

    def of(outcome):
        own = [row for row in rows if row["outcome"] == outcome]
        return [row["label"] for row in own], [row["prediction"] for row in own]

    each = [metrics.f1_score(*of(n), labels=own, average="macro") for n, own in allowed.items()]
    study = read_study(tmp_path)
    assert study.cells[0].mean() == pytest.approx(np.mean([row["anls"] for row in rows]))
    assert study.cells[0].mean("test", "macro_f1") == pytest.approx(np.mean(each))
    parts = records(part_tables(study), "parts")
    assert [row["Macro-F1"] for row in parts] == [f"{score:.3f}" for score in each]
    worry = records(screening_tables(study), "screening")[-1]
    (recall,) = metrics.recall_score(*of("worry"), labels=["yes"], average=None)
    assert worry["Screening for"] == "s/worry: yes"
    assert worry["Sensitivity"].startswith(f"{recall:.3f}")
    unanswered = [row["No allowed answer"] for row in records(confusion_tables(study), "confusion")]
    assert sum(map(int, unanswered)) == of("sleep")[1].count("")


def test_pooling_scores_a_surveys_answers_as_its_run_did(tmp_path):
    small = {"data.synthetic_users": 150, "trainer.epochs": 8}
    stored = known(fedmental.run("surveys/ft-transformer", small, out=tmp_path)["test"])
    found = scores_of(read_predictions(read_run(tmp_path)))
    assert {name: found[name] for name in stored} == pytest.approx(stored)
    assert stored["sensitivity"] != stored["specificity"]
