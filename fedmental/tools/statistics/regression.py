"""Logistic and linear regression by Newton's method, on sums over everybody.

Without noise, the steps go on until they converge, and the intervals are the usual ones. If
anybody has rows that differ, every row counts and the intervals are clustered by person (Liang and
Zeger 1986).

With noise there are six steps. Each also turns the terms into uncorrelated ones of equal spread,
so that the next step's noise falls evenly on them. The last gets most of the budget. Its noise is
known, and is added to the sampling variance (Avella-Medina et al. 2023). A person sends the mean of
their rows' parts, whose variance is at most that of one row, however alike the rows are.
"""

import numpy as np
from flwr.common import NDArrays
from scipy import stats

from fedmental.errors import InputError
from fedmental.metrics.decision import Array
from fedmental.metrics.groups import FEWEST_IN_A_GROUP
from fedmental.tools.statistics.analysis import Analysis, Findings, Row
from fedmental.tools.statistics.terms import Terms
from fedmental.tools.statistics.variables import Layout
from strategies.client_rules import Rule
from strategies.randomness import Vector
from strategies.survey_sums import SendTerms, triangle

_MOST_STEPS = 26
_MOST_WEIGHT = 5  # Nobody's rows weigh more than those of this many average people.
_CONVERGED = 1e-5
_COLLINEAR = 1e-11

_BUDGET_SHARES = (0.07, 0.07, 0.07, 0.08, 0.13, 0.58)
_RESIDUAL_DEVIATIONS = 5.0
_LONGEST_STEP = 2.0  # In logits. A longer one follows noise.
_MOST_WEAK_SHARE = 0.3
_LARGEST_LOG_ODDS = 8.0


class Regression(Analysis):
    """What the open and the private regression share: the messages, and the table."""

    def __init__(self, layout: Layout, terms: Terms, is_private: bool) -> None:
        super().__init__(layout, is_private)
        self.terms, self.size = terms, len(terms.names)
        self._coefficients = np.zeros(self.size)
        self._basis = np.eye(self.size)
        self._limits, self._parts = (0.0, 0.0), np.ones(4)
        self._most, self._watched = 1.0, np.zeros(0, dtype=int)
        self._half = self.size * (self.size + 1) // 2

    def update_size(self, number: int) -> int:
        """Return the length of the score and of half the information matrix, plus two."""
        return self.size + self._half + 2

    def client_rule(self, number: int) -> Rule:
        """Ask for the score and the information."""
        return Rule.of(SendTerms, length=self.update_size(number))

    def broadcast(self, number: int) -> NDArrays:
        """Send the terms and the coefficients, both in the present basis."""
        terms, own = self.terms, np.linalg.solve(self._basis, self._coefficients)
        settings = np.array([terms.is_logistic, *self._limits, self._most], dtype=float)
        design = terms.design @ self._basis
        return [design, terms.outcome, terms.blanks, own, settings, self._parts, self._watched]

    def _unpacked(self, total: Vector) -> tuple[Array, Array]:
        """Return a round's score and information matrix."""
        information = self._symmetric(total[self.size : self.size + self._half])
        return total[: self.size] / self._parts[0], information / self._parts[1]

    def _symmetric(self, half: Vector) -> Array:
        first, second, lengths = triangle(self.size)
        matrix = np.zeros((self.size, self.size))
        matrix[first, second] = matrix[second, first] = half / lengths
        return matrix

    def _rows(self, covariance: Array, quantile: float, is_shown: Array) -> list[Row]:
        terms = self.terms
        estimates = terms.to_units @ self._coefficients + terms.offset
        variances = np.diag(terms.to_units @ covariance @ terms.to_units.T)
        halves = quantile * np.sqrt(variances.clip(min=0))
        rows = []
        for name, estimate, half, shown in zip(
            terms.names, estimates, halves, is_shown, strict=True
        ):
            values = np.array([estimate, estimate - half, estimate + half])
            cells = dict(zip(("estimate", "low", "high"), values.tolist(), strict=True))
            if terms.is_logistic:
                ratios = np.exp(values.clip(max=700)).tolist()
                cells |= zip(("odds_ratio", "odds_low", "odds_high"), ratios, strict=True)
            rows.append({"term": name, **(cells if shown else dict.fromkeys(cells))})
        return rows

    def _named(self, is_named: Array) -> str:
        names = [name for name, named in zip(self.terms.names, is_named, strict=True) if named]
        return ", ".join(names[1:] if len(names) > 1 and is_named[0] else names)


