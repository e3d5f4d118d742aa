"""Turn a regression's outcome and predictors into columns of the table of answers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedmental.errors import InputError
from fedmental.metrics.decision import Array
from fedmental.tools.statistics.variables import Layout, Variable

INTERCEPT = "(intercept)"
MOST_TERMS = 100


@dataclass(frozen=True)
class Terms:
    """A regression's terms, each scaled to lie between -1 and 1 where its range is known.

    A table's row times `design` gives the terms, times `outcome` the outcome, and times `blanks`
    the number of them that are missing. `to_units` and `offset` turn coefficients of the scaled
    terms into those of the answers as given. `owners` has each term's variable, and `variables`
    the outcome and the predictors.
    """

    names: list[str]
    owners: list[str]
    design: Array
    outcome: Array
    blanks: Array
    is_logistic: bool
    to_units: Array
    offset: Array
    notes: list[str]
    variables: list[Variable]

    @classmethod
    def of(
        cls, layout: Layout, outcome: Variable, predictors: Sequence[Variable], is_private: bool
    ) -> "Terms":
        """Lay out the terms. Raises InputError for a variable that cannot be one."""
        _check(outcome, predictors, is_private)
        everybody = layout.vector(layout.site, [1] * layout.site.width)
        names, owners, columns, scalings = [INTERCEPT], [INTERCEPT], [everybody], [(0.0, 1.0)]
        notes: list[str] = []
        references = []
        for one in predictors:
            if one.bounds or one.values:
                own = {one.name: _number(layout, one)}
                notes += [f"The answers to {one.name} are numbers, so it is one term."] * bool(
                    one.values
                )
            else:
                rows = zip(one.answers[1:], np.eye(one.width)[1:], strict=False)
                own = {f"{one.name}: {answer}": layout.vector(one, row) for answer, row in rows}
                references.append(f"{one.name}: {one.answers[0]}")
            middle, half = one.scaling or (0.0, 1.0)
            names += own
            owners += [one.name] * len(own)
            columns += [(column - middle * everybody) / half for column in own.values()]
            scalings += [(middle, half)] * len(own)
        if references:
            notes.append(f"The reference answers are {'; '.join(references)}.")
        if len(names) > MOST_TERMS:
            raise InputError(
                f"--predictors: make {len(names)} terms, and the limit is {MOST_TERMS}. Name fewer."
            )
        middles, halves = np.array(scalings).T
        to_units = np.diag(1 / halves)
        to_units[0] -= middles / halves

        is_logistic = len(outcome.answers) == 2
        middle, half = outcome.scaling or (0.0, 1.0)
        if is_logistic:
            at = int(outcome.answers[0].casefold() != "yes")
            target = layout.vector(outcome, np.eye(outcome.width)[at])
            notes.insert(0, f"The odds are of {outcome.answers[at]} to {outcome.name}.")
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
        )


def _number(layout: Layout, variable: Variable) -> Array:
    return layout.vector(variable, [*variable.values, 0] if variable.values else [1, 0, 0])


def _check(outcome: Variable, predictors: Sequence[Variable], is_private: bool) -> None:
    if not predictors:
        raise InputError("--predictors is empty. Name some, as in --predictors '[age, sleep]'.")
    every = [outcome, *predictors]
    if twice := [
        one.name for at, one in enumerate(every) if any(one is other for other in every[:at])
    ]:
        raise InputError(
            f"--predictors: {twice[0]!r} is given twice, or is the outcome. Give it once."
        )
    if len(outcome.answers) not in (0, 2) and not outcome.values:
        raise InputError(
            f"--outcome: {outcome.name!r} has {len(outcome.answers)} answers in words. Name one "
            "with two answers, a number, or a scale's total, such as 'PHQ-9 total'."
        )
    for one in every:
        if is_private and one.bounds and not one.scaling:
            raise InputError(
                f"{one.name!r} has no range, and noise can only hide a number that has one. Give "
                "its `number` in the schema the lowest and highest values that are possible."
            )
