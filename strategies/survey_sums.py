"""What a person sends for a descriptive table, or for a step of a regression.

A person's input is their rows of numbers. The server broadcasts the matrices that turn them into
one message. Where there is noise, it is at most 1 long however many rows they have. Clipping
enforces that all the same.
"""

from dataclasses import dataclass

import numpy as np
from flwr.common import NDArrays
from scipy.special import expit

from strategies.logistic_rules import Array, Samples, SumOfProducts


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

    For exact sums there are `points`, each answer's worth as a rating. Three more numbers for each
    variable then follow: the squared rating, the group's part of the person's answers, and its
    square.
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
            message += [np.square(np.add.reduceat(means * points, starts, axis=1)), part, part**2]

        has_several = (np.bincount(owners[first], ~is_spare[first]) > 1)[owners]
        places = np.zeros((len(rows), 2 * groups + 1))
        own = first[has_several[first] | ~is_spare[first]]
        places[own, (group + groups * has_several)[own]] = np.where(has_several[own], shrink, 1)
        return places if groups > 1 else places[:, :1], np.hstack(message)


class SendTerms(_OfLength):
    """Sends a person's part of a regression's score and information, their squared residual and 1.

    A row with a blank is left out, and a person's other rows together weigh at most `most`. A
    `radius` above 0 lowers the weight of rows whose predictors lie beyond it (Mallows 1975), and
    residuals are then clipped at `bound`.

    For exact sums there are `watched` columns, and more follows: the outer product of the person's
    score, 1, their number of rows, whether those differ, and which of the columns they have.
    """

    def factors(
        self, weights: NDArrays, broadcast: NDArrays, samples: Samples
    ) -> tuple[Array, Array]:
        """Return a column of ones, and each row's part of its person's message."""
        design, outcome, blanks, coefficients, settings, parts, watched = broadcast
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
        message = counted[:, None] * np.column_stack(
            [
                parts[0] * terms * residuals[:, None],
                parts[1] * slopes[:, None] * terms[:, first] * terms[:, second] * lengths,
                parts[2] * np.square(residuals),
                np.full(len(rows), parts[3]),
            ]
        )
        if len(watched):
            score = _sums_by(owners, message[:, : terms.shape[1]])
            own = np.column_stack([owners, rows[:, watched]])[is_whole]
            kinds = np.bincount(np.unique(own, axis=0)[:, 0].astype(int), minlength=len(score))
            has = _sums_by(owners, is_whole[:, None] & (rows[:, watched] != 0)) > 0
            outer = score[:, first] * score[:, second] * lengths
            once = np.column_stack([outer, np.ones(len(score)), whole_rows, kinds > 1, has])
            is_first = np.diff(owners, prepend=-1) > 0
            message = np.hstack([message, once[owners] * is_first[:, None]])
        return np.ones((len(rows), 1)), message


def _sums_by(numbers: Array, rows: Array) -> Array:
    """Return the sum of the rows that have each number, from 0 up."""
    sums = np.zeros((numbers.max(initial=0) + 1, rows.shape[1]))
    np.add.at(sums, numbers, rows)
    return sums


def triangle(size: int) -> tuple[Array, Array, Array]:
    """Return the places of a symmetric matrix's upper half, and factors that keep its norm."""
    first, second = np.triu_indices(size)
    return first, second, np.where(first == second, 1, 2**0.5)