class OpenRegression(Regression):
    """Maximum likelihood with Wald intervals, or least squares with Student's."""

    def __init__(self, layout: Layout, terms: Terms) -> None:
        super().__init__(layout, terms, is_private=False)
        self.budget_shares = (1 / _MOST_STEPS,) * _MOST_STEPS
        self._is_fitted, self._is_shown = np.ones((2, self.size), dtype=bool)
        columns = np.arange(layout.width)
        self._watched = np.concatenate([columns[layout.columns(one)] for one in terms.variables])
        self._notes: list[str] = []
        self._fault = ""

    def update_size(self, number: int) -> int:
        """Return the length with half the scores' outer product, and the counts of people."""
        return super().update_size(number) + self._half + 3 + len(self._watched)

    def receive(self, total: Vector, noise: float) -> None:
        """Count the people in the first round. Then take steps, and stop once one is negligible."""
        score, information = self._unpacked(total)
        (self._squares, people), outer, counts = np.split(
            total[self.size + self._half :], [2, 2 + self._half]
        )
        self._outer, steps = self._symmetric(outer), len(self.released) - 1
        if not steps:
            self._people = round(people)
            everybody, rows, differing = counts[:3].round()
            self._count(everybody, rows, differing, counts[3:].round())
            return
        if steps == 1:
            self._fault = self._why_unfit(information)
        if self._fault:
            self.is_done = True
            return
        fitted = np.ix_(self._is_fitted, self._is_fitted)
        spread = np.sqrt(np.diag(information)[self._is_fitted])
        scale = np.outer(spread, spread).clip(min=1e-300)
        self._covariance = np.zeros_like(information)
        self._covariance[fitted] = np.linalg.pinv(information[fitted] / scale, 1e-15) / scale
        if steps == 1:
            self._first_errors = np.sqrt(np.diag(self._covariance)).clip(min=1e-300)
        step = self._covariance @ score
        self._coefficients = self._coefficients + step
        self._is_moving = (np.abs(step) > _CONVERGED * self._first_errors) & self._is_shown
        self.is_done = steps > 1 and not (self.terms.is_logistic and self._is_moving.any())

    def _count(self, everybody: float, rows: float, differing: float, having: Array) -> None:
        """Choose the rows' weights, and the terms that enough people stand behind."""
        self._notes.append(
            f"It uses the {self._people:,} people who answered the outcome and every predictor."
            + f" It leaves out {everybody - self._people:,.0f}." * bool(everybody > self._people)
        )
        self._is_clustered = bool(differing)
        if differing:
            self._most = _MOST_WEIGHT * rows / self._people
            self._notes.append(
                "Each of their rows that has all of these is used. The intervals are clustered by "
                "person."
            )
        self._notes += self.terms.notes
        people = np.zeros(self.layout.width)
        people[self._watched] = having
        for one in self.terms.variables[1:]:
            own = np.flatnonzero(np.array(self.terms.owners) == one.name)
            counts = people[self.layout.columns(one)][:-1]
            if one.bounds or one.values:
                # A number that nearly everybody shares is a group of the others.
                others = counts[0] if one.bounds else counts.sum() - counts.max()
                self._is_shown[[0, *own]] &= others >= FEWEST_IN_A_GROUP
                continue
            is_large = counts >= FEWEST_IN_A_GROUP
            if at := int((is_large if is_large.any() else counts > 0).argmax()):
                # The old reference takes that answer's term, which is then blank.
                self.terms.design[:, own[at - 1]] = self.layout.vector(one, np.eye(one.width)[0])
                counts[at] = counts[0]
                self._notes.append(
                    f"Too few gave that reference, so {self.terms.names[own[at - 1]]} takes its "
                    "place."
                )
            self._is_fitted[own] = counts[1:] > 0
            self._is_shown[own] = counts[1:] >= FEWEST_IN_A_GROUP
            self._is_shown[0] &= is_large.any()
        if not self._is_shown.all():
            self._notes.append(
                f"A term is blank if it is a reference, or rests on under {FEWEST_IN_A_GROUP} "
                f"people: {self._named(~self._is_shown)}."
            )

    def _why_unfit(self, information: Array) -> str:
        if self._people < max(FEWEST_IN_A_GROUP, self._is_fitted.sum() + 2):
            return (
                "Too few people answered the outcome and every predictor: a regression needs at "
                f"least {FEWEST_IN_A_GROUP}, and more than its terms. Name fewer predictors."
            )
        if not self._is_shown[1:].any():
            return (
                f"Every term rests on under {FEWEST_IN_A_GROUP} people, and would tell their "
                f"outcomes: {self._named(~self._is_shown)}. Merge rare answers in the schema, or "
                "name other --predictors."
            )
        own = information[np.ix_(self._is_fitted, self._is_fitted)]
        spread = np.sqrt(np.diag(own)).clip(min=1e-150)
        values, vectors = np.linalg.eigh(own / np.outer(spread, spread))
        involved = np.zeros(self.size, dtype=bool)
        involved[self._is_fitted] = (np.abs(vectors[:, values < _COLLINEAR]) > 1e-3).any(axis=1)
        if not involved.any():
            return ""
        return (
            "These terms are collinear, or the same for everybody, so their effects cannot be "
            f"told apart: {self._named(involved)}. Leave one out of --predictors."
        )

    def findings(self) -> Findings:
        """Return a row a term. Raises InputError for too few people, collinearity or separation."""
        if self._fault:
            raise InputError(self._fault)
        # Under separation a coefficient grows without end, and its standard error faster still.
        is_lost = (np.sqrt(np.diag(self._covariance)) > 1e3 * self._first_errors) & self._is_shown
        if not self.is_done or is_lost.any():
            raise InputError(
                "There is separation: these terms predict the outcome perfectly for some people, "
                "so no finite odds ratio fits: "
                f"{self._named(is_lost if is_lost.any() else self._is_moving)}. Leave them out of "
                "--predictors, or merge their rare answers in the schema."
            )
        covariance, freedom = self._covariance, self._people - self._is_fitted.sum()
        if self._is_clustered:
            freedom = self._people - 1
            covariance = covariance @ self._outer @ covariance * self._people / freedom
        elif not self.terms.is_logistic:
            covariance = covariance * self._squares / freedom
        quantile = stats.norm.ppf(0.975) if self.terms.is_logistic else stats.t.ppf(0.975, freedom)
        return Findings(self._rows(covariance, quantile, self._is_shown), self._notes)


