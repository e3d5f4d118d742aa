"""One seed of a setting: a run, or under cross-validation its folds with their answers pooled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from math import isclose
from statistics import fmean

from fedmental.metrics.predictions import Predictions, commonest, concatenate, split_by
from fedmental.metrics.scores import POSTS_TEST, SURVEY_TEST, Scores, known, score
from fedmental.metrics.withholding import withheld_parts
from fedmental.runs.folder import FinishedRun
from fedmental.runs.stored_result import Grouping, Part, Result, Scored
from fedmental.tools.reports.predictions import as_read, read_predictions


@dataclass(eq=False)
class Seed:
    """The runs of one setting at one seed: a single run, or one for each fold."""

    runs: list[FinishedRun]

    @property
    def folds(self) -> set[int | None]:
        """The numbers of its folds, or only None without cross-validation."""
        return {run.record.fold for run in self.runs}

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
    def stored_sites(self) -> dict[str, list[Part]]:
        """What `result.json` says of each site, in each fold."""
        return self._stored_parts("site")

    def _stored_parts(self, grouping: Grouping) -> dict[str, list[Part]]:
        found: dict[str, list[Part]] = {}
        for run in self.runs:
            for name, part in run.record.parts(grouping).items():
                found.setdefault(as_read(name), []).append(part)
        return found

    def scores_by(self, grouping: Grouping, of: Scored = "test") -> dict[str, dict[str, float]]:
        """Return the scores of each site, source, outcome, label or named test set.

        The model's are computed from the folds' pooled predictions. `predictions.csv` does not say
        who is in a named test set, so those are means over the folds, as the baselines' are.
        """
        if of != "test" or not self.is_pooled or grouping == "test_set":
            stored = self._stored_parts(grouping).items()
            return {name: _mean_scores([one.scores(of) for one in own]) for name, own in stored}
        if grouping == "outcome":
            return {one.outcome: scores_of([one]) for one in self.predictions}
        return {name: scores_of(own) for name, own in split_by(self.predictions, grouping).items()}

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

    def score(self, part: Scored, metric: str) -> float | None:
        """Return one score of the model, or of a baseline.

        Test scores are computed from the predictions where there are folds to pool, or a shared
        outcome, which older runs did not pool. The rest are means over the folds.
        """
        has_shared = any(outcome.shared_as for outcome in self.predictions)
        is_pooled = part == "test" and (self.is_pooled or has_shared)
        if is_pooled and metric in (*POSTS_TEST, *SURVEY_TEST):  # The user's own are only stored.
            return self._pooled_scores.get(metric)
        if part == "constant" and has_shared:
            pairs = zip(self.runs, self._predictions_by_run, strict=True)
            found = [_constant_score(run, tested, metric) for run, tested in pairs]
            return None if None in found else fmean(value or 0.0 for value in found)
        return self.stored(lambda result: result.scores(part).get(metric))

    def stored(self, pick: Callable[[Result], float | None]) -> float | None:
        """Pick a number from each `result.json`, and average it over the folds that have it."""
        found = [pick(run.record) for run in self.runs]
        values = [value for value in found if value is not None]
        return fmean(values) if values else None

    def only(self, folds: set[int | None]) -> "Seed":
        """Return this seed with only these folds."""
        if folds == self.folds:
            return self
        return Seed([run for run in self.runs if run.record.fold in folds])


def _is_constant(run: FinishedRun, tested: Sequence[Predictions]) -> bool:
    if tested:
        return all(predictions.is_constant for predictions in tested)
    # A coordinator has only totals. Those of a constant answer give it away.
    test, constant = run.record.scores("test"), run.record.scores("constant")
    return all(test[name] == constant[name] for name in ("accuracy", "macro_f1"))


def _mean_scores(folds: Sequence[Scores]) -> dict[str, float]:
    each = list(map(known, folds))
    return {name: fmean(one[name] for one in each if name in one) for name in set().union(*each)}


def scores_of(tested: Sequence[Predictions]) -> dict[str, float]:
    """Return every score that these predictions have."""
    return known(score(tested))


def _constant_score(run: FinishedRun, tested: Sequence[Predictions], metric: str) -> float | None:
    """Return the constant answer's score in a run that has a shared outcome.

    Older runs stored a mean over surveys as its macro-F1, so there it is computed again.
    """
    stored = run.record.scores("constant").get(metric)
    parts = {
        as_read(name): known(one.scores("constant")) for name, one in run.record.by_outcome.items()
    }
    is_whole = parts and all(own.keys() >= {metric, "accuracy"} for own in parts.values())
    if metric != "macro_f1" or not is_whole:  # No older run withheld a part.
        return stored
    if not isclose(stored or 0.0, fmean(one[metric] for one in parts.values())):
        return stored
    guesses = [one.baseline(_guess(run, one, parts[one.outcome]["accuracy"])) for one in tested]
    return score(guesses)[metric]


def _guess(run: FinishedRun, outcome: Predictions, accuracy: float) -> str:
    """Find the constant answer from its stored accuracy, which is its share of the test people."""
    tested = outcome.true_counts()
    gaps = {name: abs(count - accuracy * len(outcome)) for name, count in tested.items()}
    fitting = [name for name, gap in gaps.items() if gap < min(gaps.values()) + 0.25]
    return commonest(run.record.people_by_class(outcome.outcome, "train"), fitting)
