"""A bootstrap over people, for many runs at once.

A resample is a count for each person. Every run is scored under the same counts, so a person
comes with all their outcomes, folds and seeds, and the difference of two runs' draws is paired.
"""

from collections.abc import Iterable, Sequence
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import csr_array

from fedmental.metrics.decision import Array
from fedmental.metrics.predictions import Predictions, Target, pool_shared
from fedmental.metrics.ranking import placements
from fedmental.tools.reports.intervals import Interval

RESAMPLES = 1000
_MOST_COUNTS = 2_000_000  # Scored at once. More would only take memory.
_MANY = 1000  # Of cases and of others, from which a resample's AUROC is linear in the counts.

Draws = dict[str | Target, Array]
"""A value for each resample, which is NaN where the resample lacks the people for it.

Of `macro_f1`, `anls`, `auroc` and `above_chance`, and under each target its own AUROC.
"""


class Bootstrap:
    """A fixed set of resamples of these people, under which any of their predictions are scored."""

    def __init__(self, tested: Iterable[Predictions]) -> None:
        people: set[bytes] = set()
        for predictions in tested:
            people.update(predictions.people.tolist())
        self._people = np.array(sorted(people))
        self._places: WeakKeyDictionary[Predictions, Array] = WeakKeyDictionary()
        random = np.random.default_rng(0)
        at_once = max(_MOST_COUNTS // len(people), 50)
        sizes = [min(at_once, RESAMPLES - done) for done in range(0, RESAMPLES, at_once)]
        self._counts = [_counts(len(people), size, random) for size in sizes]

    def places(self, predictions: Predictions) -> Array:
        """Return the number of each row's person."""
        if predictions not in self._places:
            places = np.searchsorted(self._people, predictions.people)
            self._places[predictions] = places.astype(np.int32)
        return self._places[predictions]

    def draws(self, tested: Sequence[Predictions], ranked: bool = True) -> Draws:
        """Score the predictions in every resample, with shared outcomes pooled as in `score`.

        Without `ranked`, no AUROC is computed, which is quicker.
        """
        pooled = pool_shared(tested)
        draws = self._draws(pooled, ranked)
        if ranked and len(pooled) < len(tested):  # Each survey's targets keep their own AUROC.
            each = self._draws(tested, ranked)
            overall = {key: own for key, own in draws.items() if isinstance(key, str)}
            return each | overall
        return draws

    def _draws(self, tested: Sequence[Predictions], ranked: bool) -> Draws:
        scorer = Scorer(tested, ranked)
        places = [self.places(predictions) for predictions in tested]
        blocks = [scorer([counts.take(own, axis=0) for own in places]) for counts in self._counts]
        return {key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]}


def _counts(people: int, resamples: int, random: np.random.Generator) -> Array:
    """How often each person (a row) is drawn in each resample (a column)."""
    counts = np.empty((resamples, people), dtype=np.uint8)
    for row in counts:
        row[:] = np.bincount(random.integers(people, size=people), minlength=people)
    return np.ascontiguousarray(counts.T)


class Scorer:
    """Scores a test set under many weightings at once.

    Call it with a matrix of weights for each outcome, with a column a resample.
    """

    def __init__(self, tested: Sequence[Predictions], ranked: bool = True) -> None:
        self._outcomes = [_OutcomeScorer(predictions, ranked) for predictions in tested]

    def __call__(self, weights: Sequence[Array]) -> Draws:
        each = [score(own) for score, own in zip(self._outcomes, weights, strict=True)]
        draws = mean_draws(each)
        rows = draws.pop("rows")
        if "credit" in draws:  # ANLS is a mean over rows, and the others over outcomes.
            draws["anls"] = _ratio(draws.pop("credit"), rows)
        return draws


