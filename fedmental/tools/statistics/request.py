"""What `describe` or `regress` was asked for, and the analysis that answers it."""

from dataclasses import dataclass, field
from typing import Literal

from fedmental.errors import InputError
from fedmental.tools.statistics.analysis import Analysis
from fedmental.tools.statistics.description import Description
from fedmental.tools.statistics.regression import OpenRegression, PrivateRegression
from fedmental.tools.statistics.terms import Terms
from fedmental.tools.statistics.variables import Layout, Variable


@dataclass(frozen=True)
class Request:
    """A command, and the columns that it names."""

    command: Literal["describe", "regress"]
    by: str | None = None
    outcome: str | None = None
    predictors: list[str] = field(default_factory=list)

    @property
    def named(self) -> list[str]:
        """Every column that it names."""
        return [name for name in (self.by, self.outcome, *self.predictors) if name]

    def joined(self, layout: Layout) -> list[Variable]:
        """Return the variables that a person's other files supply, where one does not ask them."""
        by = [layout.find(self.by, "--by")] if self.by else []
        return [*by, *(layout.find(name, "--predictors") for name in self.predictors)]

    def analysis(self, layout: Layout, is_private: bool) -> Analysis:
        """Build the analysis.

        Raises InputError for a column that the layout lacks or cannot use.
        """
        if self.command == "describe":
            return Description(
                layout, layout.find(self.by, "--by") if self.by else None, is_private
            )
        if not self.outcome:
            raise InputError("--outcome is empty. Name a column, or a scale's total.")
        outcome = layout.find(self.outcome, "--outcome")
        predictors = [layout.find(name, "--predictors") for name in self.predictors]
        terms = Terms.of(layout, outcome, predictors, is_private)
        return (PrivateRegression if is_private else OpenRegression)(layout, terms)
