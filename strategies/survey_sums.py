"""What a person sends for a descriptive table, or for a step of a regression.

A person's input is one row of numbers. The server broadcasts the matrices that turn it into a
message, and scales them so that none is longer than 1. Clipping enforces that all the same.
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
    """Sends a person's answers, and the squares of their numbers, in their own group's place."""

    def factors(
        self, weights: NDArrays, broadcast: NDArrays, samples: Samples
    ) -> tuple[Array, Array]:
        """Return each person's group, one-hot, and their scaled answers."""
        scales, centres, squared, grouping, edges = broadcast
        rows = samples.inputs
        groups = np.eye(len(edges) + 1)[np.searchsorted(edges, rows @ grouping, "right")]
        # The column after a number says whether it was given, so a blank stays at zero.
        answers = (rows - np.roll(rows, -1, axis=1) * centres) * scales
        return groups, np.hstack(
            [answers, np.square(answers[:, squared != 0]) * squared[squared != 0]]
        )


class SendTerms(_OfLength):
    """Sends a person's part of a regression's score and information, then two more numbers.

    Those are their squared residual and a count. Somebody with a blank sends zeros. A `radius`
    above 0 lowers the weight of people whose predictors lie beyond it (Mallows 1975), and
    residuals are then clipped at `bound`.
    """

    def factors(
        self, weights: NDArrays, broadcast: NDArrays, samples: Samples
    ) -> tuple[Array, Array]:
        """Return each person's weight and their message."""
        design, outcome, blanks, coefficients, (is_logistic, radius, bound), parts = broadcast
        rows = samples.inputs
        terms = rows @ design
        fitted = terms @ coefficients
        fitted = expit(fitted) if is_logistic else fitted
        residuals = rows @ outcome - fitted
        slopes = fitted * (1 - fitted) if is_logistic else np.ones(len(rows))
        counted = (rows @ blanks == 0).astype(float)
        if radius:
            counted /= np.maximum(np.square(terms).sum(axis=1) / radius**2, 1)
            slopes = slopes * (np.abs(residuals) <= bound)
            residuals = residuals.clip(-bound, bound)
        first, second, lengths = triangle(terms.shape[1])
        message = [
            parts[0] * terms * residuals[:, None],
            parts[1] * slopes[:, None] * terms[:, first] * terms[:, second] * lengths,
            parts[2] * np.square(residuals),
            np.full(len(rows), parts[3]),
        ]
        return counted[:, None], np.column_stack(message)


def triangle(size: int) -> tuple[Array, Array, Array]:
    """Return the places of a symmetric matrix's upper half, and factors that keep its norm."""
    first, second = np.triu_indices(size)
    return first, second, np.where(first == second, 1, 2**0.5)
