"""What answering for new people needs, whether it came from a run or from an export."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fedmental.config.settings import Config
from fedmental.runs.folder import FinishedRun
from fedmental.scoring.decision import Decision


@dataclass(frozen=True)
class StoredModel:
    """`run` is None for an export. `classes` and `at_risk` are empty for surveys.

    `bounded_only` says that the model was never shown free text or unbounded numbers.
    `threshold` is an at-risk probability that replaces the stored operating point. `site_folder`
    holds a site's own weights.
    """

    folder: Path
    config: Config
    classes: list[str]
    at_risk: list[str]
    decisions: dict[str, Decision]
    run: FinishedRun | None = None
    bounded_only: bool = False
    threshold: float | None = None
    site_folder: Path | None = None

    @property
    def weights_folder(self) -> Path:
        return self.site_folder or self.folder

    @property
    def at_risk_numbers(self) -> list[int]:
        return [self.classes.index(name) for name in self.at_risk]

    def decision(self, name: str, at_risk: Sequence[int]) -> Decision:
        stored = self.decisions.get(name, Decision())
        if self.threshold is None or not at_risk:
            return stored
        log_odds = math.log(self.threshold) - math.log1p(-self.threshold)
        return replace(stored, rule="threshold", flagged=list(at_risk), threshold=log_odds)
