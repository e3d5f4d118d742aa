"""The section of a config that turns a model's scores into probabilities and answers."""

from dataclasses import dataclass
from typing import Literal

from fedmental.config.rules import require


@dataclass(frozen=True)
class DecisionSettings:
    """The operating point and calibration, both fitted on validation people.

    Args:
        rule: `auto` moves the operating point for macro-F1 where a class is rare or the model
            leans one way. `likeliest` takes the model's own answer.
        specificity: Flag so few that at least this share of those not at risk is left alone.
        sensitivity: Flag so many that at least this share of those at risk is found.
        calibrate: Rescale the model's scores, so that they can be read as probabilities.
    """

    rule: Literal["auto", "likeliest"] = "auto"
    specificity: float | None = None
    sensitivity: float | None = None
    calibrate: bool = True

    def __post_init__(self) -> None:
        for name in ("specificity", "sensitivity"):
            value = getattr(self, name)
            require(value is None or 0 < value < 1, f"decision.{name}", value, "in (0, 1)")
        rule = "left out when --decision.specificity is given: one threshold cannot fix both"
        is_alone = self.specificity is None or self.sensitivity is None
        require(is_alone, "decision.sensitivity", self.sensitivity, rule)

    @property
    def target(self) -> str | None:
        """Which of the two was asked for."""
        if self.specificity is not None:
            return "specificity"
        return None if self.sensitivity is None else "sensitivity"
