"""Predictions as the vector of confusion counts that a site sends, and back again.

For posts, the vector is the confusion matrix and then the summed loss. For a survey, it is each
outcome's matrix, with a last column for answers that are not allowed; then the summed ANLS of those
answers; and then the summed loss. Sites store their replies, so the layout must stay as it is.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from fedmental.data.surveys.survey import Survey, Topic
from fedmental.features.examples import Outcome
from fedmental.metrics.confusion import NOT_ALLOWED
from fedmental.metrics.outcomes import empty_predictions, shared_outcomes
from fedmental.metrics.predictions import Predictions
from fedmental.tools.deployment.protocol import Study
from strategies.randomness import Vector


def packed_counts(
    predictions: Sequence[Predictions], outcomes: Sequence[Outcome | Topic], loss: float = 0.0
) -> Vector:
    """Pack a site's predictions and their summed loss. A missing outcome is all zeros."""
    matrices = {one.name: np.zeros((len(one.answers), len(one.answers) + 1)) for one in outcomes}
    matrices |= {one.outcome: one.matrix for one in predictions}
    if "" in matrices:  # The one outcome of posts.
        return np.append(matrices[""][:, :-1], loss).astype(np.float64)
    credit = sum(
        outcome.columns["anls"][outcome.columns["prediction"] == NOT_ALLOWED].sum()
        for outcome in predictions
    )
    cells = [matrices[one.name].ravel() for one in outcomes]
    return np.concatenate([*cells, [credit, loss]]).astype(np.float64)


class ConfusionCounts:
    """Unpacks what a study's sites send. Each of its surveys has the name of its site.

    Only a model that `writes_answers` can give one that is not allowed.
    """

    def __init__(self, study: Study, writes_answers: bool) -> None:
        shared = shared_outcomes(study.surveys)
        self._study = study
        self._writes_answers = writes_answers
        self._outcomes = {
            schema.name: [empty_predictions(one, shared) for one in Survey(schema, "", []).topics]
            for schema in study.surveys
        }

    def size(self, site: str) -> int:
        """Return the length of a site's vector."""
        if classes := self._study.classes:
            return len(classes) ** 2 + 1
        return sum(_cells(len(one.classes)) for one in self._outcomes.get(site, ())) + 2

    def read(self, counts: Mapping[str, Vector]) -> list[Predictions]:
        """Unpack each site's vector. A count that noise has made negative is taken as zero."""
        if classes := tuple(self._study.classes):
            matrix = np.sum(list(counts.values()), axis=0)[:-1].reshape(len(classes), -1)
            outcome = Predictions("", classes, tuple(self._study.at_risk))
            return [outcome.with_counts(matrix.clip(min=0))]
        return [one for site, own in counts.items() for one in self._read_survey(site, own)]

    def _read_survey(self, site: str, counts: Vector) -> list[Predictions]:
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
