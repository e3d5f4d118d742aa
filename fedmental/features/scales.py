"""Treat questions as the items of a scale: even out their weights, and find one that is turned.

A plain sum of items is hard to beat with weights learnt from a few hundred people, or from fewer
items than are asked (Dawes, 1979, "The robust beauty of improper linear models").
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fedmental.data.surveys.answers import answer_text
from fedmental.features.borrowing import NEAR, Array, Asked, Loan, places_of
from fedmental.features.sentiment import sign_of
from fedmental.features.survey_columns import Field

_UNRELATED = 0.15
_TONE_WEIGHT, _LEAST_DISSENT = 1.0, 0.25
_FEWEST_PEOPLE, _FEWEST_ITEMS, _LEAST_MEAN_CORRELATION = 30, 3, 0.25
_LEAST_CORRELATION, _STANDARD_ERRORS = 0.3, 3


def scales_of(fields: Sequence[Field]) -> list[list[int]]:
    """Group the fields that have the same ordered answers, or the same range."""
    groups = defaultdict(list)
    for at, field in enumerate(fields):
        if np.isfinite(places := places_of(field)).any() and np.nanstd(places) > 0:
            groups[frozenset(map(answer_text, field.columns))].append(at)
    return [group for group in groups.values() if len(group) > 1]


def slope_of(field: Field, weights: Array, shares: Array) -> Array:
    """Return how far each logit moves from a question's least answer to its most."""
    places = places_of(field)
    if not (is_placed := np.isfinite(places)).any():
        return np.zeros(weights.shape[1])
    mass = shares[is_placed].clip(min=1e-3)
    offsets = places[is_placed] - np.average(places[is_placed], weights=mass)
    return (mass * offsets) @ weights[is_placed] / max(mass @ offsets**2, 1e-12)


def with_trusted_tones(learnt: Sequence[Asked], slopes: Array) -> list[Asked]:
    """Take the tone from each learnt item whose slope, beside its scale's, shows it to be wrong."""
    wrong = set()
    for scale in scales_of([one.field for one in learnt]):
        along = slopes[scale] @ _axis(slopes[scale])
        votes = along * [sign_of(learnt[at].tone) for at in scale]
        votes *= np.sign(np.sign(votes).sum())
        wrong |= set(np.array(scale)[votes < -_LEAST_DISSENT * np.abs(along).mean()].tolist())
    return [replace(one, tone=0.0) if at in wrong else one for at, one in enumerate(learnt)]


def even_out(
    new: Sequence[tuple[Field, Loan, Array, Array]],
    learnt: Sequence[Asked],
    slopes: Array,
    most: float,
) -> None:
    """Move borrowed weights, in place, towards those of a plain sum of items.

    `new` has each question's field, nearest loan, weights and answers' shares. They move by `most`
    if the learnt scale's `slopes` are all alike, and hardly at all if one question has all of them.
    """
    for scale in scales_of([one.field for one in learnt]):
        if len(scale) < min(_FEWEST_ITEMS, len(learnt) / 2):  # Two are a scale only in a screener.
            continue
        signs, common, likeness = _common_slope(slopes[scale], [learnt[at].tone for at in scale])
        items = [
            one for one in new if one[1].source in scale and np.isfinite(places_of(one[0])).any()
        ]
        belongs = np.interp([loan.similarity for _, loan, *_ in items], [_UNRELATED, NEAR], [0, 1])
        if not (belongs.any() and likeness):
            continue
        total = sum(abs(slope_of(field, own, shares) @ common) for field, _, own, shares in items)
        for (field, loan, own, shares), part in zip(items, belongs / belongs.sum(), strict=True):
            places = places_of(field)
            is_placed = np.isfinite(places)
            offsets = places[is_placed] - np.average(places[is_placed], weights=shares[is_placed])
            sign = signs[scale.index(loan.source)] * (-1 if loan.is_reversed else 1)
            even = np.outer(offsets, sign * part * total * common)
            own[is_placed] += most * likeness * (even - own[is_placed])


def _common_slope(slopes: Array, tones: list[float]) -> tuple[Array, Array, float]:
    """Return which way each item points, their mean slope's direction, and its share of the slopes.

    An item points as its wording does, unless its slope clearly says otherwise.
    """
    axis = _axis(slopes)
    along, worded = slopes @ axis, np.array(list(map(sign_of, tones)))
    if not along.any():
        return worded, axis, 0.0
    worded = worded * np.sign(worded @ along)
    signs = np.sign(along / np.abs(along).mean() + _TONE_WEIGHT * worded)
    return signs, axis, float(np.mean(signs * along) ** 2 / np.mean(along**2))


def _axis(slopes: Array) -> Array:
    """Return the unit direction, among the logits, in which the slopes mostly lie."""
    return np.linalg.svd(slopes, full_matrices=False)[2][0]


def running_against(places: Array, slopes: Array, is_sure: Array) -> NDArray[np.bool_]:
    """Say which items of a scale push the logits one way, and are answered the other way.

    `places` has a row a person and a column an item. Which way the whole scale points is decided by
    the items whose direction `is_sure`, each by its slope.
    """
    counts = np.isfinite(places).sum(axis=0)
    centred = np.nan_to_num(places - np.nansum(places, axis=0) / counts.clip(min=1))
    scores = centred / np.linalg.norm(centred, axis=0).clip(min=1e-12) * (counts >= _FEWEST_PEOPLE)
    correlations = scores.T @ scores
    variances, axes = np.linalg.eigh(correlations)
    loadings, items = axes[:, -1], len(correlations)
    # Questions with the same answers are a scale only if they correlate, on average, as items do.
    if items < _FEWEST_ITEMS or (variances[-1] - 1) / (items - 1) < _LEAST_MEAN_CORRELATION:
        return np.zeros(items, dtype=bool)
    rest = (scores @ loadings)[:, None] - scores * loadings
    with_rest = (scores * rest).sum(axis=0) / np.linalg.norm(rest, axis=0).clip(min=1e-12)
    least = np.maximum(_LEAST_CORRELATION, _STANDARD_ERRORS / counts.clip(min=1) ** 0.5)
    votes = slopes @ _axis(slopes)
    votes *= np.sign(with_rest) * (np.abs(with_rest) >= least)
    return votes * (votes @ is_sure or votes.sum()) < 0
