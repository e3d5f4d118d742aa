"""`score`, and everything that calls it in a simulation, against scikit-learn."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import fedmental
from fedmental.data.surveys.schema import load_schema
from fedmental.data.surveys.survey import Survey
from fedmental.metrics.confusion import NOT_ALLOWED
from fedmental.metrics.outcomes import empty_predictions, shared_outcomes
from fedmental.metrics.predictions import Predictions
from fedmental.metrics.scores import known, score
from fedmental.tools.deployment.confusion_counts import ConfusionCounts, packed_counts
from fedmental.tools.deployment.protocol import Study
from fedmental.tools.reports.cells import read_study
from fedmental.tools.reports.screening import calibration_error
from tests.fedmental.metrics.reference import assert_scores, scikit_learns
from tests.fedmental.runs.test_sites import answers, schema_of, write_sites
from tests.support import read_csv, write_csv

ROWS = st.tuples(st.integers(0, 4), st.integers(NOT_ALLOWED, 4), st.integers(1, 3))
FIVE = Predictions("", tuple("abcde"), ("d", "e"))


@given(st.lists(ROWS, min_size=1))
def test_rows_and_their_counts_get_scikit_learns_scores(rows):
    truths, predicted, weights = map(np.array, zip(*rows, strict=True))
    predictions = FIVE.with_columns(truth=truths, prediction=predicted, weight=weights)
    weighted = {"sample_weight": weights, "zero_division": 0}
    macro = {"labels": sorted({*truths, *predicted} - {NOT_ALLOWED}), "average": "macro"} | weighted
    cases, flagged = truths >= 3, predicted >= 3
    expected = {
        "macro_f1": metrics.f1_score(truths, predicted, **macro),
        "macro_recall": metrics.recall_score(truths, predicted, **macro),
        "accuracy": metrics.accuracy_score(truths, predicted, sample_weight=weights),
        "at_risk_precision": metrics.precision_score(cases, flagged, **weighted),
        "sensitivity": metrics.recall_score(cases, flagged, **weighted) if cases.any() else None,
        "specificity": None if cases.all() else metrics.recall_score(~cases, ~flagged, **weighted),
    }
    assert_scores(score([predictions]), expected)
    assert_scores(score([FIVE.with_counts(predictions.matrix)]), expected)


def test_nobody_scores_zero():
    scores = known(score([FIVE.with_counts(np.zeros((5, 5)))]))
    assert scores["macro_f1"] == scores["accuracy"] == max(scores.values()) == 0


def schemas_of(folder, **texts):
    for name, text in texts.items():
        (folder / f"{name}.yaml").write_text(text)
    return [load_schema(str(folder / f"{name}.yaml")) for name in texts]


def test_only_the_same_item_is_shared(tmp_path):
    other = schema_of("c").replace("wording: Ill", "wording: Unwell")
    schemas = schemas_of(tmp_path, a=schema_of("a"), b=schema_of("b"), c=other)
    assert shared_outcomes(schemas) == {"a/ill": "a/ill", "b/ill": "a/ill"}


def test_sites_counts_are_pooled_and_keep_the_anls_of_answers_that_are_not_allowed(tmp_path):
    schemas = schemas_of(tmp_path, a=schema_of("a"), b=schema_of("b"))
    sites = {
        "a": {"truth": [0, 1, 1], "prediction": [0, NOT_ALLOWED, 0], "anls": [1, 0.6, 0]},
        "b": {"truth": [0, 1], "prediction": [NOT_ALLOWED, 1], "anls": [0.5, 1]},
    }
    received = []
    for schema in schemas:
        topics = Survey(schema, "", []).topics
        sent = packed_counts(
            [empty_predictions(topics[0]).with_columns(**sites[schema.name])], topics
        )
        received += ConfusionCounts(Study(surveys=schemas), True).read({schema.name: sent})
    f1 = metrics.f1_score([0, 1, 1, 0, 1], [0, -1, 0, -1, 1], labels=[0, 1], average="macro")
    assert_scores(score(received), {"anls": 3.1 / 5, "accuracy": 2 / 5, "macro_f1": f1})


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """A run in which a small site's labels are flipped, so a mean over sites is far too low."""
    folder = tmp_path_factory.mktemp("uneven")
    options = write_sites(folder, {"north": 400, "south": 250, "west": 61}, flipped=["west"])
    result = fedmental.run("surveys/linear", options, out=folder / "run")
    return folder / "run", result, read_csv(folder / "run" / "predictions.csv")


def test_a_run_pools_the_people_of_a_shared_outcome(uneven):
    _, result, rows = uneven
    assert_scores(result["test"], scikit_learns(rows, "yes"))
    for name, site in result["by_site"].items():
        own = [row for row in rows if row["site"] == name]
        assert_scores(site["test"], scikit_learns(own, "yes"))
    over_sites = np.mean([site["test"]["macro_f1"] for site in result["by_site"].values()])
    assert result["test"]["macro_f1"] > over_sites + 0.1
    guess = {}
    for name, counts in result["class_counts"].items():
        guess[name] = max(counts["train"], key=counts["train"].get)
    guesses = [guess[f"{row['source']}/ill"] for row in rows]
    expected = metrics.f1_score([row["label"] for row in rows], guesses, average="macro")
    assert result["constant"]["macro_f1"] == pytest.approx(expected)


def test_the_report_pools_them_too_also_from_an_older_run(uneven, tmp_path):
    folder, result, rows = uneven
    older = shutil.copytree(folder, tmp_path / "older")
    stored = json.loads((older / "result.json").read_text())
    for part, name in (("test", "macro_f1"), ("test", "auroc"), ("constant", "macro_f1")):
        stored[part][name] = np.mean([one[part][name] for one in stored["by_outcome"].values()])
        assert stored[part][name] != pytest.approx(result[part][name])
    (older / "result.json").write_text(json.dumps(stored))
    (older / "checksums.json").unlink()

    risk = np.array([float(row["score_yes"]) for row in rows])
    gaps = risk - [row["label"] == "yes" for row in rows]
    error = sum(abs(gaps[risk // 0.1 == tenth].sum()) for tenth in range(10)) / len(rows)
    expected = scikit_learns(rows, "yes")
    for run in (folder, older):
        (cohort,) = read_study(run).cohorts
        (cell,) = cohort.cells
        assert_scores({name: cell.mean("test", name) for name in expected}, expected)
        assert cell.mean("constant", "macro_f1") == pytest.approx(result["constant"]["macro_f1"])
        assert calibration_error(cell) == pytest.approx(error)
        for name in ("macro_f1", "auroc"):
            assert np.mean(cohort.interval(cell, name)) == pytest.approx(expected[name], abs=0.015)
        west = next(target for target in cell.targets if target.outcome == "west/ill")
        assert cohort.interval(cell, west)[1] < 0.5


def test_evaluate_scores_a_sites_file_as_scikit_learn_does(uneven, tmp_path):
    folder = uneven[0]
    later = [[f"new-{name}", *rest] for name, *rest in answers("later", 61, flipped=True)]
    path = write_csv(tmp_path / "west.csv", [["id", "sad", "tired", "ill"], *later])
    truth = {row[0]: row[-1] for row in later}
    rows = [row | {"label": truth[row["id"]]} for row in fedmental.predict(folder, path)]
    assert_scores(fedmental.evaluate(folder, path)["test"], scikit_learns(rows, "yes"))
