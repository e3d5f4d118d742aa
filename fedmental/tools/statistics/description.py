"""A paper's first table: each answer's share, each number's mean, and what is missing.

It is one sum over everybody. A person counts once in each group that they have rows in, and once
overall, with the mean of their answers there. Groups cost no epsilon.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fedmental.errors import InputError
from fedmental.metrics.decision import Array
from fedmental.metrics.groups import FEWEST_IN_A_GROUP, bands
from fedmental.metrics.withholding import withheld
from fedmental.tools.statistics.analysis import Analysis, Findings, Row
from fedmental.tools.statistics.intervals import (
    NOISES_IN_A_COUNT,
    Interval,
    exact_mean,
    is_enough,
    mean_of_counts,
    noisy_mean,
    share_of,
)
from fedmental.tools.statistics.variables import Layout, Variable
from strategies.client_rules import Rule
from strategies.randomness import Vector
from strategies.survey_sums import SendAnswers
from strategies.weights import NDArrays

EVERYBODY, MISSING, MEAN = "all", "(missing)", "(mean)"

# How a number shares a question's length, among its value, being given, and its square.
_VALUE_PART, _GIVEN_PART, _SQUARE_PART = 0.78, 0.55, 0.29
_BANDS = 4
_BLANK_GROUP = 1e18
_NOISES_IN_SEVERAL = 3  # Fewer people in several groups would add more noise than answers.
_NO_TOTAL = (
    f"`{EVERYBODY}` is withheld wherever a group is: some people are in several groups, and their "
    "weights would give the withheld answers away."
)


@dataclass(frozen=True)
class _Sums:
    """One group's sums, and the deviation of their noise.

    `several` is the part of `answers` from people who are in several groups. `exact` has the four
    further numbers of `SendAnswers` in its rows, if there is no noise.
    """

    answers: Array
    squares: Array
    exact: Array
    several: Array
    noise: float


class Description(Analysis):
    """Describes every question of the layout, overall and within the groups of `by`."""

    def __init__(self, layout: Layout, by: Variable | None, is_private: bool) -> None:
        super().__init__(layout, is_private)
        self.budget_shares = (1.0,)
        self._by = by
        self._groups, self._grouping, self._edges = _groups(layout, by)
        self._places = 2 * len(self._groups) + 1 if by else 1
        self._shrink = (len(self._groups) + 1) ** -0.5 if is_private else 1.0
        self._scales, self._centres, self._squared, self._points = np.zeros((4, layout.width))
        each = len(layout.questions) ** -0.5
        for variable in layout.questions:
            own = layout.columns(variable)
            self._scales[own] = each
            if variable.bounds:
                self._centres[own.start], half = variable.scaling or (0, 1)
                self._scales[own] *= [_VALUE_PART / half * self._has_mean(variable), _GIVEN_PART, 1]
                self._squared[own.start] = _SQUARE_PART / _VALUE_PART**2 / each * is_private
                self._points[own.start] = 1
            elif not is_private:
                self._squared[own] = each**-2
                self._points[own.start : own.stop - 1] = variable.values or 0

    def _has_mean(self, variable: Variable) -> bool:
        return bool(variable.scaling) or not self.is_private

    def update_size(self, number: int) -> int:
        """Return the length of what a person sends for one group, times the places."""
        exact = 0 if self.is_private else 4 * len(self.layout.variables)
        return self._places * (self.layout.width + int(np.count_nonzero(self._squared)) + exact)

    def client_rule(self, number: int) -> Rule:
        """Ask for everybody's answers."""
        return Rule.of(SendAnswers, length=self.update_size(number))

    def broadcast(self, number: int) -> NDArrays:
        """Send how answers are scaled and people are grouped."""
        blanks = np.array([self.layout.columns(one).stop - 1 for one in self.layout.variables])
        points = np.zeros(0) if self.is_private else self._points
        scaling = [self._scales, self._centres, self._squared]
        return [*scaling, self._grouping, self._edges, blanks, points, np.array([self._shrink])]

    def receive(self, total: Vector, noise: float) -> None:
        """Keep each group's sums, and everybody's."""
        groups = len(self._groups)
        alone, several = np.split(total.reshape(self._places, -1), [groups])
        several, more_noise = several / self._shrink, noise / self._shrink
        if not (len(several) and self._has_people(several[-1], more_noise)):
            several, more_noise = np.zeros((groups + 1, alone.shape[1])), 0.0

        def sums(own: Array, more: Array, deviation: float) -> _Sums:
            width, is_squared = self.layout.width, self._squared != 0
            answers, given, exact = np.split(own + more, [width, width + is_squared.sum()])
            squares = np.zeros(width)
            squares[is_squared] = given
            deviation = float(np.hypot(deviation, more_noise))
            return _Sums(answers, squares, exact.reshape(4, -1), more[:width], deviation)

        self._within = [sums(own, more, noise) for own, more in zip(alone, several, strict=False)]
        self._overall = sums(alone.sum(axis=0), several[-1], noise * groups**0.5)
        # Exact sums over people in several groups have fractions that tell the groups apart.
        self._is_weighted = not self.is_private and bool(several.any())

    def _has_people(self, sums: Array, noise: float) -> bool:
        """Whether a place has more people than its noise could make it seem."""
        counted = [self._counts(one, sums, noise) for one in self.layout.questions]
        counts, noises = map(np.concatenate, zip(*counted, strict=True))
        return bool(counts.sum() > _NOISES_IN_SEVERAL * np.linalg.norm(noises))

    def _counts(self, variable: Variable, sums: Array, noise: float) -> tuple[Array, Array]:
        """Return the people who gave each answer, or any number, then blanks, and their noise."""
        own = self.layout.columns(variable)
        counted = slice(own.start + bool(variable.bounds), own.stop)
        return sums[counted] / self._scales[counted], noise / self._scales[counted]

    def findings(self) -> Findings:
        """Return a row for each answer, mean and share of blanks, overall and in each group."""
        questions = self.layout.questions
        hidden = self._withheld(questions[0], slice(None), set()) if self._by else set()
        rows: dict[int, list[Row]] = {at: [] for at in range(-1, len(self._groups))}
        found = Findings([])
        unlisted: set[tuple[str, str]] = set()
        for number, one in enumerate(questions):
            blank = hidden | self._withheld(one, slice(-1), hidden)
            is_small = 0 < len(self._people(one, self._overall, slice(-1))) < FEWEST_IN_A_GROUP
            is_marked = self._is_weighted and bool(blank)
            for row in self._rows(one, number, EVERYBODY, self._unlinked(one, number)):
                is_blank = is_small or is_marked or self._tells_size(one, row, hidden)
                rows[-1].append(_blanked(row) if is_blank else row)
            for at, name in enumerate(self._groups if self._by else ()):
                own = self._rows(one, number, name, self._within[at])
                rows[at] += map(_blanked, own) if at in blank else own
            if is_marked:
                found.notes = [_NO_TOTAL]
            if (blank or is_small) and not (self.is_private or self.layout.is_public):
                # A drafted list quotes the data, so it could name what only the withheld gave.
                every = (row for own_rows in rows.values() for row in own_rows)
                shown = {
                    row["answer"] for row in every if row["question"] == one.name and row["share"]
                }
                unlisted |= {(one.name, answer) for answer in set(one.answers) - shown}
        for at, own_rows in rows.items():
            # A private table has every declared group, whatever its size.
            is_declared = self.is_private and at < len(self._groups) - 1
            if is_declared or any(row["share"] is not None for row in own_rows):
                found.rows += (
                    row for row in own_rows if (row["question"], row["answer"]) not in unlisted
                )
        too_few = (
            f"under {FEWEST_IN_A_GROUP} people" + ", or too few for the noise" * self.is_private
        )
        if all(row["share"] is None for row in found.rows):
            remedy = " Raise --privacy.epsilon, or describe fewer questions." * self.is_private
            remedy += " Leave out --by." * (_NO_TOTAL in found.notes)
            raise InputError(f"Nothing can be described: there are {too_few}.{remedy}")
        why = f"{too_few}, or would give away such a figure by subtraction"
        if hidden and not self.is_private:
            found.notes.append(f"Groups withheld: {len(hidden)}. Each has {why}.")
        if unlisted:
            found.notes.append("Answers that only the withheld may have given are not listed.")
        if self.is_private or any(row["share"] is None for row in found.rows):
            found.notes.append(f"A blank row rests on {why}.")
        if any(row["low"] is None and row["share"] is not None for row in found.rows):
            found.notes.append(
                "Where everybody gave one value, an interval needs a range under `number` in the "
                "schema."
            )
        found.notes.append(
            "A person with several rows counts once in each of their groups and once overall, "
            "with the mean of their answers."
            + " Those in several groups are left out if they are too few for the noise."
            * (self.is_private and bool(self._by))
        )
        if unbounded := [one.name for one in questions if one.bounds and not self._has_mean(one)]:
            found.notes.append(
                "A private mean needs a range under `number` in the schema. These have none: "
                f"{', '.join(unbounded)}."
            )
        return found

    def _people(self, variable: Variable, sums: _Sums, columns: slice) -> list[object]:
        """Return stand-ins for the people in some of a question's counts, unless noise hides them.

        Those in several groups overlap as far as they can, since sums do not say who they are.
        """
        counts, noises = (one[columns] for one in self._counts(variable, sums.answers, sums.noise))
        if counts.sum() <= NOISES_IN_A_COUNT * np.linalg.norm(noises):
            return []
        people = round(counts.sum())
        several = round(self._counts(variable, sums.several, 0)[0][columns].sum())
        return [at if at < several else (id(sums), at) for at in range(people)]

    def _withheld(self, variable: Variable, columns: slice, also: set[int]) -> set[int]:
        """Return the groups to withhold, by their people in some of a question's counts."""
        each = (self._people(variable, sums, columns) for sums in self._within)
        groups = {at: people for at, people in enumerate(each) if people}
        if self._is_weighted:  # The total is then withheld, so no further group need be.
            return {at for at, people in groups.items() if len(people) < FEWEST_IN_A_GROUP}
        hidden = withheld(groups, FEWEST_IN_A_GROUP, also & groups.keys())
        if len(hidden) == 1 < len(groups):  # Alone, it would be the total less the others.
            hidden.add(min(groups.keys() - hidden, key=lambda at: len(groups[at])))
        return hidden

    def _tells_size(self, variable: Variable, row: Row, hidden: set[int]) -> bool:
        """Whether an overall row tells a withheld group's size: it is of `by`, or matches it."""
        by = self._by
        if not (by and hidden):
            return False
        if variable is not by and variable.name not in by.other_names:
            return not self.is_private and self._matches_groups(variable)
        answers = [variable.answers[at] for at in hidden if at < len(variable.answers)]
        return len(self._groups) - 1 in hidden or row["answer"] in answers + [MEAN] * bool(answers)

    def _matches_groups(self, variable: Variable) -> bool:
        """Whether the large groups each give one answer, or leave some answer to the small ones.

        The small groups have no say, or else the blank itself would tell what they answered.
        """
        counts = np.array([self._counts(variable, one.answers, 0)[0] for one in self._within])
        is_given = counts[counts.sum(axis=1).round() >= FEWEST_IN_A_GROUP, :-1] > 1e-9
        if not (variable.answers and len(is_given)):
            return False
        return bool(is_given.sum(axis=1).max() == 1 or not is_given.any(axis=0).all())

    def _unlinked(self, variable: Variable, number: int) -> _Sums:
        """Return everybody's sums for a question, such that the groups' do not single anybody out.

        If all but a few people divide their rows among the groups alike, as when few miss a visit,
        the total less the weighted groups would be those few. It is then that weighted sum itself.
        """
        overall = self._overall
        if self.is_private or not self._by:
            return overall
        parts, squares = np.array([one.exact[2:, number] for one in self._within]).T
        people = np.array([len(self._people(variable, one, slice(-1))) for one in self._within])
        weights = parts / people.clip(min=1)
        most_from_one = np.maximum(weights, 1 - weights)[people > 0].max(initial=0) ** 2
        if not 1e-6 < (squares - weights * parts).sum() < FEWEST_IN_A_GROUP * most_from_one:
            return overall
        answers, own_squares, exact = (
            np.tensordot(weights, [getattr(one, name) for one in self._within], 1)
            for name in ("answers", "squares", "exact")
        )
        blank = self.layout.columns(variable).stop - 1
        answers[blank] = overall.answers[blank]
        return _Sums(answers, own_squares, exact, overall.several, 0.0)

    def _rows(self, variable: Variable, number: int, group: str, sums: _Sums) -> Iterator[Row]:
        counts, noises = self._counts(variable, sums.answers, sums.noise)

        def row(answer: str, estimate: Interval | None, people: float) -> Row:
            cells = dict(zip(("share", "low", "high"), estimate or (None,) * 3, strict=True))
            shown = round(people) if estimate else None
            return {
                "question": variable.name,
                "answer": answer,
                "group": group,
                **cells,
                "people": shown,
            }

        given, squares = counts[:-1].sum(), sums.squares[self.layout.columns(variable)]
        for at, answer in enumerate(variable.answers):
            square = None if self.is_private else squares[at]
            yield row(answer, share_of(counts[:-1], noises[:-1], at, square), given)
        if variable.values or (variable.bounds and self._has_mean(variable)):
            yield row(MEAN, self._mean(variable, number, sums), given)
        yield row(MISSING, share_of(counts, noises, -1, None), counts.sum())

    def _mean(self, variable: Variable, number: int, sums: _Sums) -> Interval | None:
        counts, noises = (one[:-1] for one in self._counts(variable, sums.answers, sums.noise))
        count, values = counts.sum(), np.array(variable.values or [0.0])
        if not is_enough(count, float(np.linalg.norm(noises))):
            return None
        at, bounds = self.layout.columns(variable).start, variable.bounds
        scale, centre = self._scales[at], self._centres[at]
        if not self.is_private:
            total = sums.answers[at] / scale + centre * count if bounds else counts @ values
            powers = np.array([total, *sums.exact[:2, number]])
            return exact_mean(powers, count, bounds or (values.min(), values.max()))
        if not bounds:
            return mean_of_counts(counts, noises, values)
        mean = sums.answers[at] / scale / count
        square = (sums.squares[at] + sums.noise) / (self._squared[at] * scale**2) / count
        noise = (centre, sums.noise / scale, noises[0])
        return noisy_mean(centre + mean, max(square - mean**2, 0), count, noise, bounds)


def _blanked(row: Row) -> Row:
    return row | dict.fromkeys(("share", "low", "high", "people"))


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
    edges, names = bands(np.linspace(*by.bounds, _BANDS + 1)[1:-1].tolist(), 2 * by.scaling[1])
    names.append(MISSING)
    return names, layout.vector(by, [1, 0, _BLANK_GROUP]), np.array([*edges, _BLANK_GROUP / 2])
