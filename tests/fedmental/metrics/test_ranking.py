import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from fedmental.metrics.ranking import ranking_scores


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 8)), max_size=40))
def test_areas_are_scikit_learns_also_with_ties(people):
    people += [(True, 3), (False, 5)]
    labels = np.array([int(label) for label, _ in people])
    risks = np.array([risk / 8 for _, risk in people])
    scores = ranking_scores(np.column_stack([1 - risks, risks]), labels, [1])
    assert scores["auroc"] == pytest.approx(roc_auc_score(labels, risks))
    assert scores["auprc"] == pytest.approx(average_precision_score(labels, risks))
