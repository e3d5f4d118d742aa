"""Codes and words that usually mean that no answer was given. A model wrote these lists."""

import re
from collections import Counter

from fedmental.records.identity import SPREADSHEET_ERROR
from fedmental.records.surveys.answers import as_number
from fedmental.records.surveys.ordering import in_order

NO_ANSWER = frozenset(
    "refused|don't know|dont know|do not know|declined|no answer|not answered|missing|skipped"
    "|prefer not to say|prefer not to answer".split("|")
)
_NOT_ON_A_SCALE = NO_ANSWER | {".", "not applicable", "does not apply", "i don't know", "unknown"}
_HIGH_CODE = re.compile(r"[789]|66+|77+|88+|9+[6-9]")
_LOW_CODE = re.compile(r"-([1-9]|66+|77+|88+|9+[6-9])")


def likely_no_answers(counts: Counter[str], is_outcome: bool) -> list[str]:
    """Among words, "Don't know" is an answer like the others, unless those are a scale."""
    marks = [text for text in counts if text == "." or SPREADSHEET_ERROR.fullmatch(text)]
    words = sorted(_NOT_ON_A_SCALE.intersection(counts).union(marks))
    numbers = {text: as_number(text) for text in counts if text not in words}
    known = {text: number for text, number in numbers.items() if number is not None}
    if known and len(known) == len(numbers):
        return _codes(known) + words
    if words and not is_outcome and len(numbers) > 2 and in_order(numbers):
        return words
    return sorted([text for text in known if len(text) > 2 and _LOW_CODE.fullmatch(text)] + marks)


def _codes(numbers: dict[str, float]) -> list[str]:
    """Those that stand well apart from every other value."""
    suspects = [text for text in numbers if _HIGH_CODE.fullmatch(text) or _LOW_CODE.fullmatch(text)]
    others = [number for text, number in numbers.items() if text not in suspects]
    if len(others) < 2:
        return []
    low, high = min(others), max(others)
    codes = []
    for text in sorted(suspects, key=lambda one: abs(numbers[one])):
        code = numbers[text]
        if code < 0:
            # -1, 0, 1 is a scale.
            is_apart = (low >= 0 and (code < low - 1 or high > 2)) or code < 5 * min(low, -high)
        else:
            is_apart = high <= (min(code - 2, 5) if code < 10 else code * 0.6)
        if is_apart:
            codes.append(text)
        elif code > 0:
            high = max(high, code)
    return sorted(codes, key=numbers.__getitem__)
