"""Give the answers of a new questionnaire weights, from those that a linear model has learnt.

A question that the model knows keeps its weights. Otherwise each learnt question lends its weights
to the new ones whose embedded wordings are nearest, and lends less the further those are. Within a
pair of questions, an answer borrows from those at its place on the scale, or else from those near
it in meaning.

This reads the schemas and the finished model, and nobody's answers, so it spends no epsilon.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from fedmental.data.surveys.answers import answer_text
from fedmental.features.sentiment import are_opposed
from fedmental.features.survey_columns import Field
from fedmental.features.wording import is_not_applicable, names_a_unit, positions, unit_factor

Array = NDArray[np.float64]
Cosines = Callable[[Sequence[str], Sequence[str]], Array]
"""Returns the standardised cosine of each text in one list with each in another."""

NEAR = 0.45
"""Below this cosine, two wordings have little to do with each other."""
_BANDWIDTH = 0.2
_RIVAL_BANDWIDTH = 0.1
_MOST_LENDERS = 40
_PLACE_BANDWIDTH = 0.15
_LEAST_SHARE = 1e-3
_LEAST_OPPOSED = 0.5
# A long wording's tone often comes from a word beside the point, so it must differ by more.
_MOST_PLAIN_WORDS, _PARAPHRASE, _PARAPHRASE_GAP, _LOOSE_GAP = 7, 0.7, 10.0, 13.5
_positions = cache(positions)


@dataclass(frozen=True)
class Asked:
    """A question's columns, its wording, that wording's tone, and the schema's `direction`."""

    field: Field
    wording: str
    tone: float = 0.0
    direction: str | None = None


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
        answers = _by_value(new.field, learnt.field, unit_factor(new.wording, learnt.wording))
    else:
        ours, theirs = (list(map(answer_text, one.field.columns)) for one in (new, learnt))
        answers = np.equal.outer(np.array(ours), np.array(theirs)).astype(float)
    return Loan(source, 1.0, 1.0, False, answers)


def loans_by_meaning(
    new: Sequence[Asked],
    learnt: Sequence[Asked],
    shares: Sequence[Array],
    slopes: Array,
    compare: Cosines,
) -> list[list[Loan]]:
    """Return what each new question borrows from the learnt ones, the nearest first.

    `shares` are the model's own estimates of how often each learnt answer is given, and `slopes`
    how each learnt question moves the logits.
    """
    cosines = compare([one.wording for one in new], [one.wording for one in learnt])
    nearest = cosines.max(axis=0)
    kernel = np.exp((cosines - nearest) / _RIVAL_BANDWIDTH)
    kernel *= np.exp((nearest - 1) / _BANDWIDTH) / kernel.sum(axis=0)

    def loan(row: int, at: int) -> Loan:
        # Each question is turned as a whole, so that one word in its schema settles every loan.
        first = int(cosines[row].argmax())
        is_reversed = bool(is_turned(new[row], learnt[first], cosines[row, first]))
        # Two lenders are opposed only if their weights clearly bear out their wordings.
        is_borne_out = -slopes[first] @ slopes[at] > _LEAST_OPPOSED * slopes[at] @ slopes[at]
        if is_borne_out and is_turned(learnt[first], learnt[at], 0):
            is_reversed = not is_reversed
        answers = _answer_weights(new[row], learnt[at], shares[at], is_reversed, compare)
        return Loan(at, float(cosines[row, at]), float(kernel[row, at]), is_reversed, answers)

    return [
        [loan(row, at) for at in np.argsort(-own, kind="stable")[:_MOST_LENDERS].tolist()]
        for row, own in enumerate(cosines)
    ]


def is_turned(new: Asked, learnt: Asked, similarity: float) -> bool | None:
    """Whether a question points the other way from a learnt one, or None if that is not clear."""
    if new.direction:
        return new.direction == "reversed"
    is_amount = any(
        not np.isfinite(places_of(one.field)).any()
        or (one.field.knots and names_a_unit(one.wording))
        for one in (new, learnt)
    )
    if is_amount or new.wording == learnt.wording:
        return False
    if max(len(re.findall(r"\w+", one.wording)) for one in (new, learnt)) <= _MOST_PLAIN_WORDS:
        return are_opposed(new.tone, learnt.tone)
    gap = _PARAPHRASE_GAP if similarity >= _PARAPHRASE else _LOOSE_GAP
    return are_opposed(new.tone, learnt.tone, gap)


def _answer_weights(
    asked: Asked, lender: Asked, shares: Array, is_reversed: bool, compare: Cosines
) -> Array:
    """Return how much of each learnt answer's weight each new answer takes."""
    new, learnt = asked.field, lender.field
    if new.knots and learnt.knots and not is_reversed:
        return _by_value(new, learnt, unit_factor(asked.wording, lender.wording))
    ours, theirs = places_of(new), places_of(learnt)
    distance = np.abs(np.subtract.outer(1 - ours if is_reversed else ours, theirs))
    alike = np.nan_to_num(np.exp(-distance / _PLACE_BANDWIDTH))
    has_place = alike.sum(axis=1) > 0
    if new.answers and learnt.answers:
        by_meaning = np.exp((compare(new.answers, learnt.answers) - 1) / _BANDWIDTH)
        alike[:-1, :-1] = np.where(has_place[:-1, None], alike[:-1, :-1], by_meaning)
    is_blank, was_blank = _blanks(new), _blanks(learnt)
    alike[:, was_blank] = 0
    alike[is_blank] = was_blank
    # A rare answer's weight is mostly noise.
    weights = alike * np.sqrt(np.maximum(shares, _LEAST_SHARE))
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-12)
    return weights * np.where(has_place, 1, alike.max(axis=1))[:, None]


def _by_value(new: Field, learnt: Field, factor: float) -> Array:
    return learnt.encode([*(str(knot * factor) for knot in new.knots), None]).astype(float)


def places_of(field: Field) -> Array:
    """Return each column's place on the scale, or NaN. A number with no range has no places."""
    steps = np.diff(field.knots)
    if len(steps) and np.allclose(steps, steps[0]):
        return np.append(np.linspace(0, 1, len(field.knots)), np.nan)
    return np.array([*_positions(field.answers), *[np.nan] * len(field.knots), np.nan])


def _blanks(field: Field) -> NDArray[np.bool_]:
    return np.array([*map(is_not_applicable, field.columns[:-1]), True])
