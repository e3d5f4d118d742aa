"""Read from English wording where an answer lies on its scale, and what unit a number is in.

An embedding cannot do either: to it, "never" is near "always", and "minutes" near "hours".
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
_DAYS = {"day|night": 1, "week": 7, "fortnight": 14, "month": 30.44, "year|yr|annum": 365.25}
_UNITS: dict[str, dict[str, float]] = {
    "time": {"second|sec": 1 / 86400, "minute|min": 1 / 1440, "hour|hr": 1 / 24, **_DAYS},
    "mass": {"gram": 0.001, "pound|lb": 0.45359237, "kilo|kilogram|kg": 1},
    "length": {
        "centimet(re|er)|cm": 0.01,
        "inch|inche": 0.0254,
        "foot|feet|ft": 0.3048,
        r"met(re|er)|(?<=\()m": 1,
        "kilomet(re|er)|km": 1000,
        "mile": 1609.344,
    },
}
_ADVERBS = {"daily": "day", "nightly": "night", "weekly": "week", "monthly": "month"}
_ADVERBS |= {"yearly": "year", "annual": "year", "annually": "year"}
_PERIOD = re.compile(
    r"(?:\b(?:per|an?|each|every|last|past|typical|usual|average|at)\s+|/\s*)"
    rf"(\d+ |two )?({'|'.join(_DAYS)})(?(1)s?)\b"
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


def names_a_unit(wording: str) -> bool:
    """Whether a number is an amount of time, mass or length."""
    return _measure(wording)[0] is not None


def unit_factor(wording: str, other: str) -> float:
    """Return what turns a number into another question's unit: 1 unless both wordings name theirs.

    From "minutes a day" to "hours per week" it is 7 / 60.
    """
    (kind, size, days), (other_kind, other_size, other_days) = _measure(wording), _measure(other)
    factor = size / other_size if kind and kind == other_kind else 1.0
    return factor * (other_days / days if days and other_days else 1.0)


def _measure(wording: str) -> tuple[str | None, float, float | None]:
    """Return the kind and size of a wording's one unit, and the days that it is counted over."""
    text = re.sub(r"[a-z]+", lambda word: _as_period(word[0]), wording.casefold().replace("_", " "))
    # In "over the last 2 weeks, how many hours a day", the shorter period is the rate's.
    periods = [
        float(count.replace("two", "2") or 1) * days
        for count, name in _PERIOD.findall(text)
        for names, days in _DAYS.items()
        if name in names.split("|")
    ]
    text = re.sub(r"\d+[ -]\w+", " ", _PERIOD.sub(" ", text))
    units = [
        (kind, size)
        for kind, sizes in _UNITS.items()
        for names, size in sizes.items()
        if re.search(rf"\b({names})s?\b", text)
    ]
    kind, size = units[0] if len(units) == 1 else (None, 1.0)
    return kind, size, min(periods, default=None)


def _as_period(word: str) -> str:
    return f"per {_ADVERBS[word]}" if word in _ADVERBS else word
