"""A paper's first table: each answer's share, each number's mean, and what is missing.

It is one sum over everybody. A person adds to their own group alone, so groups cost no epsilon.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from flwr.common import NDArrays
from scipy import stats

from fedmental.errors import InputError
from fedmental.metrics.decision import Array
from fedmental.metrics.groups import FEWEST_IN_A_GROUP
from fedmental.statistics.analysis import Analysis, Findings, Row
from fedmental.statistics.variables import Layout, Variable
from strategies.client_rules import Rule
from strategies.randomness import Vector
from strategies.survey_sums import SendAnswers

EVERYBODY, MISSING, MEAN = "all", "(missing)", "(mean)"

# How a number shares a question's length, among its value, being given, and its square.
_VALUE_PART, _GIVEN_PART, _SQUARE_PART = 0.78, 0.55, 0.29
_BANDS = 4
_BLANK_GROUP = 1e18
_NOISES_IN_A_COUNT = 4  # A count of fewer deviations of its noise is too unsure to divide by.
_Z = float(stats.norm.ppf(0.975))


class Description(Analysis):
    """Describes every question of the layout, overall and within the groups of `by`."""

    def __init__(self, layout: Layout, by: Variable | None, is_private: bool) -> None:
        super().__init__(layout, is_private)
        self.budget_shares = (1.0,)
        self._groups, self._grouping, self._edges = _groups(layout, by)
        self._scales, self._centres, self._squared = np.zeros((3, layout.width))
        each = len(layout.questions) ** -0.5
        for variable in layout.questions:
            own = layout.columns(variable)
            self._scales[own] = each
            if variable.bounds:
                self._centres[own.start], half = variable.scaling or (0, 1)
                self._scales[own] *= [_VALUE_PART / half * self._has_mean(variable), _GIVEN_PART, 1]
                self._squared[own.start] = _SQUARE_PART / _VALUE_PART**2 / each

    def _has_mean(self, variable: Variable) -> bool:
        return bool(variable.scaling) or not self.is_private

    def update_size(self, number: int) -> int:
        """Return the length of one group's answers and squares, times the groups."""
        return len(self._groups) * (self.layout.width + int(np.count_nonzero(self._squared)))

    def client_rule(self, number: int) -> Rule:
        """Ask for everybody's answers."""
        return Rule.of(SendAnswers, length=self.update_size(number))

    def broadcast(self, number: int) -> NDArrays:
        """Send how answers are scaled and people are grouped."""
        return [self._scales, self._centres, self._squared, self._grouping, self._edges]

    def receive(self, total: Vector, noise: float) -> None:
        """Keep the sum, with a row a group."""
        self._sums, self._noise = total.reshape(len(self._groups), -1), noise

    def findings(self) -> Findings:
        """Return a row for each answer, mean and share of blanks, in each large enough group."""
        parts = [(EVERYBODY, self._sums.sum(axis=0), self._noise * len(self._groups) ** 0.5)]
        if len(self._groups) > 1:
            parts += [
                (name, own, self._noise) for name, own in zip(self._groups, self._sums, strict=True)
            ]
        found, withheld = Findings([]), []
        for group, sums, noise in parts:
            rows = [
                row for one in self.layout.questions for row in self._rows(one, group, sums, noise)
            ]
            if any(row["share"] is not None for row in rows):
                found.rows += rows
            elif sums.any() and not (group == MISSING and noise):
                withheld.append(group)
        too_few = (
            f"under {FEWEST_IN_A_GROUP} people" + ", or too few for the noise" * self.is_private
        )
        if not found.rows:
            remedy = " Raise --privacy.epsilon, or describe fewer questions." * self.is_private
            raise InputError(f"Nothing can be described: there are {too_few}.{remedy}")
        if withheld:
            found.notes.append(f"Groups withheld for having {too_few}: {len(withheld)}.")
        if any(row["share"] is None for row in found.rows):
            found.notes.append(f"A blank row rests on {too_few}.")
        if unbounded := [
            one.name for one in self.layout.questions if one.bounds and not self._has_mean(one)
        ]:
            found.notes.append(
                "A private mean needs a range under `number` in the schema. These have none: "
                f"{', '.join(unbounded)}."
            )
        return found

    def _rows(self, variable: Variable, group: str, sums: Array, noise: float) -> Iterator[Row]:
        own = self.layout.columns(variable)
        first = own.start + bool(variable.bounds)
        counts, noises = (
            one / self._scales[first : own.stop] for one in (sums[first : own.stop], noise)
        )

        def row(answer: str, estimate: tuple[float, ...] | None, people: float) -> Row:
            cells = dict(zip(("share", "low", "high"), estimate or (None,) * 3, strict=True))
            shown = round(people) if estimate else None
            return {
                "question": variable.name,
                "answer": answer,
                "group": group,
                **cells,
                "people": shown,
            }

        given = counts[:-1].sum()
        for at, answer in enumerate(variable.answers):
            yield row(answer, _share(counts[:-1], noises[:-1], at), given)
        if variable.bounds and self._has_mean(variable):
            yield row(MEAN, self._mean(variable, sums, noise), given)
        elif variable.values:
            yield row(
                MEAN, _mean_of_counts(counts[:-1], noises[:-1], np.array(variable.values)), given
            )
        yield row(MISSING, _share(counts, noises, -1), counts.sum())

    def _mean(self, variable: Variable, sums: Array, noise: float) -> tuple[float, ...] | None:
        at = self.layout.columns(variable).start
        scale, count_scale = self._scales[at : at + 2]
        count, count_noise = sums[at + 1] / count_scale, noise / count_scale
        if not _is_enough(count, count_noise):
            return None
        square_scale = self._squared[at] * scale**2
        squares = sums[self.layout.width + np.count_nonzero(self._squared[:at])]
        mean = sums[at] / scale / count
        variance = max((squares + noise) / square_scale / count - mean**2, 0)
        from_noise = ((noise / scale) ** 2 + (mean * count_noise) ** 2) / count**2
        return _interval(self._centres[at] + mean, variance, count, from_noise, variable.bounds)


