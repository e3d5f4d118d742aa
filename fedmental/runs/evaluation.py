"""A run's test scores, whole and in parts, each beside the constant answer's."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from copy import deepcopy
from typing import Any

import numpy as np

from fedmental.data.corpus import User
from fedmental.data.posts.partition import Split
from fedmental.data.sites import rows_by_site
from fedmental.data.surveys.partition import SurveySplit
from fedmental.features.examples import Row
from fedmental.metrics.decision import Decision
from fedmental.metrics.predictions import Predictions, commonest, constant_baselines, split_by
from fedmental.metrics.scores import Scores, score
from fedmental.metrics.withholding import FEWEST_SCORED, withheld_parts


def without_small_parts(scores: dict[str, Any], split: Split | SurveySplit) -> dict[str, Any]:
    """Withhold the scores of small sites, sources and outcomes, and those that would give them."""
    places = [(row.person, row.site, row.source, row.outcome) for row in split.test]
    hidden = withheld_parts(places)
    mixes = {
        name
        for name, own in split.test_sets.items()
        if len({places[at][0] for at in own}) < FEWEST_SCORED
        or any(places[at][2] in hidden["source"] for at in own)
    }
    return withhold(scores, hidden | {"test_sets": mixes})


def withhold(scores: dict[str, Any], hidden: Mapping[str, Set[str]]) -> dict[str, Any]:
    """Put None for the scores of these parts, and for their test people's class counts."""
    scores = deepcopy(scores)
    for kind, names in hidden.items():
        parts = scores.get(kind if kind == "test_sets" else f"by_{kind}", {})
        for name in names & parts.keys():
            parts[name] |= dict.fromkeys(parts[name].keys() & {"test", "constant", "source_only"})
    for name in hidden["outcome"] & scores["class_counts"].keys():
        counts = scores["class_counts"][name]
        counts["test"] = dict.fromkeys(counts["test"])
    return scores


def recall_by_label(predictions: Predictions, users: Sequence[User]) -> dict[str, float]:
    """Return the share of users who got the right class, for each of the file's own labels."""
    levels = np.array([user.level for user in users])
    is_right = predictions.columns["prediction"] == predictions.columns["truth"]
    return {name: float(is_right[levels == name].mean()) for name in sorted(set(levels.tolist()))}


def scores_by_part(
    answers: Mapping[str, Sequence[Predictions]],
    parts: Mapping[str, Sequence[int]],
    names: Sequence[str],
    unit: str,
    split: Any = None,
) -> dict[str, dict[str, Any]]:
    """Count each part's rows as `unit`, and score each of the `answers` on those rows.

    With the `split`, also score the constant answer that each part would have alone.
    """

    def scored(rows: Sequence[int]) -> dict[str, Scores]:
        own = {
            key: list(filter(len, (one.take(np.isin(one.columns["row"], rows)) for one in whole)))
            for key, whole in answers.items()
        }
        if split:
            own["constant"] = constant_predictions(own["test"], split)
        return {key: score(predictions, names) for key, predictions in own.items()}

    return {name: {unit: len(rows)} | scored(rows) for name, rows in parts.items() if rows}


def scores_by_site(
    predictions: Sequence[Predictions], split: Any, sites: Sequence[str], names: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """Return each site's entry in `by_site`. Scores on too few people are withheld."""
    train = [row for row in (split.real or split).train if row.answer]
    trained = rows_by_site(row.site for row in train)
    site_of = np.array([row.site for row in split.test], dtype=object)
    placed = [one.with_columns(site=site_of[one.columns["row"]]) for one in predictions]
    tested = split_by(placed, "site")
    by_site: dict[str, dict[str, Any]] = {}
    for site in sites:
        own, own_train = tested.get(site, []), [train[at] for at in trained.get(site, [])]
        people = [split.test[row].person for one in own for row in one.columns["row"]]
        by_site[site] = {"train": len(own_train), "samples": len(people)}
        by_site[site] |= dict.fromkeys(("test", "constant"))
        if len(set(people)) >= FEWEST_SCORED:
            constant = constant_predictions(own, split, own_train)
            by_site[site] |= {"test": score(own, names), "constant": score(constant, names)}
    return by_site


def constant_predictions(
    predictions: Sequence[Predictions], split: Any, train: Sequence[Row] | None = None
) -> list[Predictions]:
    """Answer each outcome with the commonest true answer in `train`, or in the split's.

    For an outcome that has none there, it is found among those who could have trained.
    """
    split = split.real or split
    train = split.train if train is None else train
    counts = [_counted(one, train, split) for one in predictions]
    known = {
        one.shared_as or one.outcome for one, own in zip(predictions, counts, strict=True) if own
    }
    for one, own in zip(predictions, counts, strict=True):
        if (one.shared_as or one.outcome) not in known:
            own.update(_counted(one, split.pool, split))
    return constant_baselines(predictions, counts)


def without_a_model(tested: Predictions, split: Any) -> Predictions:
    """Replace predictions with the constant answer, and each class's share as its probability."""
    (constant,) = constant_predictions([tested], split)
    if not tested.has_probabilities:
        return constant
    counts = _counted(tested, split.train, split)
    logits = np.log([counts[name] + 1 for name in tested.classes])
    with_shares = constant.with_logits(np.tile(logits, (len(tested), 1)), Decision())
    return with_shares.with_columns(prediction=constant.columns["prediction"])


def validation_constant(predictions: Sequence[Predictions], split: Any) -> list[Predictions]:
    """Answer each outcome with the validation people's commonest answer.

    Unlike the usual constant answer, it tells nothing about those who trained.
    """
    counts = [
        Counter(row.answer for row in _answering(one, split.validation)) for one in predictions
    ]
    return constant_baselines(predictions, counts)


def _counted(outcome: Predictions, rows: Iterable[Row], split: Any) -> Counter[str]:
    return Counter(split.truthful(row).answer for row in _answering(outcome, rows))


def _answering(outcome: Predictions, rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if row.outcome == outcome.outcome and row.answer]


def commonest_answer(outcome: Predictions, rows: Iterable[Row]) -> str:
    """Return the rows' commonest answer. Ties go by a survey's order, or for posts by name."""
    counts = Counter(row.answer for row in rows)
    return commonest(counts, outcome.classes if outcome.outcome else sorted(counts))
