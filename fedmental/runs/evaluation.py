"""The test users' scores, beside what guessing would score."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

import torch
from torch.nn import functional

from fedmental.partitioning.users import Split
from fedmental.records.corpus import Corpus, User
from fedmental.scoring.classifying import Scores, all_scores


def evaluate(probabilities: torch.Tensor, split: Split, corpus: Corpus) -> dict[str, Any]:
    """`test`, `constant` and `recall_by_label`; for merged corpora also scores by source."""
    classes = corpus.classes
    at_risk = [classes.index(label) for label in corpus.at_risk]
    labels = torch.tensor([classes.index(user.label) for user in split.test])

    def score(answers: torch.Tensor, rows: Any = slice(None)) -> Scores:
        return all_scores(answers[rows], labels[rows], at_risk)

    def certain_of(guesses: Sequence[str]) -> torch.Tensor:
        indexes = torch.tensor([classes.index(guess) for guess in guesses])
        return functional.one_hot(indexes, len(classes)).double()

    constant = certain_of([_commonest(split.train)] * len(labels))
    scores: dict[str, Any] = {"test": score(probabilities), "constant": score(constant)}
    right = (probabilities.argmax(dim=1) == labels).tolist()
    scores["recall_by_label"] = {
        level: fmean(
            hit for hit, user in zip(right, split.test, strict=True) if user.level == level
        )
        for level in sorted({user.level for user in split.test})
    }
    if len(corpus.sources) > 1:
        # Where sources differ in their share of each class, knowing the source scores well.
        guess = {
            name: _commonest([user for user in split.train if user.source == name] or split.train)
            for name in corpus.sources
        }
        by_source = certain_of([guess[user.source] for user in split.test])
        scores["source_only"] = score(by_source)
        scores["by_source"] = {
            name: {
                "users": len(rows),
                "test": score(probabilities, rows),
                "source_only": score(by_source, rows),
            }
            for name in corpus.sources
            if (rows := [row for row, user in enumerate(split.test) if user.source == name])
        }
    return scores


def _commonest(users: Iterable[User]) -> str:
    counts = Counter(user.label for user in users)
    return max(sorted(counts), key=counts.__getitem__)
