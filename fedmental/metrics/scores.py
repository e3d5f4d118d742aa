"""Score predictions. Runs, coordinators, `evaluate` and the report all call `score`."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from fedmental.metrics.confusion import Matrix, macro_f1, macro_recall, screening_scores
from fedmental.metrics.predictions import Predictions, pool_shared
from fedmental.metrics.ranking import ranking_scores

Scores = dict[str, float | None]

# The scores that `result.json` and `metrics.csv` hold, in their stored order.
RANKING = ("auroc", "auprc")
SCREENING = ("at_risk_recall", "at_risk_precision", "sensitivity", "specificity")
POSTS_VALIDATION = ("accuracy", "macro_f1", "macro_recall", *RANKING)
POSTS_TEST = ("accuracy", "macro_f1", "macro_recall", *SCREENING, *RANKING)
SURVEY_VALIDATION = ("anls", "accuracy", "macro_f1", *RANKING)
SURVEY_TEST = (*SURVEY_VALIDATION, "sensitivity", "specificity", "not_allowed")
SURVEY_AT_SITES = ("anls", "accuracy", "macro_f1", "auroc")
ALL = tuple(dict.fromkeys((*POSTS_TEST, *SURVEY_TEST)))


def score(predictions: Iterable[Predictions], names: Sequence[str] = ALL) -> Scores:
    """Return the named scores of these predictions. One that cannot be computed is None.

    An outcome that several surveys or sites share is scored once, on all their people. ANLS,
    accuracy and `not_allowed` are then means over all rows. The other scores are means over the
    outcomes that have them.
    """
    outcomes = [(outcome, outcome.matrix) for outcome in pool_shared(predictions)]
    # Counts can be empty for an outcome that nobody answered, or for all after noise.
    outcomes = [pair for pair in outcomes if pair[1].any()] or outcomes
    each = [known(_outcome_scores(outcome, matrix)) for outcome, matrix in outcomes]
    totals = [_row_totals(outcome, matrix) for outcome, matrix in outcomes]
    rows = sum(float(matrix.sum()) for _, matrix in outcomes)
    scores: Scores = {}
    for name in names:
        sums = [own[name] for own in totals if name in own]
        values = [own[name] for own in each if name in own]
        if sums:
            scores[name] = sum(sums) / rows if rows else 0.0
        else:
            scores[name] = fmean(values) if values else None
    return scores


def known(scores: Scores) -> dict[str, float]:
    """Leave out the scores that are None."""
    return {name: value for name, value in scores.items() if value is not None}


def _outcome_scores(outcome: Predictions, matrix: Matrix) -> Scores:
    """Compute the scores that are averaged over outcomes."""
    at_risk = outcome.numbers(outcome.at_risk)
    scores: Scores = {"macro_f1": macro_f1(matrix), "macro_recall": macro_recall(matrix)}
    scores |= screening_scores(matrix, at_risk)
    if outcome.has_probabilities:
        columns = outcome.columns
        scores |= ranking_scores(columns["probabilities"], columns["truth"], at_risk)
    return scores


def _row_totals(outcome: Predictions, matrix: Matrix) -> dict[str, float]:
    """Sum the scores that are averaged over rows."""
    totals = {"accuracy": float(matrix.trace()), "not_allowed": float(matrix[:, -1].sum())}
    if "anls" in outcome.columns:
        totals["anls"] = float((outcome.columns["anls"] * outcome.columns.get("weight", 1)).sum())
    return totals
