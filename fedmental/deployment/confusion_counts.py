"""Survey answers as counts that sites can add up, and the scores that follow from them.

A tally is a confusion matrix for each outcome, with a last column for answers that are not allowed.
Then come those answers' ANLS, and the loss.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from fedmental.data.surveys.survey import Topic
from fedmental.metrics.anls import anls
from fedmental.metrics.answering import Answer
from fedmental.metrics.confusion import Matrix, confusion_matrix, macro_f1
from strategies.randomness import Vector


def tally_of(answers: Sequence[Answer], weights: Sequence[float], topics: list[Topic]) -> Vector:
    matrices = []
    for topic in topics:
        rows = [at for at, one in enumerate(answers) if one.sample.topic.name == topic.name]
        truths = [answers[at].sample.label for at in rows]
        said = [answers[at].label for at in rows]
        shares = [weights[at] for at in rows]
        matrices.append(confusion_matrix(truths, said, len(topic.answers), shares).ravel())
    credit = sum(one.anls for one in answers if not one.is_allowed)
    chances = (one.probabilities[one.sample.label] for one in answers if one.probabilities)
    loss = -sum(math.log(max(chance, 1e-300)) for chance in chances)
    return np.concatenate([*matrices, [credit, loss]]).astype(np.float64)


def tally_size(topics: Sequence[Topic]) -> int:
    return sum(len(topic.answers) * (len(topic.answers) + 1) for topic in topics) + 2


def matrices_in(tally: Vector, topics: Sequence[Topic]) -> dict[str, Matrix]:
    matrices = {}
    for topic in topics:
        size = len(topic.answers)
        own, tally = np.split(tally, [size * (size + 1)])
        matrices[topic.name] = own.reshape(size, size + 1)
    return matrices


def matrix_scores(matrices: Mapping[Topic, Matrix], further_credit: float) -> dict[str, float]:
    """ANLS and accuracy are means over samples, and macro-F1 a mean over outcomes."""
    total = max(sum(float(matrix.sum()) for matrix in matrices.values()), 1e-9)
    credit = further_credit
    for topic, matrix in matrices.items():
        order = topic.answers if topic.severity else ()
        earned = [[anls(said, true, order) for said in topic.answers] for true in topic.answers]
        credit += float((matrix[:, :-1] * earned).sum())
    return {
        "anls": credit / total,
        "accuracy": sum(float(matrix.trace()) for matrix in matrices.values()) / total,
        "macro_f1": fmean([macro_f1(one) for one in matrices.values() if one.any()] or [0.0]),
    }
