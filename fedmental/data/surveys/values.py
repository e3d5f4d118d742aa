"""Read what a column's values stand for, and say where the file does not settle it.

Drafts, tables, regressions and groups all read a column here. A model wrote the word lists.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median
from typing import Literal

from fedmental.data.columns import SPREADSHEET_ERROR
from fedmental.data.surveys.answers import (
    MISSING,
    NOT_ON_A_SCALE,
    REFUSALS,
    answer_text,
    as_number,
    has_doubtful_comma,
    in_order,
    numbered,
    without_thousands,
)

Mark = Literal[",", "."]
_Verdict = Literal["answer", "code", "doubt"]

ZERO = re.compile(r"none|zero|never|not at all|no (days?|times?|hours?|drinks?|children)")
_HIGH_CODE = re.compile(r"[789]|66+|77+|88+|9+[6-9]")
_LOW_CODE = re.compile(r"-([1-9]|66+|77+|88+|9+[6-9])")
_ACCOUNTING = re.compile(r"\([\d.,]+\)|[\d.,]+-")  # Negative numbers, as `(3)` or `3-`.
_CODE = re.compile(r"^[+-]?\d+ ?[=:.(-] ?|\)$")  # Around a label, as in `9 (refused)`.
_COUNT = re.compile(r"how many|number of|\b(days|nights|times|hours|count|children|visits)\b")
_DAYS_A_WEEK = re.compile(r"\b(days|nights)\b.*\b(week|wk|7 days)\b")
_AGE = re.compile(r"\b(age|how old)\b")
_SIGNED = re.compile(r"\b(change|diff(erence)?|delta|gain|balance|net|gap|cent(e?red)|z)\b")
_SHORT_FOR = {"f": "female", "m": "male", "y": "yes", "n": "no"}
_MANY = 10  # People at the end of a range, which then does not merely thin out.
_FEWEST_STEPS, _FEWEST_PEOPLE = 5, 20
_WILD = 3  # A gap of this many times the range of all the nearer numbers.


@dataclass
class Reading:
    """A column's answers, once `missing` is set aside and `read_as` is applied.

    `doubts` are the guesses behind it that the file does not settle, and `doubted` their values.
    """

    counts: Counter[str]
    missing: list[str] = field(default_factory=list)
    read_as: dict[str, str] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)
    doubted: list[str] = field(default_factory=list)

    @property
    def numbers(self) -> dict[str, float]:
        """The answers that are numbers."""
        return {text: number for text in self.counts if (number := as_number(text)) is not None}

    def set_aside(self, texts: Iterable[str]) -> None:
        """Read these values as no answer."""
        for text in list(texts):
            self.missing.append(text)
            del self.counts[text]

    def replace(self, text: str, meant: str) -> None:
        """Read one value as another."""
        self.read_as[text] = meant
        self.counts += Counter({meant: self.counts.pop(text, 0)})

    def doubt(self, texts: Collection[str], cause: str) -> None:
        """Record that these values, if there are any, rest on a guess."""
        if texts:
            self.doubts.append(f"{shown(texts)} {cause}")
            self.doubted += texts


def shown(texts: Iterable[str]) -> str:
    """List values for a message. A long number may be a date of birth, so it is not quoted."""
    return ", ".join(
        f"a number of {len(text.lstrip('-'))} digits"
        if re.fullmatch(r"-?\d{5,}", text) and len(set(text.lstrip("-"))) > 2
        else text
        for text in texts
    )


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return the marks that some `plain` cell can only be using for decimals."""
    marks = set()
    for cell in cells:
        if found := re.fullmatch(r"[+-]?[\d.,]*([.,])\d+", cell):
            mark, other = found[1], ",."[found[1] == ","]
            if without_thousands(cell, mark) == cell and as_number(cell) is not None:
                marks.add(mark)
            elif cell.count(mark) > 1 and as_number(cell) is not None:
                marks.add(other)
    return marks


def thousands_mark(
    cells: Counter[str], elsewhere: Collection[str] = (), has_semicolons: bool = False
) -> tuple[Mark | None, bool]:
    """Return the mark of thousands, if a column has cells such as `1,234`, and whether it is sure.

    The column's other cells decide, then the decimal marks `elsewhere` in the file.
    """
    own = decimal_marks(cells)
    wholes = [int(cell) for cell in cells if re.fullmatch(r"[1-9]\d{0,14}", cell)]
    marks: tuple[tuple[Mark, Mark], ...] = ((",", "."), (".", ","))
    for mark, other in marks:
        marked = [cell for cell in cells if without_thousands(cell, mark) != cell]
        if not marked:
            continue
        as_decimals: Mark | None = "." if mark == "," else None
        if own:
            return as_decimals if mark in own else mark, True
        heads = [abs(int(cell.split(mark)[0])) for cell in marked]
        # Beside 950, 1,200 is no fraction. Decimals that end in 0 would write 950 as 950,000.
        wholes = [one for one in wholes if not _HIGH_CODE.fullmatch(str(one))]
        is_padded = any(cell.endswith("0") for cell in marked)
        if wholes and 100 <= max(wholes) < 1000 and (is_padded or median(wholes) > 10 * max(heads)):
            return mark, True
        if set(elsewhere) == {other}:
            return mark, True
        # With no other value to go by, 14.180 may be an income as well as a measurement.
        is_open = mark == "." and (not wholes or (is_padded and max(wholes) < 1000))
        if mark in elsewhere or (has_semicolons == (mark == ",") and not is_open):
            return as_decimals, True
        return mark, mark == "," and all(cell.endswith("00") for cell in marked)
    return None, True