def _is_enough(count: float, noise: float) -> bool:
    return round(count, 6) >= max(FEWEST_IN_A_GROUP, _NOISES_IN_A_COUNT * noise)


def _share(counts: Array, noises: Array, at: int) -> tuple[float, ...] | None:
    """Return one count's share of them all, with Wilson's interval widened by the noise."""
    total = counts.sum()
    if not _is_enough(total, float(np.linalg.norm(noises))):
        return None
    share = counts[at] / total
    bounded = float(np.clip(share, 0, 1))
    from_noise = np.square(noises * (np.eye(len(counts))[at] - bounded)).sum() / total**2
    stretch = 1 + _Z**2 / total
    middle = (share + _Z**2 / (2 * total)) / stretch
    half = (
        _Z
        * np.sqrt(bounded * (1 - bounded) / total + (_Z / (2 * total)) ** 2 + stretch * from_noise)
        / stretch
    )
    return bounded, *np.clip([middle - half, middle + half], 0, 1).tolist()


def _mean_of_counts(counts: Array, noises: Array, values: Array) -> tuple[float, ...] | None:
    total = counts.sum()
    if not _is_enough(total, float(np.linalg.norm(noises))):
        return None
    mean = counts @ values / total
    variance = counts.clip(min=0) @ np.square(values - mean) / total
    from_noise = np.square(noises * (values - mean)).sum() / total**2
    return _interval(mean, variance, total, from_noise, (values.min(), values.max()))


def _interval(
    mean: float,
    variance: float,
    count: float,
    from_noise: float,
    bounds: tuple[float, float] | None,
) -> tuple[float, ...]:
    """Return a mean with Student's interval, widened by the noise."""
    half = stats.t.ppf(0.975, count - 1) * np.sqrt(variance / (count - 1) + from_noise)
    estimate = np.array([mean, mean - half, mean + half])
    return tuple((estimate.clip(*bounds) if from_noise and bounds else estimate).tolist())


def _groups(layout: Layout, by: Variable | None) -> tuple[list[str], Array, Array]:
    """Return the groups' names, the vector that gives a person a number, and the groups' edges."""
    if by is None:
        return [EVERYBODY], np.zeros(layout.width), np.zeros(0)
    if by.answers:
        names = [f"{one} (answer)" if one == EVERYBODY else one for one in by.answers]
        return [*names, MISSING], layout.vector(by, range(by.width)), np.arange(by.width - 1) + 0.5
    if not (by.scaling and by.bounds):
        raise InputError(
            f"--by: {by.name!r} has no range to cut into bands. Give its `number` one in the "
            "schema."
        )
    edges = [float(f"{edge:.3g}") for edge in np.linspace(*by.bounds, _BANDS + 1)[1:-1]]
    names = [f"{low:g} to under {high:g}" for low, high in pairwise(edges)]
    names = [f"under {edges[0]:g}", *names, f"{edges[-1]:g} or more", MISSING]
    return names, layout.vector(by, [1, 0, _BLANK_GROUP]), np.array([*edges, _BLANK_GROUP / 2])
