"""A run's test scores, beside the constant answer's."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fedmental.data.corpus import Corpus, User
from fedmental.data.posts.partition import Split
from fedmental.data.surveys.partition import SurveySplit
from fedmental.data.surveys.survey import Sample, Topic
from fedmental.metrics.answering import Answer, all_survey_scores
from fedmental.metrics.decision import Array
from fedmental.metrics.ranking import Scores, all_scores


def evaluate(probabilities: Array, answers: Array, split: Split, corpus: Corpus) -> dict[str, Any]:
    """`test`, `constant` and `recall_by_label`; for merged corpora also scores by source."""
    classes = corpus.classes
    at_risk = [classes.index(label) for label in corpus.at_risk]
    labels = np.array([classes.index(user.label) for user in split.test])

    def of_model(rows: Any = slice(None)) -> Scores:
        return all_scores(probabilities[rows], answers[rows], labels[rows], at_risk)

    def of_guesses(guesses: list[str], rows: Any = slice(None)) -> Scores:
        numbers = np.array([classes.index(guess) for guess in guesses])[rows]
        return all_scores(np.eye(len(classes))[numbers], numbers, labels[rows], at_risk)

    levels = np.array([user.level for user in split.test])
    scores: dict[str, Any] = {
        "test": of_model(),
        "constant": of_guesses([commonest(split.train)] * len(labels)),
        "recall_by_label": {
            level: float((answers == labels)[levels == level].mean())
            for level in sorted(set(levels.tolist()))
        },
    }
    if len(corpus.sources) > 1 and split.validation:  # One site's scores come with none.
        # Where sources differ in their share of each class, knowing the source scores well.
        guess = {
            name: commonest([user for user in split.train if user.source == name] or split.train)
            for name in corpus.sources
        }
        by_source = [guess[user.source] for user in split.test]
        scores["source_only"] = of_guesses(by_source)
        scores["by_source"] = {}
        for name in corpus.sources:
            rows = [row for row, user in enumerate(split.test) if user.source == name]
            if rows:
                scores["by_source"][name] = {
                    "users": len(rows),
                    "test": of_model(rows),
                    "source_only": of_guesses(by_source, rows),
                }
    return scores


def commonest(users: Iterable[User]) -> str:
    counts = Counter(user.label for user in users)
    return max(sorted(counts), key=counts.__getitem__)


def evaluate_surveys(answers: Sequence[Answer], split: SurveySplit) -> dict[str, Any]:
    topics = [sample.topic for sample in split.test]
    constant = constant_answers(split.test, split)

    def scores(rows: Sequence[int]) -> dict[str, Any]:
        return {
            "test": all_survey_scores([answers[row] for row in rows]),
            "constant": all_survey_scores([constant[row] for row in rows]),
        }

    def each(groups: dict[str, list[int]]) -> dict[str, Any]:
        return {
            name: {"samples": len(rows), **scores(rows)} for name, rows in groups.items() if rows
        }

    def grouped(names: list[str]) -> dict[str, list[int]]:
        return {n: [row for row, name in enumerate(names) if name == n] for n in sorted(set(names))}

    return {
        **scores(range(len(answers))),
        "by_source": each(grouped([topic.survey.name for topic in topics])),
        "by_outcome": each(grouped([topic.name for topic in topics])),
        "test_sets": each(split.test_sets),
    }


def constant_answers(samples: Sequence[Sample], split: SurveySplit) -> list[Answer]:
    commonest = {topic: _commonest(topic, split) for topic in {one.topic for one in samples}}
    return [Answer(sample, commonest[sample.topic]) for sample in samples]


def _commonest(topic: Topic, split: SurveySplit) -> str:
    """For a survey that was left out, among the respondents who would have been trained on."""
    split = split.real or split
    own = [sample for sample in split.train if sample.topic is topic]
    own = own or [one for one in split.train_pools[topic.survey.name] if one.topic is topic]
    counts = Counter(split.truthful(sample).output for sample in own)
    return max(topic.answers, key=counts.__getitem__)
