"""Give the answers of a new questionnaire weights, from those that a linear model has learnt.

A question that the model knows keeps its weights. Otherwise each learnt question lends its weights
to the new ones whose embedded wordings are nearest, and lends less the further those are. Within a
pair of questions, an answer borrows from those at its place on the scale, or else from those near
it in meaning.

This reads the schemas and the finished model, and nobody's answers, so it spends no epsilon.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedmental.data.surveys.answers import answer_text
from fedmental.features.survey_columns import Field
from fedmental.features.wording import are_opposed, is_not_applicable, positions

Array = NDArray[np.float64]
Embed = Callable[[Sequence[str]], Array]
"""Returns a unit vector for each text."""

NEAR = 0.45
"""Below this cosine, two wordings have little to do with each other."""
_BANDWIDTH = 0.2
_RIVAL_BANDWIDTH = 0.1
_MOST_LENDERS = 40
_PLACE_BANDWIDTH = 0.15
_LEAST_SHARE = 1e-3


@dataclass(frozen=True)
class Asked:
    """A question's columns and its wording."""

    field: Field
    wording: str


@dataclass(frozen=True)
class Loan:
    """What a new question takes from a learnt one, which is at `source` among the learnt.

    `answers` has a row for each new column, and a column for each learnt one.
    """

    source: int
    similarity: float
    share: float
    is_reversed: bool
    answers: Array


def same_question(new: Asked, source: int, learnt: Asked) -> Loan:
    """Return the loan by which a question keeps a learnt one's weights, answer for answer."""
    if new.field.knots and learnt.field.knots:
        answers = _by_value(new.field, learnt.field)
    else:
        ours, theirs = (list(map(answer_text, one.field.columns)) for one in (new, learnt))
        answers = np.equal.outer(np.array(ours), np.array(theirs)).astype(float)
    return Loan(source, 1.0, 1.0, False, answers)


def loans_by_meaning(
    new: Sequence[Asked], learnt: Sequence[Asked], shares: Sequence[Array], embed: Embed
) -> list[list[Loan]]:
    """Return what each new question borrows from the learnt ones, the nearest first.

    `shares` are the model's own estimates of how often each learnt answer is given.
    """
    cosines = embed([one.wording for one in new]) @ embed([one.wording for one in learnt]).T
    nearest = cosines.max(axis=0)
    kernel = np.exp((cosines - nearest) / _RIVAL_BANDWIDTH)
    kernel *= np.exp((nearest - 1) / _BANDWIDTH) / kernel.sum(axis=0)

    def loan(row: int, at: int) -> Loan:
        is_reversed = are_opposed(new[row].wording, learnt[at].wording)
        answers = _answer_weights(new[row].field, learnt[at].field, shares[at], is_reversed, embed)
        return Loan(at, float(cosines[row, at]), float(kernel[row, at]), is_reversed, answers)

    return [
        [loan(row, at) for at in np.argsort(-own, kind="stable")[:_MOST_LENDERS].tolist()]
        for row, own in enumerate(cosines)
    ]


def _answer_weights(
    new: Field, learnt: Field, shares: Array, is_reversed: bool, embed: Embed
) -> Array:
    """Return how much of each learnt answer's weight each new answer takes."""
    if new.knots and learnt.knots and not is_reversed:
        return _by_value(new, learnt)
    ours, theirs = _places(new), _places(learnt)
    distance = np.abs(np.subtract.outer(1 - ours if is_reversed else ours, theirs))
    alike = np.nan_to_num(np.exp(-distance / _PLACE_BANDWIDTH))
    has_place = alike.sum(axis=1) > 0
    if new.answers and learnt.answers:
        by_meaning = np.exp((embed(new.answers) @ embed(learnt.answers).T - 1) / _BANDWIDTH)
        alike[:-1, :-1] = np.where(has_place[:-1, None], alike[:-1, :-1], by_meaning)
    is_blank, was_blank = _blanks(new), _blanks(learnt)
    alike[:, was_blank] = 0
    alike[is_blank] = was_blank
    # A rare answer's weight is mostly noise.
    weights = alike * np.sqrt(np.maximum(shares, _LEAST_SHARE))
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-12)
    return weights * np.where(has_place, 1, alike.max(axis=1))[:, None]


def _by_value(new: Field, learnt: Field) -> Array:
    return learnt.encode([*map(str, new.knots), None]).astype(float)


def _places(field: Field) -> Array:
    """Return each column's place on the scale, or NaN. A number with no range has no places."""
    steps = np.diff(field.knots)
    if len(steps) and np.allclose(steps, steps[0]):
        return np.append(np.linspace(0, 1, len(field.knots)), np.nan)
    return np.array([*positions(field.answers), *[np.nan] * len(field.knots), np.nan])


def _blanks(field: Field) -> NDArray[np.bool_]:
    return np.array([*map(is_not_applicable, field.columns[:-1]), True])