def value_of(cell: str, thousands: str | None) -> str:
    """Normalise a `plain` cell of a column that has this mark of thousands."""
    text = answer_text(without_thousands(cell, thousands) if thousands else cell)
    is_decimal = thousands == "." and has_doubtful_comma(text)
    return answer_text(text.replace(",", ".")) if is_decimal else text


def read_values(
    counts: Counter[str], wording: str = "", is_outcome: bool = False, known: Collection[str] = ()
) -> Reading:
    """Find a column's no-answer codes, and the words that stand for its other values.

    `known` are values that a label shows to be answers. "Don't know" is no answer beside numbers, a
    scale or an outcome's two answers. Among other words it is an ordinary answer.
    """
    reading = Reading(Counter({text: n for text, n in counts.items() if text not in MISSING}))
    if "+" in counts and "-" in counts:
        reading.counts["-"] = counts["-"]
    marks = (text for text in counts if text in (".", "<na>") or SPREADSHEET_ERROR.fullmatch(text))
    refusals = sorted(REFUSALS.intersection(counts).union(marks))
    reading.set_aside(text for text in refusals if text in reading.counts)
    for short, word in _SHORT_FOR.items():
        if short in counts and word in counts:
            reading.replace(short, word)
    unknown = sorted(text for text in reading.counts if _CODE.sub("", text) in NOT_ON_A_SCALE)
    numbers = reading.numbers
    words = [text for text in reading.counts if text not in numbers and text not in unknown]
    if len(numbers) > 1 and _read_as_numbers(reading, words):
        words = []
    if numbers and not words:
        reading.set_aside(unknown)
        _find_codes(reading, " ".join(re.findall(r"[^\W_]+", wording.casefold())), known)
        wild = wild_numbers(reading.counts)
        reading.doubt(wild, "is very far from the other numbers, and is under `missing`")
        reading.set_aside(wild)
        return reading
    answers = [*words, *numbers]
    if len(answers) == 2 if is_outcome else len(answers) > 2 and in_order(answers):
        reading.set_aside(unknown)
    reading.set_aside(text for text in numbers if len(text) > 2 and _LOW_CODE.fullmatch(text))
    return reading


def _read_as_numbers(reading: Reading, words: list[str]) -> bool:
    """Read `None` and `10 - Fully` as the numbers that they are, if a column has no other words."""
    meant = {word: _number_in(word) for word in words}
    if None in meant.values():
        return False
    numbers = [one for one in reading.numbers.values() if one >= 0] or [0]
    # Python writes a gap as `None`. Beside a 0, or ages from 18, it may well be one.
    is_sure = 0 < min(numbers) <= max(2, median(numbers) / 4)
    for word, number in meant.items():
        if ZERO.fullmatch(word) and not is_sure and (word == "none" or min(numbers)):
            reading.doubt([word], "may mean 0 or no answer, and `read_as` makes it 0")
        if _ACCOUNTING.fullmatch(word) and sum(map(bool, map(_ACCOUNTING.fullmatch, words))) == 1:
            reading.doubt([word], "may or may not be negative, and `read_as` makes it so")
        reading.replace(word, answer_text(number))
    return True


def _number_in(word: str) -> float | None:
    if _ACCOUNTING.fullmatch(word):
        return as_number(f"-{word.strip('()-')}")
    return 0.0 if ZERO.fullmatch(word) else numbered(word)


def _find_codes(reading: Reading, wording: str, known: Collection[str]) -> None:
    """Set aside the usual no-answer codes that stand apart, from the nearest outwards."""
    numbers = reading.numbers
    people = {number: reading.counts[text] for text, number in numbers.items()}
    suspects = {
        text: number
        for text, number in numbers.items()
        if text not in known and (_HIGH_CODE.fullmatch(text) or _LOW_CODE.fullmatch(text))
    }
    rest = [number for text, number in numbers.items() if text not in suspects]
    if len(rest) < 2 and not (rest and any(abs(one) > 9 for one in suspects.values())):
        return
    for text in sorted(suspects, key=lambda one: abs(suspects[one])):
        code = suspects[text]
        verdict = (_high_code if code > 0 else _low_code)(code, rest, people, wording)
        if verdict == "answer":
            rest.append(code)
            continue
        reading.set_aside([text])
        if verdict == "doubt":
            reading.doubt([text], "may be an answer or a code, and is under `missing`")
    if _AGE.search(wording) and not _SIGNED.search(wording) and median(rest) > _MANY:
        reading.set_aside(text for text, number in reading.numbers.items() if number < 0)


