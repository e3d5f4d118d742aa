import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score, recall_score

from fedmental.metrics.confusion import NOT_ALLOWED, confusion_matrix, confusion_scores

CLASSES = st.integers(0, 4)


@given(st.lists(st.tuples(CLASSES, st.integers(NOT_ALLOWED, 4), st.integers(1, 3)), min_size=1))
def test_scores_are_scikit_learns(rows):
    truths, predictions, weights = zip(*rows, strict=True)
    occurring = sorted({*truths, *predictions} - {NOT_ALLOWED})
    macro = {"labels": occurring, "average": "macro", "zero_division": 0, "sample_weight": weights}
    assert confusion_scores(confusion_matrix(truths, predictions, 5, weights)) == pytest.approx(
        {
            "macro_f1": f1_score(truths, predictions, **macro),
            "macro_recall": recall_score(truths, predictions, **macro),
            "accuracy": accuracy_score(truths, predictions, sample_weight=weights),
        }
    )


def test_nobody_scores_zero():
    assert set(confusion_scores(np.zeros((2, 2))).values()) == {0}
