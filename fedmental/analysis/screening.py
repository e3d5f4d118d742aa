"""How well a cell finds a target's cases: the shares that clinical papers report."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from sklearn.metrics import roc_auc_score

from fedmental.analysis.answers import Answers, Array, Target
from fedmental.analysis.cells import Cell, Cohort
from fedmental.analysis.statistics import (
    Interval,
    binned_calibration,
    effective_people,
    wilson_interval,
)


@dataclass(frozen=True)
class Share:
    """A mean over seeds."""

    value: float
    interval: Interval


@dataclass(frozen=True)
class Screening:
    """A share is None where there is nobody to take it of."""

    sensitivity: Share | None
    specificity: Share | None
    precision: Share | None


def screening(cell: Cell, target: Target, cohort: Cohort) -> Screening:
    seeds = cell.answers_on(target)
    people = [cohort.bootstrap.places(answers) for answers in seeds]
    is_case = [answers.is_case(target) for answers in seeds]
    is_flagged = [answers.is_flagged(target) for answers in seeds]
    return Screening(
        sensitivity=_share(is_flagged, is_case, people),
        specificity=_share([~one for one in is_flagged], [~one for one in is_case], people),
        precision=_share(is_case, is_flagged, people),
    )


def _share(hits: list[Array], among: list[Array], people: list[Array]) -> Share | None:
    seeds = [at for at, rows in enumerate(among) if rows.any()]
    if not seeds:
        return None
    value = fmean(hits[at][among[at]].mean() for at in seeds)
    worth = effective_people([people[at][among[at]] for at in seeds])
    return Share(value, wilson_interval(value, worth))


def ranked_seeds(cell: Cell, target: Target) -> list[Answers]:
    """Those with probabilities, and with both cases and others to rank."""
    scored = [answers for answers in cell.answers_on(target) if answers.has_probabilities]
    return [answers for answers in scored if 0 < answers.is_case(target).sum() < len(answers)]


def _mean_over_seeds(
    cell: Cell, target: Target, score: Callable[[Array, Array], float]
) -> float | None:
    seeds = ranked_seeds(cell, target)
    values = [score(answers.is_case(target), answers.risk(target)) for answers in seeds]
    return fmean(values) if values else None


def auroc(cell: Cell, target: Target) -> float | None:
    return _mean_over_seeds(cell, target, roc_auc_score)


def calibration_error(cell: Cell) -> float | None:
    """A mean over seeds and targets. Pooling seeds would let their errors cancel."""
    errors = []
    for answers in cell.answers:
        columns = answers.columns
        if answers.has_probabilities:
            pairs = [(answers.risk(one), answers.is_case(one)) for one in answers.targets]
            errors.append(fmean(binned_calibration(*pair).error for pair in pairs))
        elif "probability" in columns:  # Format 1 stored only that of the answer.
            is_right = columns["truth"] == columns["prediction"]
            errors.append(binned_calibration(columns["probability"], is_right).error)
    return fmean(errors) if errors else None
