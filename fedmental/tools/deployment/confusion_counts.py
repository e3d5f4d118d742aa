"""Predictions as the vector of confusion counts that a site sends, and back again.

For posts, the vector is the confusion matrix and then the summed loss. For a survey, it is each
outcome's matrix, with a last column for answers that are not allowed; then the summed ANLS of those
answers; and then the summed loss. Sites store their replies, so the layout must stay as it is.
"""

from collections.abc import Sequence

import numpy as np

from fedmental.data.surveys.schema import Schema
from fedmental.data.surveys.survey import Survey, Topic
from fedmental.metrics.confusion import NOT_ALLOWED
from fedmental.metrics.outcomes import empty_predictions, shared_outcomes
from fedmental.metrics.predictions import Predictions
from strategies.randomness import Vector


def posts_counts(predictions: Predictions, loss: float) -> Vector:
    """Pack a posts site's predictions and their summed loss."""
    return np.append(predictions.matrix[:, :-1], loss).astype(np.float64)


def read_posts_counts(counts: Vector, outcome: Predictions) -> Predictions:
    """Unpack the predictions. A count that noise has made negative is taken as zero."""
    return outcome.with_counts(counts[:-1].clip(min=0).reshape(len(outcome.classes), -1))


def survey_counts(
    predictions: Sequence[Predictions], topics: Sequence[Topic], loss: float = 0.0
) -> Vector:
    """Pack a survey site's predictions and their summed loss. A missing outcome is all zeros."""
    matrices = {outcome.outcome: outcome.matrix.ravel() for outcome in predictions}
    cells = [matrices.get(one.name, np.zeros(_cells(len(one.answers)))) for one in topics]
    credit = sum(
        outcome.columns["anls"][outcome.columns["prediction"] == NOT_ALLOWED].sum()
        for outcome in predictions
    )
    return np.concatenate([*cells, [credit, loss]]).astype(np.float64)


class SurveyCounts:
    """Unpacks what survey sites send. Each of the `schemas` has the name of its site.

    Only a model that `writes_answers` can give one that is not allowed.
    """

    def __init__(self, schemas: Sequence[Schema], writes_answers: bool) -> None:
        shared = shared_outcomes(schemas)
        self._writes_answers = writes_answers
        self._outcomes = {
            schema.name: [empty_predictions(one, shared) for one in Survey(schema, "", []).topics]
            for schema in schemas
        }

    def size(self, site: str) -> int:
        """Return the length of a site's vector."""
        return sum(_cells(len(one.classes)) for one in self._outcomes.get(site, ())) + 2

    def read(self, site: str, counts: Vector) -> list[Predictions]:
        """Unpack a site's predictions. A count that noise has made negative is taken as zero."""
        credit = counts[-2]
        rest = counts.clip(min=0)
        found = []
        for outcome in self._outcomes.get(site, ()):
            own, rest = np.split(rest, [_cells(len(outcome.classes))])
            matrix = own.reshape(len(outcome.classes), -1)
            if not self._writes_answers:  # What was counted there is noise.
                matrix[:, -1] = 0
            found.append(outcome.with_counts(matrix).with_anls())
        # Only the sum of their ANLS is sent, so each answer that is not allowed gets the mean.
        not_allowed = sum(outcome.matrix[:, -1].sum() for outcome in found)
        for outcome in found if not_allowed else ():
            columns = outcome.columns
            columns["anls"][columns["prediction"] == NOT_ALLOWED] = credit / not_allowed
        return found


def _cells(classes: int) -> int:
    return classes * (classes + 1)
