"""One seed of a setting: a run, or under cross-validation its folds with their answers pooled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from fedmental.metrics.confusion import confusion_scores
from fedmental.metrics.ranking import known, ranking_scores, screening_scores
from fedmental.reports.predictions import Answers, as_read, pooled, read_answers, split_by
from fedmental.runs.folder import FinishedRun


@dataclass(eq=False)
class Seed:
    runs: list[FinishedRun]

    @property
    def folds(self) -> set[int | None]:
        return {run.result.get("fold") for run in self.runs}

    @cached_property
    def _answers_by_run(self) -> list[list[Answers]]:
        return [read_answers(run) for run in self.runs]

    @cached_property
    def answers(self) -> list[Answers]:
        return pooled(answers for own in self._answers_by_run for answers in own)

    @property
    def is_pooled(self) -> bool:
        return len(self.runs) > 1 and bool(self.answers)

    @cached_property
    def constant_runs(self) -> int:
        """By run: folds that each give one answer, but not the same one, have learnt nothing."""
        pairs = zip(self.runs, self._answers_by_run, strict=True)
        return sum(_is_constant(run, tested) for run, tested in pairs)

    @cached_property
    def by_site(self) -> dict[str, list[Answers]]:
        return split_by(self.answers, "site")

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
        """Where every fold gives one answer, though not always the same one."""
        varied = set()
        for tested in self._answers_by_run:
            for site, own in split_by(tested, "site").items():
                if not all(answers.is_constant for answers in own):
                    varied.add(site)
        return self.by_site.keys() - varied

    @cached_property
    def _pooled_scores(self) -> dict[str, float]:
        return scores_of(self.answers)

    def score(self, part: str, metric: str) -> float | None:
        if part == "test" and self.is_pooled:
            return self._pooled_scores.get(metric)
        return self.stored(lambda result: (result.get(part) or {}).get(metric))

    def stored(self, pick: Callable[[dict[str, Any]], float | None]) -> float | None:
        """A number from `result.json`, as a mean over the folds that have it."""
        found = [pick(run.result) for run in self.runs]
        values = [value for value in found if value is not None]
        return fmean(values) if values else None

    def only(self, folds: set[int | None]) -> "Seed":
        if folds == self.folds:
            return self
        return Seed([run for run in self.runs if run.result.get("fold") in folds])


def _is_constant(run: FinishedRun, tested: Sequence[Answers]) -> bool:
    if tested:
        return all(answers.is_constant for answers in tested)
    # A coordinator has only totals. Those of a constant answer give it away.
    test = run.result["test"]
    return all(test[name] == run.result["constant"][name] for name in ("accuracy", "macro_f1"))


def scores_of(tested: Sequence[Answers]) -> dict[str, float]:
    """As a run scores its own: ANLS and accuracy over rows, and the others over outcomes."""
    each = [_outcome_scores(answers) for answers in tested]
    names = dict.fromkeys(name for scores in each for name in scores)
    means = {name: fmean(scores[name] for scores in each if name in scores) for name in names}
    sizes = [len(answers) for answers in tested]
    for name in {"anls", "accuracy"} & set(means):
        means[name] = fmean([scores[name] for scores in each], sizes)
    return means


def _outcome_scores(answers: Answers) -> dict[str, float]:
    columns = answers.columns
    at_risk = answers.numbers(answers.at_risk)
    scores = confusion_scores(answers.matrix)
    scores |= known(screening_scores(columns["prediction"], columns["truth"], at_risk))
    if answers.has_probabilities:
        scores |= known(ranking_scores(columns["probabilities"], columns["truth"], at_risk))
    if "anls" in columns:
        scores["anls"] = float(np.mean(columns["anls"]))
    return scores
