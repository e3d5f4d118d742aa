"""One seed of a setting: a run, or under cross-validation its folds with their answers pooled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from math import isclose
from statistics import fmean
from typing import Any

from fedmental.metrics.predictions import Predictions, commonest, concatenate, split_by
from fedmental.metrics.scores import known, score
from fedmental.metrics.withholding import withheld_parts
from fedmental.runs.folder import FinishedRun
from fedmental.tools.reports.predictions import as_read, read_predictions


@dataclass(eq=False)
class Seed:
    """The runs of one setting at one seed: a single run, or one for each fold."""

    runs: list[FinishedRun]

    @property
    def folds(self) -> set[int | None]:
        """The numbers of its folds, or only None without cross-validation."""
        return {run.result.get("fold") for run in self.runs}

    @cached_property
    def _predictions_by_run(self) -> list[list[Predictions]]:
        return [read_predictions(run) for run in self.runs]

    @cached_property
    def predictions(self) -> list[Predictions]:
        """Each outcome's test predictions, with the folds' rows together."""
        return concatenate(predictions for own in self._predictions_by_run for predictions in own)

    @property
    def is_pooled(self) -> bool:
        """Whether several folds' predictions are scored as one test set."""
        return len(self.runs) > 1 and bool(self.predictions)

    @cached_property
    def constant_runs(self) -> int:
        """How many runs gave everybody one answer, which need not be the same in each fold."""
        pairs = zip(self.runs, self._predictions_by_run, strict=True)
        return sum(_is_constant(run, tested) for run, tested in pairs)

    @cached_property
    def by_site(self) -> dict[str, list[Predictions]]:
        """The test predictions at each site."""
        return split_by(self.predictions, "site")

    @cached_property
    def withheld(self) -> dict[str, set[str]]:
        """Each `site`, `source` and `outcome` to withhold, whatever an older run stored of it."""
        return withheld_parts(
            row
            for one in self.predictions
            for row in zip(
                one.people.tolist(),
                *(one.columns.get(name, repeat("")) for name in ("site", "source")),
                repeat(one.outcome),
                strict=False,
            )
        )

    @cached_property
    def stored_sites(self) -> dict[str, list[dict[str, Any]]]:
        """What `result.json` says of each site, in each fold."""
        found: dict[str, list[dict[str, Any]]] = {}
        for run in self.runs:
            for name, stored in (run.result.get("by_site") or {}).items():
                found.setdefault(as_read(name), []).append(stored)
        return found

    @cached_property
    def constant_sites(self) -> set[str]:
        """The sites at which each fold gave everybody one answer."""
        varied = set()
        for tested in self._predictions_by_run:
            for site, own in split_by(tested, "site").items():
                if not all(predictions.is_constant for predictions in own):
                    varied.add(site)
        return self.by_site.keys() - varied

    @cached_property
    def _pooled_scores(self) -> dict[str, float]:
        return scores_of(self.predictions)

    def score(self, part: str, metric: str) -> float | None:
        """Return a number from one part of `result.json`, such as "test" or "validation".

        Test scores are computed from the predictions where there are folds to pool, or a shared
        outcome, which older runs did not pool. The rest are means over the folds.
        """
        has_shared = any(outcome.shared_as for outcome in self.predictions)
        if part == "test" and (self.is_pooled or has_shared):
            return self._pooled_scores.get(metric)
        if part == "constant" and has_shared:
            pairs = zip(self.runs, self._predictions_by_run, strict=True)
            found = [_constant_score(run, tested, metric) for run, tested in pairs]
            return None if None in found else fmean(value or 0.0 for value in found)
        return self.stored(lambda result: (result.get(part) or {}).get(metric))

    def stored(self, pick: Callable[[dict[str, Any]], float | None]) -> float | None:
        """Pick a number from each `result.json`, and average it over the folds that have it."""
        found = [pick(run.result) for run in self.runs]
        values = [value for value in found if value is not None]
        return fmean(values) if values else None

    def only(self, folds: set[int | None]) -> "Seed":
        """Return this seed with only these folds."""
        if folds == self.folds:
            return self
        return Seed([run for run in self.runs if run.result.get("fold") in folds])


def _is_constant(run: FinishedRun, tested: Sequence[Predictions]) -> bool:
    if tested:
        return all(predictions.is_constant for predictions in tested)
    # A coordinator has only totals. Those of a constant answer give it away.
    test = run.result["test"]
    return all(test[name] == run.result["constant"][name] for name in ("accuracy", "macro_f1"))


def scores_of(tested: Sequence[Predictions]) -> dict[str, float]:
    """Return every score that these predictions have."""
    return known(score(tested))


def _constant_score(run: FinishedRun, tested: Sequence[Predictions], metric: str) -> float | None:
    """Return the constant answer's score in a run that has a shared outcome.

    Older runs stored a mean over surveys as its macro-F1, so there it is computed again.
    """
    stored = run.result["constant"].get(metric)
    parts = {as_read(name): part["constant"] for name, part in run.result["by_outcome"].items()}
    if metric != "macro_f1" or None in parts.values():  # No older run withheld a part.
        return stored
    if not isclose(stored, fmean(one[metric] for one in parts.values())):
        return stored
    guesses = [one.baseline(_guess(run, one, parts[one.outcome]["accuracy"])) for one in tested]
    return score(guesses)[metric]


def _guess(run: FinishedRun, outcome: Predictions, accuracy: float) -> str:
    """Find the constant answer from its stored accuracy, which is its share of the test people."""
    tested = outcome.true_counts()
    gaps = {name: abs(count - accuracy * len(outcome)) for name, count in tested.items()}
    fitting = [name for name, gap in gaps.items() if gap < min(gaps.values()) + 0.25]
    counts = (run.result.get("class_counts") or {}).get(outcome.outcome, {})
    return commonest(counts.get("train") or {}, fitting)
