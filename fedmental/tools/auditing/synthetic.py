"""What synthetic respondents tell of the real ones (attribute inference: Stadler et al. 2022).

The attacker has read every synthetic respondent, and knows all of a real person's answers but one.
They copy that one from the nearest synthetic respondents. Some guesses are right because answers go
together, so the same attack on people who were not in training is the baseline.
"""

import random
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from fedmental.data.surveys.partition import SurveySplit
from fedmental.data.surveys.survey import Respondent, Sample, Survey

_MOST_PEOPLE = 1000


def nearest_recovery(split: SurveySplit, seed: int) -> dict[str, Any]:
    """`split.train` is what the server has read."""
    real = split.real or split
    hits: dict[str, list[bool]] = {}
    attacked = 0
    for survey in dict.fromkeys(sample.topic.survey for sample in split.train):
        released = _respondents(split.train, survey)
        sides = {"recovery": real.train, "baseline": [*real.test, *real.validation]}
        for side, samples in sides.items():
            people = _respondents(samples, survey)
            people = random.Random(seed).sample(people, min(len(people), _MOST_PEOPLE))
            attacked += len(people) if side == "recovery" else 0
            for kind, own in _guesses(survey, released, people).items():
                hits.setdefault(f"{kind}_{side}", []).extend(own)
    return {
        **{name: fmean(own) if own else None for name, own in hits.items()},
        "label_attack": "nearest",
        "label_not_attacked": None,
        "label_users": attacked,
    }


def _respondents(samples: Sequence[Sample], survey: Survey) -> list[Respondent]:
    return list(dict.fromkeys(one.respondent for one in samples if one.topic.survey is survey))


def _guesses(
    survey: Survey, released: list[Respondent], people: list[Respondent]
) -> dict[str, list[bool]]:
    """Whether each guess is right, for coded answers and for outcomes."""
    schema = survey.schema
    outcomes = {topic.field for topic in survey.topics}
    table = np.array([one.answers for one in (*released, *people)], dtype=str)
    codes = np.column_stack([np.unique(column, return_inverse=True)[1] for column in table.T])
    known = codes[: len(released)]
    hits: dict[str, list[bool]] = {"answer": [], "label": []}
    for person, own in zip(people, codes[len(released) :], strict=True):
        differs = known != own
        distances = differs.sum(axis=1)
        for field, at in survey.positions.items():
            if schema.answers_of(field) and person.answers[at] is not None:
                without = distances - differs[:, at]
                guess = np.bincount(known[without == without.min(), at]).argmax()
                hits["label" if field in outcomes else "answer"].append(bool(guess == own[at]))
    return hits
