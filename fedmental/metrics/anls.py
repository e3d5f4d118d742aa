"""ANLS, as the split learning paper adapts it to generated answers."""

import re
from collections.abc import Sequence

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
    """The first allowed answer that the output names, in any of its words; or else the output."""
    text, worded = plain(output), {plain(answer): answer for answer in answers}
    others = {word: worded[a] for a in worded for word in _VOCABULARY.get(a, ())}
    for spellings in (worded, others):
        longest_first = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
        if spellings and (named := re.search(rf"(?<!\w)({longest_first})(?!\w)", text)):
            return spellings[named[0]]
    return text.strip(" .!\"'")


def anls(prediction: str, truth: str, severities: Sequence[str] = ()) -> float:
    """`severities` are the outcome's answers in order, where its neighbours earn half."""
    similarity = Levenshtein.normalized_similarity(plain(prediction), plain(truth))
    neighbours = (
        prediction in severities
        and abs(severities.index(prediction) - severities.index(truth)) == 1
    )
    return max(similarity if similarity >= THRESHOLD else 0.0, NEIGHBOUR_CREDIT * neighbours)