def _is_full(end: float, people: dict[float, int]) -> bool:
    """Whether so many gave the last value of a range that the scale must end there."""
    return people[end] >= max(min(_MANY, sum(people.values()) / 10), 3)


def _stands_apart(code: float, rest: list[float], people: dict[float, int]) -> bool:
    """Whether a code lies over a step beyond the rest, which do not thin out towards it."""
    end = max(rest) if code > 0 else min(rest)
    step = min((b - a for a, b in pairwise(sorted(rest))), default=1)
    gap = abs(code) - end * (1 if code > 0 else -1)
    return gap >= 2 and gap > step and (_is_full(end, people) or people[code] > people[end] + 1)


def _high_code(code: float, rest: list[float], people: dict[float, int], wording: str) -> _Verdict:
    low, high = min(rest), max(rest)
    gap = code - high
    if code > 9:
        if high <= 0.4 * code:
            # Some surveys write "none" as 88, and then have no 0.
            may_be_zero = set(f"{code:.0f}") == {"8"} and low == 1 and high > _MANY
            may_be_true = people[code] == 1 and high > code / 4 and not _is_full(high, people)
            return (
                "doubt"
                if may_be_zero or may_be_true or people[code] > sum(people.values()) / 2
                else "code"
            )
        below = sum(people[one] for one in rest if one > high - gap)
        is_apart = high <= 0.6 * code or (gap > 5 and below > _MANY and people[code] > 1)
        return "doubt" if is_apart else "answer"
    if gap < 2 or any(not one.is_integer() for one in rest) or not -3 <= low <= 1:
        is_apart = _stands_apart(code, rest, people) if low < 0 else gap >= 4
        return "doubt" if is_apart else "answer"
    if _DAYS_A_WEEK.search(wording):
        return "code" if code > 7 else "answer"
    if not _is_full(high, people):
        is_tail = people[code] <= people[high] + 1 and (gap < 4 or _COUNT.search(wording))
        return "answer" if is_tail else "code" if high <= 3 and code == 9 else "doubt"
    if _COUNT.search(wording):
        return "answer" if gap == 2 and 9 not in people else "doubt"
    return "code" if (high <= 7 and 9 in people) or (low == 1 and high <= 4) else "doubt"


def _low_code(code: float, rest: list[float], people: dict[float, int], wording: str) -> _Verdict:
    low, high = min(rest), max(rest)
    gap = low - code
    unless_apart: _Verdict = (
        "doubt" if code <= -7 and _stands_apart(code, rest, people) else "answer"
    )
    if code < -9:
        return "code" if low >= 0 or code < 3 * min(low, -high) else unless_apart
    if gap <= 0 or -high == min(people):  # The last has two like poles.
        return "answer"
    if _SIGNED.search(wording):
        return unless_apart
    if low < 0:
        return "code" if gap >= 3 and _is_full(low, people) else unless_apart
    if gap > 2 or low > 0 or _COUNT.search(wording) or _AGE.search(wording):
        return "code"
    depth = next(step for step in range(1, len(people) + 2) if code - step not in people)
    goes_on = gap == 1 and (high <= 2 or depth > 3 or (depth > 1 and high <= 4 * depth))
    return "answer" if goes_on or min(rest) < 0 else "doubt"


def wild_numbers(counts: Counter[str]) -> list[str]:
    """Return the numbers beyond a gap far wider than all the rest, such as an age of 329.

    A skewed amount thins out gradually, and has no such gap.
    """
    given = sorted((number, text) for text in counts if (number := as_number(text)) is not None)
    each = [at for at, (_, text) in enumerate(given) for _ in range(counts[text])]
    if len(each) < _FEWEST_PEOPLE:
        return []
    first, last = each[len(each) // 4], each[-1 - len(each) // 4]
    while True:
        span = given[last][0] - given[first][0]
        below = given[first][0] - given[first - 1][0] if first else float("inf")
        above = given[last + 1][0] - given[last][0] if last + 1 < len(given) else float("inf")
        reach = span * _WILD * (1 if last - first >= _FEWEST_STEPS else _MANY)
        size = max(abs(given[first][0]), abs(given[last][0]))
        if min(below, above) > (max(reach, size / 2) if span else 1e300):
            return [text for _, text in [*given[:first], *given[last + 1 :]]]
        first, last = (first - 1, last) if below < above else (first, last + 1)
