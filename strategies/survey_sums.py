"""What a person sends for a descriptive table, or for a step of a regression.

A person's input is their rows of numbers. The server broadcasts the matrices that turn them into
one message. Where there is noise, it is at most 1 long however many rows they have. Clipping
enforces that all the same.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_array
from scipy.special import expit

from strategies.logistic_rules import Array, Samples, SumOfProducts
from strategies.weights import NDArrays


@dataclass(frozen=True)
class _OfLength(SumOfProducts):
    length: int

    def size(self, classes: int, features: int) -> int:
        """Return the message's length, which does not depend on any model."""
        return self.length


class SendAnswers(_OfLength):
    """Sends a person's mean answers, and their squares, in the place of their group.

    Somebody whose rows are in several groups has places apart, one for each group and one for all
    their rows. Their last row is blank and carries that one. `shrink` keeps the whole short enough.

    For exact sums there are `points`, what each column adds to a rating or a number. Four more
    numbers for each variable then follow: the square and the cube of that value, the group's part
    of the person's answers, and its square.
    """

    def factors(
        self, weights: NDArrays, broadcast: NDArrays, samples: Samples
    ) -> tuple[Array, Array]:
        """Return the places of what a person sends, and their scaled answers."""
        scales, centres, squared, grouping, edges, blanks, points, (shrink,) = broadcast
        rows, owners, groups = samples.inputs, samples.owners, len(edges) + 1
        starts = np.append(0, blanks[:-1] + 1)
        is_spare = rows[:, -1] == 1
        group = np.where(is_spare, groups, np.searchsorted(edges, rows @ grouping, "right"))
        _, first, cell = np.unique(owners * (groups + 1) + group, True, True)
        totals = _sums_by(cell, rows)[cell]
        totals[is_spare] = _sums_by(owners, rows)[owners[is_spare]]
        given = np.bincount(cell)[cell, None] - totals[:, blanks]
        given_at_all = _sums_by(owners, 1 - rows[:, blanks])[owners]
        given[is_spare] = given_at_all[is_spare]
        means = totals / np.repeat(given.clip(min=1), blanks + 1 - starts, axis=1)
        means[:, blanks] = given == 0

        # The column after a number says whether it was given, so a blank stays at zero.
        answers = (means - np.roll(means, -1, axis=1) * centres) * scales
        message = [answers, np.square(answers[:, squared != 0]) * squared[squared != 0]]
        if len(points):
            part = given / given_at_all.clip(min=1)
            values = np.add.reduceat(means * points, starts, axis=1)
            message += [values**2, values**3, part, part**2]

        has_several = (np.bincount(owners[first], ~is_spare[first]) > 1)[owners]
        places = np.zeros((len(rows), 2 * groups + 1))
        own = first[has_several[first] | ~is_spare[first]]
        places[own, (group + groups * has_several)[own]] = np.where(has_several[own], shrink, 1)
        return places if groups > 1 else places[:, :1], np.hstack(message)


class SendTerms(_OfLength):
    """Sends a person's part of a regression's score and information, and of the score's spread.

    A row with a blank is left out, and a person's other rows together weigh at most `most`. A
    `radius` above 0 lowers the weight of rows whose predictors lie beyond it (Mallows 1975), and
    residuals are then clipped at `bound`.

    The spread is the outer product of the person's score. For exact sums there are `watched`
    columns, and other numbers take its place. First come the second to fourth powers of the
    person's `influence` on each coefficient, of that influence for a residual of 1, and of their
    mean residual. Then come 1, whether they have a whole row, how many, whether those differ, and
    which of the columns they have: at all, with an outcome of 1, and with another.
    """

    def factors(
        self, weights: NDArrays, broadcast: NDArrays, samples: Samples
    ) -> tuple[Array, Array]:
        """Return a column of ones, and each row's part of its person's message."""
        design, outcome, blanks, coefficients, settings, parts, watched, influence = broadcast
        is_logistic, radius, bound, most = settings
        rows, owners = samples.inputs, samples.owners
        terms = rows @ design
        fitted = terms @ coefficients
        fitted = expit(fitted) if is_logistic else fitted
        residuals = rows @ outcome - fitted
        slopes = fitted * (1 - fitted) if is_logistic else np.ones(len(rows))
        is_whole = rows @ blanks == 0
        whole_rows = np.bincount(owners, is_whole)
        counted = is_whole / np.maximum(whole_rows[owners] / most, 1)
        if radius:
            counted /= np.maximum(np.square(terms).sum(axis=1) / radius**2, 1)
            slopes = slopes * (np.abs(residuals) <= bound)
            residuals = residuals.clip(-bound, bound)
        first, second, lengths = triangle(terms.shape[1])
        weighted = counted[:, None] * terms
        scores = weighted * residuals[:, None]
        information = slopes[:, None] * weighted[:, first] * terms[:, second] * lengths
        score = _sums_by(owners, scores)
        if len(watched):
            own = np.column_stack([owners, rows[:, watched]])
            differs = (np.diff(own[is_whole], axis=0) != 0).any(axis=1)
            later = owners[is_whole][1:][differs & (np.diff(owners[is_whole]) == 0)]
            given, is_one = is_whole[:, None] & (own[:, 1:] != 0), (rows @ outcome == 1)[:, None]
            has = _sums_by(owners, np.hstack([given, given & is_one, given & ~is_one])) > 0
            pull = np.sqrt(_sums_by(owners, counted[:, None] * np.square(terms @ influence)))
            residual = score[:, :1] / np.bincount(owners, counted).clip(min=1)[:, None]
            moves = np.hstack([score @ influence, pull, residual])
            squares, people = np.square(moves), np.arange(len(score))
            counts = [np.ones(len(score)), whole_rows > 0, whole_rows, np.isin(people, later)]
            once = np.column_stack([squares, squares * moves, np.square(squares), *counts, has])
        else:
            once = parts[2] * score[:, first] * score[:, second] * lengths
        is_first = np.diff(owners, prepend=-1) > 0
        message = [parts[0] * scores, parts[1] * information, once[owners] * is_first[:, None]]
        return np.ones((len(rows), 1)), np.hstack(message)


def _sums_by(numbers: Array, rows: Array) -> Array:
    """Return the sum of the rows that have each number, from 0 up."""
    shape = (numbers.max(initial=0) + 1, len(rows))
    return csc_array((np.ones(len(rows)), numbers, np.arange(len(rows) + 1)), shape) @ rows


def triangle(size: int) -> tuple[Array, Array, Array]:
    """Return the places of a symmetric matrix's upper half, and factors that keep its norm."""
    first, second = np.triu_indices(size)
    return first, second, np.where(first == second, 1, 2**0.5)
