"""Score a model within groups of people, with intervals, and see how well it is calibrated."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise, product
from statistics import fmean
from typing import Any

import numpy as np
from scipy.stats import norm

from fedmental.data.headers import plain
from fedmental.data.surveys.values import read_values, thousands_mark, value_of
from fedmental.metrics.decision import Array
from fedmental.metrics.predictions import Predictions, Target
from fedmental.metrics.ranking import placements
from fedmental.metrics.withholding import withheld, withheld_in_all

FEWEST_IN_A_GROUP = 20
"""The scores of a group with fewer people are withheld."""
FEWEST_IN_A_CLASS = 5
"""So is whatever counts a group's cases, if it has fewer of them or of others."""
_MOST_UNBANDED = 8
_MOST_NAMED = 20
_BANDS = 4
_Z = float(norm.ppf(0.975))

Estimate = dict[str, float] | None
"""A `value` and its 95% interval, `low` to `high`. None if there are too few people for it."""


def banded(values: Iterable[str], people: Iterable[Hashable] | None = None) -> dict[str, str]:
    """Map each value to its group: itself, or for a column of many numbers, its quartile.

    No answer is the empty group. A value that the column leaves in doubt is a group of its own.
    In a column of many words, the rare ones share a group, since they may be people's own.
    `people` says whose each value is, where somebody may have several rows. Bands come in order.
    """
    given = list(values)
    if people is not None:
        given = [value for value, _ in set(zip(given, people, strict=True))]
    mark, is_sure = thousands_mark(Counter(map(plain, given)))
    texts = {one: value_of(plain(one), mark) for one in sorted(set(given))}
    counts = Counter(texts[one] for one in given)
    reading = read_values(counts)
    known = reading.numbers
    has_many = len(reading.counts) - len(known) > _MOST_NAMED
    groups = {
        text: "(other)" if has_many and count < FEWEST_IN_A_CLASS else text
        for text, count in reading.counts.items()
    }
    if len(known) > _MOST_UNBANDED:
        each = np.repeat(list(known.values()), [reading.counts[text] for text in known])
        edges, names = bands(_quartiles(each), float(np.ptp(each)), "" if is_sure else mark or "")
        groups |= {text: names[np.searchsorted(edges, n, "right")] for text, n in known.items()}
    groups |= {text: groups[meant] for text, meant in reading.read_as.items() if meant in groups}
    groups |= {
        one: one if counts[one] >= FEWEST_IN_A_CLASS else "(other)" for one in reading.doubted
    }
    order = sorted(texts, key=lambda one: known.get(texts[one], np.inf))
    return {one: groups.get(texts[one], "") for one in order}


def _quartiles(numbers: Array) -> list[float]:
    """Return edges that leave no band empty. If most are at the bottom, halve the rest."""
    edges = np.quantile(numbers, np.arange(1, _BANDS) / _BANDS, method="higher")
    above = numbers[numbers > numbers.min()]
    if edges[-1] == numbers.min():
        edges = np.append(edges, np.quantile(above, 0.5, method="higher"))
    return [float(edge) for edge in np.maximum(edges, above.min())]


def bands(edges: Sequence[float], span: float, mark: str = "") -> tuple[list[float], list[str]]:
    """Round the edges of bands, and name the bands. `mark` is written between thousands.

    An edge keeps three digits, or more if the numbers have a short `span`, as years do.
    """

    def rounded(edge: float) -> float:
        tried = (float(f"{edge:.{digits}g}") for digits in range(3, 18))
        return next(one for one in tried if abs(one - edge) <= span / 200)

    kept = sorted(set(map(rounded, edges)))
    written = [f"{edge:,.15g}".replace(",", mark) for edge in kept]
    names = [f"{low} to under {high}" for low, high in pairwise(written)]
    return kept, [f"under {written[0]}", *names, f"{written[-1]} or more"]


