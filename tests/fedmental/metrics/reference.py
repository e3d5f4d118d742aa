"""scikit-learn's scores for the rows of `predictions.csv`, or those that `predict` returns."""

import numpy as np
import pytest
from sklearn import metrics


def scikit_learns(rows, at_risk):
    """Score rows of one outcome with two classes as one test set."""
    truth = np.array([row["label"] == at_risk for row in rows])
    flagged = np.array([row["prediction"] == at_risk for row in rows])
    risk = [float(row[f"score_{at_risk}"]) for row in rows]
    return {
        "accuracy": metrics.accuracy_score(truth, flagged),
        "macro_f1": metrics.f1_score(truth, flagged, average="macro"),
        "sensitivity": metrics.recall_score(truth, flagged),
        "specificity": metrics.recall_score(~truth, ~flagged),
        "auroc": metrics.roc_auc_score(truth, risk),
        "auprc": metrics.average_precision_score(truth, risk),
    }


def assert_scores(found, expected, names=None):
    names = names or expected
    assert {name: found[name] for name in names} == pytest.approx({n: expected[n] for n in names})


def pooled_macro_f1(rows):
    """Average over the outcomes' names, each with all sources' rows. A blank is not a class."""
    scores = []
    for outcome in {row["outcome"] for row in rows}:
        own = [(row["label"], row["prediction"]) for row in rows if row["outcome"] == outcome]
        truths, answers = zip(*own, strict=True)
        classes = sorted({*truths, *answers} - {""})
        scores.append(metrics.f1_score(truths, answers, labels=classes, average="macro"))
    return np.mean(scores)
