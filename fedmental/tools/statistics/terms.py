"""Turn a regression's outcome and predictors into columns of the table of answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedmental.data.labels import at_risk_answer
from fedmental.data.surveys.answers import answer_text, in_order, is_on_a_scale
from fedmental.errors import InputError
from fedmental.metrics.decision import Array
from fedmental.tools.statistics.variables import Layout, Variable

INTERCEPT = "(intercept)"
MOST_TERMS = 100
_BASELINES = "no|none|never|not at all|control|placebo|healthy|normal|baseline|pre|before".split(
    "|"
)


@dataclass(frozen=True)
class Terms:
    """A regression's terms, each scaled to lie between -1 and 1 where its range is known.

    A table's row times `design` gives the terms, times `outcome` the outcome, and times `blanks`
    the number of them that are missing. `to_units` and `offset` turn coefficients of the scaled
    terms into those of the answers as given. `owners` has each term's variable, and `variables`
    the outcome and the predictors.

    `references` has the position of each predictor's reference answer. The user chose those in
    `named`. Those in `chosen_by_count` are provisional, until the commonest answer is known.
    """

    names: list[str]
    owners: list[str]
    design: Array
    outcome: Array
    blanks: Array
    is_logistic: bool
    to_units: Array
    offset: Array
    remarks: list[str]
    variables: list[Variable]
    references: dict[str, int]
    named: set[str]
    chosen_by_count: set[str]

    @property
    def notes(self) -> list[str]:
        """What a reader must know of the terms, with the reference answers."""
        listed = "; ".join(
            f"{one.name}: {one.answers[self.references[one.name]]}"
            for one in self.variables[1:]
            if one.name in self.references
        )
        return [*self.remarks, *[f"The reference answers are {listed}."] * bool(listed)]

    def commonest(self, variable: Variable, counts: Array) -> int:
        """Return the position of the answer that most people gave."""
        return int(np.argmax(counts[: len(variable.answers)]))

    def with_reference(self, layout: Layout, variable: Variable, reference: int) -> "Terms":
        """Return the same terms, with another of a predictor's answers as its reference."""
        own = _indicators(layout, variable, reference)
        names, design = list(self.names), self.design.copy()
        places = [at for at, owner in enumerate(self.owners) if owner == variable.name]
        for at, name in zip(places, own, strict=True):
            names[at], design[:, at] = name, own[name]
        references = self.references | {variable.name: reference}
        return replace(self, names=names, design=design, references=references)

    @classmethod
    def of(
        cls,
        layout: Layout,
        outcome: Variable,
        predictors: Sequence[Variable],
        is_private: bool,
        at_risk: Sequence[str],
        named: Mapping[str, int],
    ) -> "Terms":
        """Lay out the terms. Raises InputError for a variable that cannot be one.

        With `at_risk`, the odds of those answers are modelled. `named` has reference answers.
        """
        _check(outcome, predictors, is_private, bool(at_risk))
        everybody = layout.vector(layout.site, [1] * layout.site.width)
        names, owners, columns, scalings = [INTERCEPT], [INTERCEPT], [everybody], [(0.0, 1.0)]
        notes: list[str] = []
        references, by_count = {}, set()
        for one in predictors:
            if one.bounds or one.values:
                own = {one.name: _number(layout, one)}
                notes += [f"The answers to {one.name} are numbers, so it is one term."] * bool(
                    one.values
                )
            else:
                reference = named.get(one.name, _lowest(one.answers))
                if reference is None and not is_private:  # Counts would not be accounted for.
                    by_count.add(one.name)
                references[one.name] = reference or 0
                own = _indicators(layout, one, reference or 0)
            middle, half = one.scaling or (0.0, 1.0)
            names += own
            owners += [one.name] * len(own)
            columns += [(column - middle * everybody) / half for column in own.values()]
            scalings += [(middle, half)] * len(own)
        if len(names) > MOST_TERMS:
            raise InputError(
                f"--predictors: make {len(names)} terms, and the limit is {MOST_TERMS}. Name fewer."
            )
        middles, halves = np.array(scalings).T
        to_units = np.diag(1 / halves)
        to_units[0] -= middles / halves

        is_logistic = bool(at_risk)
        middle, half = (not is_logistic and outcome.scaling) or (0.0, 1.0)
        if is_logistic:
            target = layout.vector(outcome, [*(one in at_risk for one in outcome.answers), 0])
            notes.insert(0, f"The odds are of {' or '.join(at_risk)} to {outcome.name}.")
        else:
            target = (_number(layout, outcome) - middle * everybody) / half
        blanks = sum(layout.vector(one, np.eye(one.width)[-1]) for one in (outcome, *predictors))
        offset = np.eye(len(names))[0] * middle
        return cls(
            names,
            owners,
            np.column_stack(columns),
            target,
            np.asarray(blanks),
            is_logistic,
            to_units * half,
            offset,
            notes,
            [outcome, *predictors],
            references,
            set(named),
            by_count,
        )


def _indicators(layout: Layout, variable: Variable, reference: int) -> dict[str, Array]:
    """Return a term for each answer but the reference."""
    return {
        f"{variable.name}: {answer}": layout.vector(variable, np.eye(variable.width)[at])
        for at, answer in enumerate(variable.answers)
        if at != reference
    }


def _lowest(answers: Sequence[str]) -> int | None:
    """Return the position of the answer that its words make the reference, or None."""
    texts = list(map(answer_text, answers))
    graded = list(filter(is_on_a_scale, texts))
    found = [one for one in _BASELINES if one in texts]
    if at_risk := at_risk_answer(texts):
        found = [one for one in texts if one != at_risk]
    order = in_order(texts) or (len(graded) > len(texts) / 2 and in_order(graded)) or found
    return texts.index(order[0]) if order else None


def _number(layout: Layout, variable: Variable) -> Array:
    return layout.vector(variable, [*variable.values, 0] if variable.values else [1, 0, 0])


def _check(
    outcome: Variable, predictors: Sequence[Variable], is_private: bool, is_logistic: bool
) -> None:
    if not predictors:
        raise InputError("--predictors is empty. Name some, as in --predictors '[age, sleep]'.")
    every = [outcome, *predictors]
    if twice := [
        one.name for at, one in enumerate(every) if any(one is other for other in every[:at])
    ]:
        raise InputError(
            f"--predictors: {twice[0]!r} is given twice, or is the outcome. Give it once."
        )
    if outcome.answers and not (is_logistic or outcome.values):
        raise InputError(
            f"--outcome: {outcome.name!r} has {len(outcome.answers)} answers in words. Name one "
            "with two answers, a number, or a scale's total, such as 'PHQ-9 total'; or name the "
            "answers at risk, as in --data.at_risk '[often, always]'."
        )
    for one in every:
        if is_private and one.bounds and not one.scaling:
            raise InputError(
                f"{one.name!r} has no range, and noise can only hide a number that has one. Give "
                "its `number` in the schema the lowest and highest values that are possible."
            )