class PrivateRegression(Regression):
    """Newton's method on noisy sums, with intervals that include the noise."""

    def __init__(self, layout: Layout, terms: Terms) -> None:
        super().__init__(layout, terms, is_private=True)
        self.budget_shares = _BUDGET_SHARES
        self._deviation = 1.0
        self._set_limits(radius=self.size**0.5, bound=1.0)

    def _set_limits(self, radius: float, bound: float) -> None:
        """Scale the next message's parts so that it is at most 1 long."""
        is_last = len(self.released) == len(_BUDGET_SHARES) - 1
        score, information = (1.0, 0.8) if is_last else (1.0, 1.2)
        if self.terms.is_logistic:
            # A large residual comes with a flat slope, so the two are never both at their most.
            residuals = np.linspace(0, 1, 1001)
            longest = (
                np.hypot(score * residuals, information * 4 * residuals * (1 - residuals)).max()
                * 1.001
            )
            parts = [score / radius, information * 4 / radius**2, 0.0, 0.0]
        else:
            information, squares = 0.6 * information, 0.4
            longest = np.linalg.norm([score, information, squares])
            parts = [score / (radius * bound), information / radius**2, squares / bound**2, 0.0]
        self._limits, self._parts = (radius, bound), np.array(parts) / longest

    def receive(self, total: Vector, noise: float) -> None:
        """Take a step, work out its covariance, and choose the next round's basis and limits."""
        score, measured = self._unpacked(total)
        unsure = noise / self._parts[1]
        if len(self.released) > 1:
            measured, unsure = _towards_even(measured, unsure)
        values, vectors = np.linalg.eigh(measured)
        floor = 0.8 * noise / self._parts[1] * self.size**0.5
        self._weak = self._basis @ vectors[:, values < floor] / floor**0.5
        values = values.clip(min=floor)
        inverse = vectors / values @ vectors.T
        one = np.linalg.inv(self._basis)[:, 0]
        mass = float(np.square(one @ vectors) @ values)  # The people, weighted by their slopes.
        self._whole = self._basis @ inverse @ self._basis.T

        step = inverse @ score
        spread, bound = 1.0, 1.0
        if self.terms.is_logistic:
            step /= max(np.sqrt(np.square(step @ vectors) @ values / mass) / _LONGEST_STEP, 1)
        else:
            spread = (max(total[-2], 0) + noise) / self._parts[2] / mass
            bound = min(_RESIDUAL_DEVIATIONS * spread**0.5, 2.0)
        self._coefficients = self._coefficients + self._basis @ step
        # The information's own noise moves the step, and makes the inverse itself unsure.
        from_noise = (noise / self._parts[0]) ** 2 + unsure**2 * (step @ step)
        widening = 1 + self.size * (unsure / values.mean()) ** 2
        covariance = widening * (spread * inverse + from_noise * inverse @ inverse)
        self._covariance = self._basis @ covariance @ self._basis.T
        self._basis = self._basis @ (vectors / np.sqrt(values / mass))
        self._set_limits(max(2.5 * self.size, self.size + 9) ** 0.5, bound)

    def findings(self) -> Findings:
        """Return a row a term, blank where noise hides it.

        Raises InputError if it hides them all.
        """
        is_shown = np.square(self._weak).sum(axis=1) < _MOST_WEAK_SHARE * np.diag(self._whole)
        if self.terms.is_logistic:
            is_shown &= (
                np.abs(self._coefficients) + np.sqrt(np.diag(self._covariance)) < _LARGEST_LOG_ODDS
            )
        remedy = (
            "Merge rare answers, name fewer predictors, add people, or raise --privacy.epsilon."
        )
        if is_shown[1:].mean() < 0.6:  # The few that are left would be those that noise flattered.
            raise InputError(
                "There is too much noise to estimate these terms, or they are collinear or "
                f"separate the outcome. {remedy}"
            )
        notes = [
            "It uses the people who answered the outcome and every predictor. Each weighs the "
            "same, however many rows they have.",
            *self.terms.notes,
            "A term is blank if there is too much noise for it, or it is collinear or separates "
            "the outcome.",
        ]
        return Findings(self._rows(self._covariance, stats.norm.ppf(0.975), is_shown), notes)


def _towards_even(information: Array, noise: float) -> tuple[Array, float]:
    """Shrink a noisy matrix towards a multiple of the identity, which the basis should make it.

    This is James and Stein's estimator. Returns the matrix, and the deviation of what noise is
    left.
    """
    size = len(information)
    even = np.eye(size) * np.trace(information) / size
    from_noise = (size * (size + 1) / 2 - 1) * noise**2
    kept = max(1 - from_noise / max(np.square(information - even).sum(), 1e-300), 0.5)
    return even + kept * (information - even), noise * kept**0.5