def calibration_of(predictions: Predictions, target: Target) -> dict[str, Any]:
    """Compare predicted risks with what happened: overall, and in fifths of the people by risk."""
    risk, is_case = predictions.risk(target), predictions.is_case(target)
    _, firsts, person = np.unique(predictions.people, return_index=True, return_inverse=True)
    usual = (np.bincount(person, risk) / np.bincount(person)).round(12)
    parts = min(5, len(usual) // FEWEST_IN_A_GROUP)
    fifths = np.array_split(np.lexsort((firsts, usual)), parts) if parts else []
    return {
        "mean_risk": float(risk.mean()),
        "prevalence": float(is_case.mean()),
        "brier": float(np.square(risk - is_case).mean()),
        "bins": [
            {
                "people": len(own),
                "mean_risk": float(risk[np.isin(person, own)].mean()),
                "prevalence": float(is_case[np.isin(person, own)].mean()),
            }
            for own in fifths
        ],
    }


def group_rows(outcomes: Sequence[Predictions]) -> list[dict[str, Any]]:
    """Score each value of the `group` column, for each outcome's targets.

    Withheld groups share one row, which names none of them and has no scores.
    """
    rows: list[dict[str, Any]] = []
    for outcome in outcomes:
        groups = outcome.columns["group"]
        own = {name: outcome.take(groups == name) for name in sorted(set(groups.tolist()))}
        hidden = withheld({name: one.people for name, one in own.items()}, FEWEST_IN_A_GROUP)
        shown = {name: one for name, one in own.items() if name not in hidden}
        rest = {None: outcome.take(np.isin(groups, list(hidden)))} if hidden else {}
        uncounted = _uncounted(outcome, {**shown, **rest})
        for target in outcome.targets:
            rows += (
                {"target": target.name, "group": name or "(blank)", "people": one.count_people()}
                | _group_scores(one, target, (name, target) not in uncounted)
                for name, one in shown.items()
            )
            if hidden:
                rows.append({"target": target.name, "withheld": len(hidden)})
    return rows


def _uncounted(outcome: Predictions, groups: dict[Any, Predictions]) -> set[tuple[Any, Target]]:
    """Find the groups and targets whose cases must not be counted. None is the withheld groups.

    Counts add up over groups and over classes, so whole rows of whole columns are withheld.
    """
    targets = outcome.targets
    others = Target(outcome.outcome, tuple(set(outcome.classes) - set(targets[0].classes)))
    classes = [*targets, others] if len(targets) == 1 else targets
    met = {
        target: {name: set(one.people[one.is_case(target)]) for name, one in groups.items()}
        for target in classes
        if outcome.is_case(target).any()
    }
    if len(met) < 2:
        return set(product(groups, targets))
    names = groups.keys() & {None}
    hidden = {one for one in met if min(map(len, met[one].values())) < FEWEST_IN_A_CLASS}
    size = -1
    while size < len(names) + len(hidden):
        size = len(names) + len(hidden)
        names = withheld_in_all([met[one] for one in hidden], FEWEST_IN_A_CLASS, names)
        lines = [{one: met[one][name] for one in met} for name in names]
        hidden = withheld_in_all(lines, FEWEST_IN_A_CLASS, hidden)
    return {*product(names, hidden), *product(groups, set(targets) - met.keys())}


def _group_scores(own: Predictions, target: Target, is_counted: bool) -> dict[str, Estimate]:
    """An interval tells how many people are behind it, so the shares go or stay together."""
    is_case, is_flagged, people = own.is_case(target), own.is_flagged(target), own.people
    names = ("sensitivity", "specificity", "prevalence", "auroc", "mean_risk", "calibration_gap")
    scores: dict[str, Estimate] = dict.fromkeys(names)
    if is_counted:
        scores["sensitivity"] = share_over_seeds([is_flagged], [is_case], [people])
        scores["specificity"] = share_over_seeds([~is_flagged], [~is_case], [people])
        scores["prevalence"] = share_over_seeds([is_case], [np.ones_like(is_case)], [people])
    if not own.has_probabilities:
        return scores
    risk = own.risk(target)
    scores["mean_risk"] = _mean(risk, people)
    if is_counted:
        scores["auroc"] = _auroc(risk, is_case, people)
        scores["calibration_gap"] = _mean(risk - is_case, people)
    elif min(own.count_people(is_case), own.count_people(~is_case)) >= FEWEST_IN_A_CLASS:
        # AUROCs do not add up to the total's. But more digits, or the rule of three, would give
        # away the number of cases.
        area = _auroc(risk, is_case, people)
        if 0 < area["value"] < 1:
            scores["auroc"] = {name: round(value, 2) for name, value in area.items()}
    return scores


def effective_people(seeds: Sequence[Array]) -> float:
    """Return Kish's effective sample size for a mean over rows, and then over seeds.

    Each seed is an array that says whose each row is. A person is taken to fare alike in all
    their rows and seeds, so no repeat adds anything.
    """
    weights = [np.full(len(people), 1 / len(people) / len(seeds)) for people in seeds]
    return float(1 / (_by_person(np.concatenate(weights), np.concatenate(seeds)) ** 2).sum())


def wilson_interval(share: float, people: float) -> tuple[float, float]:
    """Return Wilson's (1927) 95% interval for a share. `people` need not be a whole number.

    Unlike a bootstrap's, it has width even for ten hits in ten.
    """
    extra = _Z**2 / people
    spread = extra * max(share * (1 - share), 0) + extra**2 / 4
    low, high = (share + extra / 2 + np.sqrt(spread) * np.array([-1, 1])) / (1 + extra)
    return float(np.clip(low, 0, 1)), float(np.clip(high, 0, 1))


def _by_person(values: Array, people: Array) -> Array:
    return np.bincount(np.unique(people, return_inverse=True)[1], values)


def share_over_seeds(
    hits: Sequence[Array], among: Sequence[Array], people: Sequence[Array]
) -> Estimate:
    """Return the share of hits among some rows, as a mean over seeds, with Wilson's interval."""
    seeds = [at for at, rows in enumerate(among) if rows.any()]
    if not seeds:
        return None
    share = fmean(hits[at][among[at]].mean() for at in seeds)
    low, high = wilson_interval(share, effective_people([people[at][among[at]] for at in seeds]))
    return {"value": share, "low": low, "high": high}


def _variance(shifts: Array, people: Array) -> float:
    """Return a mean's cluster-robust variance, from each row's part in its error."""
    summed = _by_person(shifts, people)
    return float(summed @ summed) * len(summed) / (len(summed) - 1)


def _mean(values: Array, people: Array) -> Estimate:
    mean = float(values.mean())
    half = _Z * _variance((values - mean) / len(values), people) ** 0.5
    return {"value": mean, "low": mean - half, "high": mean + half}


def _auroc(risk: Array, is_case: Array, people: Array) -> dict[str, float]:
    """Return the AUROC, with DeLong's (1988) interval on the logit scale.

    A person's rows are one cluster, as in Obuchowski (1997).
    """
    placed = placements(is_case, risk)
    area = float(placed[is_case].mean())
    if area in (0, 1):  # Perfect separation has no variance, so the rule of three stands in.
        gap = 3 / min(effective_people([people[side]]) for side in (is_case, ~is_case))
        return {"value": area, "low": max(area - gap, 0), "high": min(area + gap, 1)}
    shifts = (placed - area) / np.where(is_case, is_case.sum(), (~is_case).sum())
    variance = sum(_variance(shifts[side], people[side]) for side in (is_case, ~is_case))
    # Somebody may be a case in one row and not in another.
    as_case, as_other = (_by_person(shifts * side, people) for side in (is_case, ~is_case))
    variance += 2 * float(as_case @ as_other) * len(as_case) / (len(as_case) - 1)
    error = np.sqrt(max(variance, 0))
    odds = area / (1 - area) * np.exp(np.array([-_Z, _Z]) * error / (area * (1 - area)))
    low, high = (odds / (1 + odds)).tolist()
    return {"value": area, "low": low, "high": high}
