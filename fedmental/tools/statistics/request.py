"""What `describe` or `regress` was asked for, and the analysis that answers it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from fedmental.errors import InputError
from fedmental.tools.drafting.outcomes import without_cut_off
from fedmental.tools.statistics.analysis import Analysis
from fedmental.tools.statistics.description import Description
from fedmental.tools.statistics.naming import at_risk_of, find_variable, with_reference
from fedmental.tools.statistics.regression import OpenRegression, PrivateRegression
from fedmental.tools.statistics.terms import Terms
from fedmental.tools.statistics.variables import Layout, Variable


@dataclass(frozen=True)
class Request:
    """A command, and the columns that it names.

    The outcome or a predictor may have a cut-off, as `score>=10`, and a predictor a reference
    answer, as `site=north`. `at_risk` names the outcome's answers whose odds are modelled.
    """

    command: Literal["describe", "regress"]
    by: str | None = None
    outcome: str | None = None
    predictors: list[str] = field(default_factory=list)
    at_risk: list[str] = field(default_factory=list)

    @property
    def named(self) -> list[str]:
        """Every column that it may name. Only the file says whether a `=` is part of a name."""
        given = [name for name in (self.by, self.outcome, *self.predictors) if name]
        parts = (
            name[:at].strip()
            for name in self.predictors
            for at, sign in enumerate(name)
            if sign == "=" and name[at - 1] != ">"
        )
        return list(dict.fromkeys([*given, *map(without_cut_off, given), *filter(None, parts)]))

    def cut_offs(self, layout: Layout) -> list[Variable]:
        """Return the yes/no variables that its cut-offs add to a layout."""
        made = (one for one, _ in self._found(layout) if one not in layout.variables)
        return list({one.name: one for one in made}.values())

    def joined(self, layout: Layout) -> list[Variable]:
        """Return the variables that a person's other files supply, where one does not ask them."""
        by = [find_variable(layout, self.by, "--by")] if self.by else []
        return [*by, *(with_reference(layout, name)[0] for name in self.predictors)]

    def analysis(self, layout: Layout, is_private: bool) -> Analysis:
        """Build the analysis.

        Raises InputError for a column that the layout lacks or cannot use.
        """
        for one in self.cut_offs(layout):
            raise InputError(
                f"{one.name!r}: across sites, a cut-off must be in their schemas. Draft those "
                f"with --outcome {one.name!r}."
            )
        if self.command == "describe":
            return Description(layout, next(iter(self.joined(layout)), None), is_private)
        if not self.outcome:
            raise InputError("--outcome is empty. Name a column, or a scale's total.")
        (outcome, _), *found = self._found(layout)
        references = {one.name: at for one, at in found if at is not None}
        at_risk = at_risk_of(layout, outcome, self.at_risk)
        terms = Terms.of(
            layout, outcome, [one for one, _ in found], is_private, at_risk, references
        )
        return (PrivateRegression if is_private else OpenRegression)(layout, terms)

    def _found(self, layout: Layout) -> Iterator[tuple[Variable, int | None]]:
        """Yield the variables that it names, each with any reference answer that was named."""
        if self.by:
            yield find_variable(layout, self.by, "--by"), None
        if self.outcome:
            yield find_variable(layout, self.outcome, "--outcome"), None
        yield from (with_reference(layout, name) for name in self.predictors)