class _OutcomeScorer:
    def __init__(self, predictions: Predictions, ranked: bool) -> None:
        columns = predictions.columns
        self._classes = len(predictions.classes)
        width = self._classes + 1
        # An answer that is not allowed is -1, which falls in the last column.
        cells = columns["truth"] * width + columns["prediction"] % width
        self._cells = _summing(cells, self._classes * width, np.ones(len(predictions)))
        self._credit = None
        if "anls" in columns:
            self._credit = _summing(np.zeros(len(predictions), dtype=int), 1, columns["anls"])
        targets = predictions.targets if ranked and predictions.has_probabilities else []
        self._rankings = {one: _ranking(predictions, one) for one in targets}

    def __call__(self, weights: Array) -> Draws:
        weights = weights.astype(np.float32)
        classes = self._classes
        matrix = (self._cells @ weights).astype(float).reshape(classes, classes + 1, -1)
        hits = matrix[range(classes), range(classes)]
        truths = matrix.sum(axis=1)
        predicted = matrix.sum(axis=0)[:classes]
        chance = _ratio(np.array(1.0), np.count_nonzero(truths, axis=0))
        draws: Draws = {
            "macro_f1": known_mean(_ratio(2 * hits, truths + predicted)),
            "above_chance": known_mean(_ratio(hits, truths)) - chance,
            "rows": truths.sum(axis=0),
        }
        if self._credit is not None:
            draws["credit"] = (self._credit @ weights)[0].astype(float)
        for target, ranking in self._rankings.items():
            draws[target] = ranking.auroc(weights)
        if self._rankings:
            draws["auroc"] = known_mean([draws[target] for target in self._rankings])
        return draws


class _Ranking:
    """AUROC is the share of pairs, of a case and another person, that are in the right order."""

    def __init__(self, is_case: Array, risk: Array) -> None:
        levels = np.unique(risk, return_inverse=True)[1]
        has_case = np.bincount(levels, is_case) > 0
        has_other = np.bincount(levels, ~is_case) > 0
        # Neighbours of one kind make no pair with each other, so they can share a rank.
        is_tie = has_case & has_other
        starts = (has_case[1:] != has_case[:-1]) | is_tie[1:] | is_tie[:-1]
        ranks = np.concatenate([[0], starts.cumsum()])
        self._cases = _summing(ranks[levels], ranks[-1] + 1, is_case)
        self._others = _summing(ranks[levels], ranks[-1] + 1, ~is_case)

    def auroc(self, weights: Array) -> Array:
        """Return the exact AUROC under each column of weights."""
        cases = self._cases @ weights
        others = self._others @ weights
        below = others.cumsum(axis=0)
        pairs = cases.sum(axis=0, dtype=float) * below[-1]
        below -= others / 2  # A tie counts half.
        return _ratio(np.einsum("rd,rd->d", cases, below, dtype=float), pairs)


class _Placements:
    """AUROC from each person's share of pairs in the right order, as in DeLong's variance.

    It leaves out a term that shrinks with the number of pairs, and spares each resample a ranking.
    """

    def __init__(self, is_case: Array, risk: Array) -> None:
        placed = placements(is_case, risk)
        self._auroc = placed[is_case].mean()
        shifts = placed - self._auroc
        rows = [is_case, ~is_case, shifts * is_case, shifts * ~is_case]
        self._sums = np.array(rows, dtype=np.float32)

    def auroc(self, weights: Array) -> Array:
        """Return the approximate AUROC under each column of weights."""
        cases, others, case_shifts, other_shifts = (self._sums @ weights).astype(float)
        return (self._auroc + case_shifts / cases + other_shifts / others).clip(0, 1)


def _ranking(predictions: Predictions, target: Target) -> _Ranking | _Placements:
    is_case, risk = predictions.is_case(target), predictions.risk(target)
    is_large = min(map(predictions.count_people, (is_case, ~is_case))) >= _MANY
    return _Placements(is_case, risk) if is_large else _Ranking(is_case, risk)


def _summing(bins: Array, size: int, values: Array) -> csr_array:
    """Build a matrix that, times weights, gives the weighted sum of the values in each bin."""
    rows = np.flatnonzero(values)
    entries = (values[rows].astype(np.float32), (bins[rows], rows))
    return csr_array(entries, shape=(size, len(bins)))


def _ratio(part: Array, whole: Array) -> Array:
    return np.divide(part, whole, out=np.full(whole.shape, np.nan), where=whole > 0)


def known_mean(rows: Array | Sequence[Array]) -> Array:
    """Average each column over the rows that are not NaN."""
    return _ratio(np.nansum(rows, axis=0), np.isfinite(rows).sum(axis=0))


def mean_draws(each: Sequence[Draws]) -> Draws:
    """Average each score over the outcomes, or the seeds, that have it."""
    keys = dict.fromkeys(key for draws in each for key in draws)
    return {key: known_mean([draws[key] for draws in each if key in draws]) for key in keys}


def percentile_interval(draws: Array | None) -> Interval | None:
    """Return the 95% percentile interval, or None if no resample has the score."""
    if draws is None or not np.isfinite(draws).any():
        return None
    low, high = np.nanpercentile(draws, [2.5, 97.5])
    return float(low), float(high)
