"""Read from English wording where an answer lies on its scale, and which way a question points.

An embedding cannot do either: to it, "never" is near "always", and "calm" near "nervous". A model
wrote the word lists.
"""

import math
import re
from collections.abc import Sequence

from fedmental.data.surveys.answers import answer_text, as_number, in_order, is_on_a_scale

_NOT_APPLICABLE = re.compile(r"not applicable|does not apply|^n/a\b|not eligible")
_OPENINGS = {
    0.5: r"maybe|possibly|unsure|(i'm |i am )?not sure|(i )?(don't|do not) know|some|sometimes",
    0.0: r"no|none|never|false|unchecked",
    1.0: r"yes|always|true|checked",
}
_NEGATION = re.compile(
    r"\b(not|no|never|nothing|nobody|none|cannot|without|unable|lack\w*|hardly|little|less|lost"
    r"|loss|trouble|difficult\w*|hard|problems?|poor\w*|badly)\b|n't\b"
)
_PLEASANT = re.compile(
    r"\b(good|well|happy|cheerful|glad|calm|relax\w*|rested|refreshed|fresh|energ\w*|active|hopeful"
    r"|optimis\w*|enjoy\w*|pleasure|interest(ed)?|satisf\w*|confiden\w*|comfortable|safe|secure"
    r"|supported|loved|worthwhile|positive|healthy|easy|willing|content|enthusias\w*|peace\w*"
    r"|useful|connected|focus\w*|concentrat\w*|cop(e|ing)|sleep(ing)?|asleep|forward|appetite)\b"
)
_UNPLEASANT = re.compile(
    r"\b(bad|sad\w*|unhappy|depress\w*|down|low|blue|miserable|nervous\w*|anxi\w*|tense|worr\w*"
    r"|afraid|fear\w*|scared|terrified|panic\w*|stress\w*|tired\w*|exhaust\w*|fatigue\w*|hopeless"
    r"|worthless|lonely|alone|isolated|irrita\w*|angry|upset|agitated|restless|dissatisf\w*|unsafe"
    r"|uncomfortable|negative|unwell|ill|pain\w*|insomnia|sleepless\w*|overwhelm\w*|reluctant)\b"
)


def is_not_applicable(answer: str) -> bool:
    """Whether an answer says that the question does not apply, as leaving it blank often does."""
    return bool(_NOT_APPLICABLE.search(answer_text(answer)))


def positions(answers: Sequence[str]) -> list[float]:
    """Place each answer from 0, the least, to 1, the most. One on no scale gets NaN."""
    texts = list(map(answer_text, answers))
    graded = [one for one in texts if is_on_a_scale(one) or as_number(one) is not None]
    graded = [one for one in graded if not is_not_applicable(one)]
    ordered = in_order(texts) or (in_order(graded) if len(graded) > 2 else None) or []
    placed = {text: at / max(len(ordered) - 1, 1) for at, text in enumerate(ordered)}
    return [placed.get(text, _by_opening(text)) for text in texts]


def _by_opening(text: str) -> float:
    found = (at for at, words in _OPENINGS.items() if re.match(rf"({words})\b", text))
    return next(found, math.nan)


def are_opposed(first: str, second: str) -> bool:
    """Whether two questions on one subject point opposite ways, as "calm" and "nervous" do."""
    (mood, is_denied), (other_mood, is_other_denied) = _reading(first), _reading(second)
    if mood and other_mood:
        return (mood != other_mood) != (is_denied != is_other_denied)
    return is_denied != is_other_denied and _without_negation(first) == _without_negation(second)


def _reading(wording: str) -> tuple[int, bool]:
    """Return 1 for a pleasant subject, -1 for an unpleasant one or 0, and whether it is denied."""
    text = _plain(wording)
    is_denied = bool(_NEGATION.search(text))
    if _UNPLEASANT.search(text.replace("wind down", "relax").replace("calm down", "calm")):
        # "Trouble with worry" and "cannot stop worrying" are still worry.
        return -1, bool(
            re.search(r"\b(not|no|never|without|free)\b|n't\b", text)
        ) and not re.search(r"\b(stop|control|shake|reason)\w*", text)
    return int(bool(_PLEASANT.search(text) or "wind down" in text)), is_denied


def _without_negation(wording: str) -> set[str]:
    words = re.findall(r"\w{3,}", _NEGATION.sub(" ", _plain(wording).replace("n't", " not")))
    return {word.rstrip("s") for word in words} - {"doe", "did", "can", "have", "ha", "are", "wa"}


def _plain(wording: str) -> str:
    """Lower the case, and take out asides such as "(when not treated)"."""
    return re.sub(r"\(.*?\)", "", wording.casefold().replace("\u2019", "'"))
