"""The test users' scores, beside what guessing would score."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from fedmental.partitioning.users import Split
from fedmental.records.corpus import Corpus, User
from fedmental.scoring.decision import Array
from fedmental.scoring.ranking import Scores, all_scores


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
