"""Scores from a confusion matrix, which sites can add up without showing anybody's answer.

A row is a true class and a column a predicted one. Columns past the last row count answers that
are not allowed: they are wrong, and are no class. Macro means are over the classes that occur in
the truth or the predictions, as scikit-learn's are.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Matrix = NDArray[Any]

NOT_ALLOWED = -1


def confusion_matrix(
    truths: ArrayLike, predictions: ArrayLike, classes: int, weights: ArrayLike | None = None
) -> Matrix:
    """Of class numbers. A prediction may be `NOT_ALLOWED`, and the last column counts those."""
    width = classes + 1
    columns = np.where(np.asarray(predictions) == NOT_ALLOWED, classes, predictions)
    cells = (np.asarray(truths) * width + columns).astype(np.int64)
    counts = np.bincount(cells, None if weights is None else np.asarray(weights), classes * width)
    return counts.reshape(classes, width)


def macro_f1(matrix: Matrix) -> float:
    hits, truths, predictions = _of_occurring_classes(matrix)
    return _mean_ratio(2 * hits, truths + predictions)


def macro_recall(matrix: Matrix) -> float:
    hits, truths, _ = _of_occurring_classes(matrix)
    return _mean_ratio(hits, truths)


def accuracy(matrix: Matrix) -> float:
    return float(matrix.trace() / matrix.sum()) if matrix.any() else 0.0


def confusion_scores(matrix: Matrix) -> dict[str, float]:
    return {
        "accuracy": accuracy(matrix),
        "macro_f1": macro_f1(matrix),
        "macro_recall": macro_recall(matrix),
    }


def _of_occurring_classes(matrix: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """How often each was rightly predicted, was true, and was predicted."""
    truths = matrix.sum(axis=1)
    predictions = matrix.sum(axis=0)[: len(matrix)]
    occurs = truths + predictions > 0
    return matrix.diagonal()[occurs], truths[occurs], predictions[occurs]


def _mean_ratio(parts: Matrix, wholes: Matrix) -> float:
    """A part of nothing counts as 0."""
    ratios = np.divide(parts, wholes, out=np.zeros(len(parts)), where=wholes > 0)
    return float(ratios.mean()) if len(ratios) else 0.0
