"""A run's test scores, whole and in parts, each beside the constant answer's."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from copy import deepcopy
from typing import Any

import numpy as np

from fedmental.data.corpus import Corpus, User
from fedmental.data.posts.partition import Split
from fedmental.data.surveys.partition import SurveySplit
from fedmental.data.surveys.survey import Sample, Topic
from fedmental.metrics.predictions import Predictions, commonest
from fedmental.metrics.scores import POSTS_TEST, SURVEY_TEST, Scores, score
from fedmental.metrics.withholding import FEWEST_SCORED, withheld_parts


def without_small_parts(scores: dict[str, Any], split: Split | SurveySplit) -> dict[str, Any]:
    """Withhold the scores of small sites, sources and outcomes, and those that would give them."""
    if isinstance(split, Split):
        rows = [(at, user.site, user.source, "") for at, user in enumerate(split.test)]
        return withhold(scores, withheld_parts(rows))
    places = [
        (one.respondent.person, one.respondent.site, one.topic.survey.name, one.topic.name)
        for one in split.test
    ]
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


def posts_scores(predictions: Predictions, constant: str) -> dict[str, Scores]:
    """Return `test`, and `constant` for always answering that class."""
    return {
        "test": score([predictions], POSTS_TEST),
        "constant": score([predictions.baseline(constant)], POSTS_TEST),
    }


def recall_by_label(predictions: Predictions, users: Sequence[User]) -> dict[str, float]:
    """Return the share of users who got the right class, for each of the file's own labels."""
    levels = np.array([user.level for user in users])
    is_right = predictions.columns["prediction"] == predictions.columns["truth"]
    return {name: float(is_right[levels == name].mean()) for name in sorted(set(levels.tolist()))}


def evaluate_posts(predictions: Predictions, split: Split, corpus: Corpus) -> dict[str, Any]:
    """Score a posts run's test users, and each source's if the corpus has several."""
    scores: dict[str, Any] = {
        **posts_scores(predictions, commonest_label(split.train)),
        "recall_by_label": recall_by_label(predictions, split.test),
    }
    if len(corpus.sources) == 1:
        return scores
    # Where sources differ in their share of each class, knowing the source scores well.
    guess = {
        name: commonest_label([user for user in split.train if user.source == name] or split.train)
        for name in corpus.sources
    }
    from_source = predictions.baseline([guess[user.source] for user in split.test])
    scores["source_only"] = score([from_source], POSTS_TEST)
    scores["by_source"] = {}
    for name in corpus.sources:
        rows = np.flatnonzero([user.source == name for user in split.test])
        if len(rows):
            scores["by_source"][name] = {
                "users": len(rows),
                "test": score([predictions.take(rows)], POSTS_TEST),
                "source_only": score([from_source.take(rows)], POSTS_TEST),
            }
    return scores


def commonest_label(users: Iterable[User]) -> str:
    """Return the class that most of these users have."""
    counts = Counter(user.label for user in users)
    return commonest(counts, sorted(counts))


def survey_scores(
    predictions: Sequence[Predictions], constant: Sequence[Predictions]
) -> dict[str, Scores]:
    """Return `test` and `constant` for a survey's outcomes."""
    return {"test": score(predictions, SURVEY_TEST), "constant": score(constant, SURVEY_TEST)}


def evaluate_surveys(predictions: Sequence[Predictions], split: SurveySplit) -> dict[str, Any]:
    """Score a survey run's test samples, and those of each survey, outcome and named test set."""
    constant = constant_predictions(predictions, split.test, split)

    def each(groups: dict[str, list[int]]) -> dict[str, Any]:
        return {
            name: {
                "samples": len(rows),
                **survey_scores(_in_rows(predictions, rows), _in_rows(constant, rows)),
            }
            for name, rows in groups.items()
            if rows
        }

    def grouped(names: list[str]) -> dict[str, list[int]]:
        return {n: [row for row, name in enumerate(names) if name == n] for n in sorted(set(names))}

    topics = [sample.topic for sample in split.test]
    return {
        **survey_scores(predictions, constant),
        "by_source": each(grouped([topic.survey.name for topic in topics])),
        "by_outcome": each(grouped([topic.name for topic in topics])),
        "test_sets": each(split.test_sets),
    }


def _in_rows(predictions: Sequence[Predictions], rows: Sequence[int]) -> list[Predictions]:
    parts = [outcome.take(np.isin(outcome.columns["row"], rows)) for outcome in predictions]
    return [part for part in parts if len(part)]


def constant_predictions(
    predictions: Sequence[Predictions], samples: Sequence[Sample], split: SurveySplit
) -> list[Predictions]:
    """Answer each outcome with its survey's commonest training answer.

    `samples` are those that the `row` column of the predictions refers to.
    """
    return [
        outcome.baseline(_commonest_answer(samples[outcome.columns["row"][0]].topic, split))
        for outcome in predictions
    ]


def validation_constant(
    predictions: Sequence[Predictions], split: SurveySplit
) -> list[Predictions]:
    """Answer each outcome with the validation people's commonest answer.

    Unlike the usual constant answer, it tells nothing about those who trained.
    """
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for sample in split.validation:
        counts[sample.topic.name][str(sample.output)] += 1
    return [one.baseline(commonest(counts[one.outcome], one.classes)) for one in predictions]


def _commonest_answer(topic: Topic, split: SurveySplit) -> str:
    """Find it among the true answers of those who trained, or who would have if not left out."""
    split = split.real or split
    own = [sample for sample in split.train if sample.topic is topic]
    own = own or [one for one in split.train_pools[topic.survey.name] if one.topic is topic]
    return commonest(Counter(str(split.truthful(one).output) for one in own), topic.answers)
