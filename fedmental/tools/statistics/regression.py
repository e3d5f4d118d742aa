"""Logistic and linear regression by Newton's method, on sums over everybody.

Without noise, the steps go on until they converge. If anybody has rows that differ, every row
counts. The errors are sandwich errors, clustered by person (Liang and Zeger 1986).

With noise there are six steps. Each also turns the terms into uncorrelated ones of equal spread,
so that the next step's noise falls evenly on them. The last gets most of the budget. Its noise is
known, and is added to the sandwich (Avella-Medina et al. 2023). Residuals are bounded by the
outcome's declared range: a tighter bound would cut a skewed outcome's tail, and bias the fit.
"""

from itertools import product

import numpy as np
from scipy.special import expit

from fedmental.errors import InputError
from fedmental.metrics.decision import Array
from fedmental.metrics.groups import FEWEST_IN_A_GROUP
from fedmental.tools.statistics.analysis import Analysis, Findings, Row
from fedmental.tools.statistics.intervals import Z, student
from fedmental.tools.statistics.terms import Terms
from fedmental.tools.statistics.variables import Layout
from strategies.client_rules import Rule
from strategies.randomness import Vector
from strategies.survey_sums import SendTerms, triangle
from strategies.weights import NDArrays

_MOST_STEPS = 26
_MOST_WEIGHT = 5  # Nobody's rows weigh more than those of this many average people.
_CONVERGED = 1e-5
_COLLINEAR = 1e-11

