"""Give a drafted column the wording and the answers that a codebook has for it."""

import re
from collections import Counter
from typing import Any

from fedmental.records.surveys.answers import MISSING, YES_NO, answer_text, as_number
from fedmental.records.surveys.codebook import Entry
from fedmental.records.surveys.draft import Column
from fedmental.records.surveys.guessing import guess_answers
from fedmental.records.surveys.no_answers import NO_ANSWER

_MOST_STEPS = 10
_NUMBER = r"(-?\d+(?:\.\d+)?)"
_RANGE = re.compile(rf"{_NUMBER} ?(?:to|-|\.\.) ?{_NUMBER}")
_END = re.compile(rf"{_NUMBER}(?: \(.*\))?")  # Such as `80 (80 or more)`.


def describe(column: Column, entry: Entry) -> None:
    column.wording = (entry.label or entry.question or column.wording)[:500]
    column.question = entry.question
    labels = {}
    for code, label in (map(answer_text, pair) for pair in entry.answers):
        if label not in NO_ANSWER | MISSING:
            labels[code] = label
        elif code != label:
            # The column's own, because 7 may be a true answer in the next one.
            column.missing.append(code)
            del column.counts[code]
    column.kind = guess_answers(column.counts, column.is_outcome)
    if not labels:
        return
    kind = _number(column, labels) or _answers(column, labels)
    if kind is None:
        column.comments.append(
            "The file has answers that the codebook lacks, so these are guesses."
        )
        return
    column.kind = kind
    column.is_described = True
    if "answers" in kind:
        labelled = Counter[str]()
        for text, count in column.counts.items():
            labelled[labels.get(text, text)] += count
        column.counts = labelled


def _number(column: Column, labels: dict[str, str]) -> dict[str, Any] | None:
    if column.is_outcome or not any(map(_RANGE.fullmatch, labels)):
        return None
    ends: list[float] = []
    for code in labels:
        match = _RANGE.fullmatch(code) or _END.fullmatch(code)
        if not match:
            return None
        ends += map(float, match.groups())
    low = min(ends)
    high = max(ends)
    numbers = map(as_number, column.counts)
    if low == high or not all(one is not None and low <= one <= high for one in numbers):
        return None
    return {"number": [int(end) if end.is_integer() else end for end in (low, high)]}


def _answers(column: Column, labels: dict[str, str]) -> dict[str, Any] | None:
    if not column.counts.keys() <= {*labels, *labels.values()}:
        labels = _with_unlabelled_steps(labels)
    if not column.counts.keys() <= {*labels, *labels.values()}:
        return None
    if column.counts.keys() <= YES_NO.keys() <= labels.keys():
        return {"answers": "yes_no"}
    coding: dict[str, list[str]] = {}
    for code, label in labels.items():
        codes = coding.setdefault(label, [])
        if code != label:
            codes.append(code)
    if coding.keys() == YES_NO.keys():
        coding = {answer: coding[answer] for answer in YES_NO}
    return {"answers": coding if any(coding.values()) else list(coding)}


def _with_unlabelled_steps(labels: dict[str, str]) -> dict[str, str]:
    """A rating often has words for its two ends only."""
    if len(labels) < 2 or not all(re.fullmatch(r"-?\d{1,2}", code) for code in labels):
        return labels
    codes = sorted(map(int, labels))
    if codes[-1] - codes[0] > _MOST_STEPS:
        return labels
    steps = map(str, range(codes[0], codes[-1] + 1))
    return {code: labels.get(code, code) for code in steps}
