"""Scores from a confusion matrix, which sites can add up without showing anybody's answer.

A row is a true class and a column a predicted one. Columns past the last row count answers that
are not allowed: they are wrong, and are no class. Macro means are over the classes that occur in
the truth or the predictions, as scikit-learn's are.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Matrix = NDArray[Any]

NOT_ALLOWED = -1


def confusion_matrix(
    truths: ArrayLike, predictions: ArrayLike, classes: int, weights: ArrayLike | None = None
) -> Matrix:
    """Count each pair of true and predicted class numbers, or add up their weights.

    A prediction may be `NOT_ALLOWED`, and the last column counts those.
    """
    width = classes + 1
    columns = np.where(np.asarray(predictions) == NOT_ALLOWED, classes, predictions)
    cells = (np.asarray(truths) * width + columns).astype(np.int64)
    counts = np.bincount(cells, None if weights is None else np.asarray(weights), classes * width)
    return counts.reshape(classes, width)


def macro_f1(matrix: Matrix) -> float:
    """Return the mean F1 over classes, which the FedMental paper calls "F1"."""
    hits, truths, predictions = _of_occurring_classes(matrix)
    return _mean_ratio(2 * hits, truths + predictions)


def macro_recall(matrix: Matrix) -> float:
    """Return the mean recall over classes, which the FedMental paper calls "recall"."""
    hits, truths, _ = _of_occurring_classes(matrix)
    return _mean_ratio(hits, truths)


def screening_scores(matrix: Matrix, at_risk: Sequence[int]) -> dict[str, float | None]:
    """Score how well the at-risk classes are told from the rest.

    Sensitivity is the at-risk recall. It is None if nobody is at risk, and specificity is None if
    everybody is. With no at-risk class, there are no scores.
    """
    if not at_risk:
        return {}
    risky = list(at_risk)
    cases = matrix[risky]
    others = np.delete(matrix, risky, axis=0)
    found = cases[:, risky].sum()
    false_alarms = others[:, risky].sum()
    sensitivity = float(found / cases.sum()) if cases.any() else None
    return {
        "at_risk_recall": sensitivity,
        "at_risk_precision": float(found / (found + false_alarms)) if found else 0.0,
        "sensitivity": sensitivity,
        "specificity": float(1 - false_alarms / others.sum()) if others.any() else None,
    }


def _of_occurring_classes(matrix: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """Count how often each class was rightly predicted, was true, and was predicted."""
    truths = matrix.sum(axis=1)
    predictions = matrix.sum(axis=0)[: len(matrix)]
    occurs = truths + predictions > 0
    return matrix.diagonal()[occurs], truths[occurs], predictions[occurs]


def _mean_ratio(parts: Matrix, wholes: Matrix) -> float:
    """Average the ratios, with 0 for a ratio whose denominator is 0."""
    ratios = np.divide(parts, wholes, out=np.zeros(len(parts)), where=wholes > 0)
    return float(ratios.mean()) if len(ratios) else 0.0
