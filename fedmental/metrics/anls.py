"""Average Normalized Levenshtein Similarity (ANLS), the score of a generated answer.

It follows "LLM-Based Schema-Aware Split Learning for Privacy-Preserving Mental Distress Prediction
Across Heterogeneous Surveys".
"""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from fedmental.data.headers import plain

THRESHOLD = NEIGHBOUR_CREDIT = 0.5

# Other words for an answer, used where it is allowed. A model wrote this list.
_VOCABULARY = {
    "yes": ["yeah", "true"],
    "no": ["nope", "false"],
    "maybe": ["perhaps", "possibly", "not sure", "unsure"],
    "normal": ["none", "minimal", "no risk"],
    "mild": ["low risk", "low", "slight"],
    "moderate": ["medium risk", "medium"],
    "severe": ["high risk", "high"],
    "extremely severe": ["very severe", "very high", "extreme"],
    "medium": ["moderate"],
    "rarely": ["seldom"],
    "sometimes": ["occasionally"],
    "often": ["frequently"],
}


def canonical(output: str, answers: Sequence[str]) -> str:
    """Return the first allowed answer that a model's output names, or else the output itself.

    An answer's own spelling is looked for first, and then its synonyms.
    """
    text, worded = plain(output), {plain(answer): answer for answer in answers}
    others = {word: worded[a] for a in worded for word in _VOCABULARY.get(a, ())}
    for spellings in (worded, others):
        longest_first = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
        if spellings and (named := re.search(rf"(?<!\w)({longest_first})(?!\w)", text)):
            return spellings[named[0]]
    return text.strip(" .!\"'")


def anls(prediction: str, truth: str, severities: Sequence[str] = ()) -> float:
    """Score one answer: 1 - edit distance / longer length, or 0 if that is under 0.5.

    `severities` lists the answers in order where they are levels. A neighbour of the true level
    then earns at least 0.5.
    """
    similarity = Levenshtein.normalized_similarity(plain(prediction), plain(truth))
    neighbours = (
        prediction in severities
        and abs(severities.index(prediction) - severities.index(truth)) == 1
    )
    return max(similarity if similarity >= THRESHOLD else 0.0, NEIGHBOUR_CREDIT * neighbours)


@lru_cache(maxsize=1024)
def anls_table(answers: tuple[str, ...], is_severity: bool) -> NDArray[np.float64]:
    """Tabulate ANLS by true answer (rows) and predicted answer (columns).

    As in a confusion matrix, a last column stands for answers that are not allowed. It is zero.
    """
    order = answers if is_severity else ()
    return np.array([[*(anls(said, true, order) for said in answers), 0.0] for true in answers])