_BUDGET_SHARES = (0.07, 0.07, 0.07, 0.08, 0.13, 0.58)
_LARGEST_RESIDUAL = 2.5  # In halves of the outcome's range.
_MOST_CORNERS = 4096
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
        self._limits, self._parts = (0.0, 0.0), np.ones(3)
        self._most, self._watched = 1.0, np.zeros(0, dtype=int)
        self._influence = np.zeros((self.size, self.size))
        self._half = self.size * (self.size + 1) // 2

    def client_rule(self, number: int) -> Rule:
        """Ask for the score and the information."""
        return Rule.of(SendTerms, length=self.update_size(number))

    def broadcast(self, number: int) -> NDArrays:
        """Send the terms and the coefficients, both in the present basis."""
        terms, own = self.terms, np.linalg.solve(self._basis, self._coefficients)
        settings = np.array([terms.is_logistic, *self._limits, self._most], dtype=float)
        columns = [terms.design @ self._basis, terms.outcome, terms.blanks]
        return [*columns, own, settings, self._parts, self._watched, self._influence]

    def _unpacked(self, total: Vector) -> tuple[Array, Array]:
        """Return a round's score and information matrix."""
        information = self._symmetric(total[self.size : self.size + self._half])
        return total[: self.size] / self._parts[0], information / self._parts[1]

    def _symmetric(self, half: Vector) -> Array:
        first, second, lengths = triangle(self.size)
        matrix = np.zeros((self.size, self.size))
        matrix[first, second] = matrix[second, first] = half / lengths
        return matrix

    def _rows(self, distances: Array, is_shown: Array) -> list[Row]:
        """Return the table, given the distances from each estimate to its interval's ends."""
        terms = self.terms
        estimates = terms.to_units @ self._coefficients + terms.offset
        rows = []
        for name, estimate, ends, shown in zip(
            terms.names, estimates, distances, is_shown, strict=True
        ):
            values = np.array([estimate, *(estimate + ends)])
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
    """Maximum likelihood, or least squares, on exact sums."""

    def __init__(self, layout: Layout, terms: Terms) -> None:
        super().__init__(layout, terms, is_private=False)
        self.budget_shares = (1 / _MOST_STEPS,) * _MOST_STEPS
        self._is_fitted, self._is_shown = np.ones((2, self.size), dtype=bool)
        columns = np.arange(layout.width)
        self._watched = np.concatenate([columns[layout.columns(one)] for one in terms.variables])
        self._notes: list[str] = []
        self._fault = ""

    def update_size(self, number: int) -> int:
        """Return the length of the score, half the information, the powers and the counts."""
        return self.size + self._half + 3 * (2 * self.size + 1) + 4 + 3 * len(self._watched)

    def receive(self, total: Vector, noise: float) -> None:
        """Count the people in the first round. Then take steps, and stop once one is negligible."""
        score, information = self._unpacked(total)
        powers, counts = np.split(total[self.size + self._half :], [3 * (2 * self.size + 1)])
        self._powers, steps = powers.reshape(3, -1), len(self.released) - 1
        if not steps:
            everybody, self._people, rows, differing = (round(one) for one in counts[:4])
            self._count(everybody, rows, differing, counts[4:].round().reshape(3, -1))
            return
        if steps == 1:
            self._fault = self._why_unfit(information) or self._fault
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
        self._influence = self._covariance @ self.terms.to_units.T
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
        people, with_one, with_other = np.zeros((3, self.layout.width))
        people[self._watched], with_one[self._watched], with_other[self._watched] = having
        separating = []
        for one in self.terms.variables[1:]:
            own = np.flatnonzero(np.array(self.terms.owners) == one.name)
            counts = people[self.layout.columns(one)][:-1]
            if one.bounds or one.values:
                # A number that nearly everybody shares is a group of the others.
                others = counts[0] if one.bounds else counts.sum() - counts.max()
                self._is_shown[[0, *own]] &= others >= FEWEST_IN_A_GROUP
                continue
            is_large, reference = counts >= FEWEST_IN_A_GROUP, self.terms.references[one.name]
            is_alike = np.minimum(with_one, with_other)[self.layout.columns(one)][:-1] == 0
            separating += [
                f"{one.name}: {one.answers[at]}" for at in np.flatnonzero(is_large & is_alike)
            ]
            if one.name in self.terms.named and not is_large[reference]:
                self._fault = (
                    f"--predictors: under {FEWEST_IN_A_GROUP} people gave the reference answer "
                    f"{one.name}: {one.answers[reference]}. Name a commoner one."
                )
            if one.name in self.terms.chosen_by_count or not is_large[reference]:
                reference = self.terms.commonest(one, counts)
                self.terms = self.terms.with_reference(self.layout, one, reference)
            self._is_fitted[own] = np.delete(counts, reference) > 0
            self._is_shown[own] = np.delete(is_large, reference)
            self._is_shown[0] &= is_large.any()
        self._notes += self.terms.notes
        if separating and self.terms.is_logistic:
            self._fault = (
                "There is separation: everybody who gave one of these answers has the same "
                f"outcome, so no finite odds ratio fits: {', '.join(separating)}. Merge it with "
                "another answer in the schema, or leave its question out of --predictors."
            )
        if not self._is_shown.all():
            self._notes.append(
                f"A term is blank if it rests on under {FEWEST_IN_A_GROUP} people: "
                f"{self._named(~self._is_shown)}."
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
        return Findings(self._rows(self._distances(), self._is_shown), self._notes)

    def _distances(self) -> Array:
        """Return the distances to each interval's ends, from the powers of people's influence."""
        people, size = self._people, self.size
        squares, cubes, fourths = self._powers[:, :size]
        squares, most = squares.clip(min=1e-100), people - self._is_fitted.sum()
        typical = self._powers[2, size:] / self._powers[0, size:].clip(min=1e-300)
        # How many people a term rests on. Their own fit shrinks their residuals.
        behind = (self._powers[0, size:-1] / typical[:-1].clip(min=1e-300)).clip(min=3)
        variances = squares * np.maximum(people / most, behind / (behind - 1))
        if self.terms.is_logistic and not self._is_clustered:
            # With few cases the sandwich is often too small, and the model's own variance is not.
            own = np.diag(self.terms.to_units @ self._influence)
            return np.outer(np.sqrt(np.maximum(variances, own)), [-Z, Z])
        # A variance that rests on few people is itself unsure (Satterthwaite 1946).
        freedom = 2 * squares**2 / (fourths - squares**2 / people).clip(min=1e-250)
        freedom = freedom.clip(2, np.minimum(most, behind - 1))
        if self.terms.is_logistic:
            cubes = 0 * cubes  # Taking the logit already undoes it.
        else:
            # A small group may all answer 0 by chance. One more person could have differed.
            variances = np.maximum(variances, typical[:-1] * typical[-1])
        skewness = cubes / variances**1.5
        return np.array([student(*one) for one in zip(variances, skewness, freedom, strict=True)])


class PrivateRegression(Regression):
    """Newton's method on noisy sums, with intervals that include the noise."""

    def __init__(self, layout: Layout, terms: Terms) -> None:
        super().__init__(layout, terms, is_private=True)
        self.budget_shares = _BUDGET_SHARES
        # Each predictor's extreme values of the terms: a range's ends, or each answer.
        self._extremes = [np.eye(self.size)[:1]]
        for one in terms.variables[1:]:
            own = np.eye(self.size)[np.array(terms.owners) == one.name]
            self._extremes.append(np.vstack([own, -own if one.scaling else np.zeros(self.size)]))
        is_few = np.prod([float(len(one)) for one in self._extremes]) <= _MOST_CORNERS
        self._corners = np.sum(list(product(*self._extremes)), axis=1) if is_few else None
        self._set_limits(radius=self.size**0.5)

    def update_size(self, number: int) -> int:
        """Return the length of the score, and of half the information and the outer product."""
        return self.size + 2 * self._half

    def _set_limits(self, radius: float) -> None:
        """Bound the next message by the declared ranges, and scale it to be at most 1 long."""
        if self._corners is not None:
            radius = min(radius, np.linalg.norm(self._corners @ self._basis, axis=1).max())
        is_last = len(self.released) == len(_BUDGET_SHARES) - 1
        fitted = [one @ self._coefficients for one in self._extremes]
        low, high = sum(map(min, fitted)), sum(map(max, fitted))
        if self.terms.is_logistic:
            # A large residual comes with a flat slope, so the two are never both at their most.
            bound, residuals, nearest = 1.0, np.linspace(0, 1, 1001), np.clip(0, low, high)
            steepest = max(expit(nearest) * expit(-nearest), 0.02)
            slopes = np.minimum(residuals * (1 - residuals), steepest)
            information = (1.6 if is_last else 2.2) / steepest**0.5
        else:
            bound = min(1 + max(high, -low), _LARGEST_RESIDUAL)
            residuals, slopes, information = np.ones(1), np.ones(1), 0.45 if is_last else 0.8
        outer = 0.3 * is_last
        lengths = np.linalg.norm([residuals, information * slopes, outer * residuals**2], axis=0)
        parts = [1 / (radius * bound), information / radius**2, outer / (radius * bound) ** 2]
        self._limits, self._parts = (radius, bound), np.array(parts) / (1.001 * lengths.max())

    def receive(self, total: Vector, noise: float) -> None:
        """Take a step, and choose the next round's basis and limits. The last gives the errors."""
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

        step, in_score = inverse @ score, (noise / self._parts[0]) ** 2
        moved = (
            np.square(step @ vectors) @ values / mass * self.terms.is_logistic
        )  # Logits squared.
        step /= max(moved**0.5 / _LONGEST_STEP, 1)
        if self._parts[2]:
            # The information's own noise moves the step, and makes the inverse itself unsure.
            # A logistic step also misses by about half its square.
            self._from_noise = in_score + unsure**2 * (step @ step) + (mass * moved / 2) ** 2
            widening = np.sqrt(1 + Z**2 * (unsure / values) ** 2)
            self._bread = self._basis @ (vectors * widening / values) @ vectors.T
            self._outer = self._symmetric(total[-self._half :]) / self._parts[2]
            self._least = noise / self._parts[2] / 2
        else:  # Follow only the part of the score that is more than noise.
            step *= max(1 - self.size * in_score / max(score @ score, 1e-300), 0.5)
        self._coefficients = self._coefficients + self._basis @ step
        self._basis = self._basis @ (vectors / np.sqrt(values / mass))
        self._set_limits(max(2.5 * self.size, self.size + 9) ** 0.5)

    def _errors(self, combinations: Array) -> Array:
        """Return the standard errors of these combinations of the coefficients."""
        bread = combinations @ self._bread
        lengths = np.square(bread).sum(axis=1)
        sampling = np.maximum((bread @ self._outer * bread).sum(axis=1), self._least * lengths)
        from_noise = self._from_noise * lengths
        if self.terms.is_logistic:
            # Noise that adds cases makes their log odds seem surer than they are.
            in_logits = np.sqrt(from_noise) / np.abs(combinations).max(axis=1)
            from_noise *= 1 + in_logits.clip(max=1)
        return np.sqrt(sampling + from_noise)

    def findings(self) -> Findings:
        """Return a row a term, blank where noise hides it.

        Raises InputError if it hides them all.
        """
        is_shown = np.square(self._weak).sum(axis=1) < _MOST_WEAK_SHARE * np.diag(self._whole)
        errors = self._errors(np.eye(self.size))
        if self.terms.is_logistic:
            is_shown &= np.abs(self._coefficients) + errors < _LARGEST_LOG_ODDS
        is_mostly_noise = is_shown[1:].mean() < 0.6  # The few left would be those it flattered.
        if not self.terms.is_logistic:
            # Between two answers, an interval as wide as the outcome's range says nothing.
            is_shown &= (Z * errors < 1) | ~np.isin(self.terms.owners, list(self.terms.references))
        if is_mostly_noise or not is_shown[1:].any():
            raise InputError(
                "There is too much noise to estimate these terms, or they are collinear or "
                "separate the outcome. Merge rare answers, name fewer predictors, add people, or "
                "raise --privacy.epsilon."
            )
        notes = [
            "It uses the people who answered the outcome and every predictor. Each weighs the "
            "same, however many rows they have.",
            *self.terms.notes,
            "A term is blank if there is too much noise for it, or it is collinear or separates "
            "the outcome.",
        ]
        errors = self._errors(self.terms.to_units)
        return Findings(self._rows(np.outer(errors, [-Z, Z]), is_shown), notes)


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
