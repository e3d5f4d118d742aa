"""Guess what a column of an unknown survey is. A model wrote these English word lists."""

import re
from collections import Counter
from typing import Any

from fedmental.records.surveys.answers import YES_NO, as_number
from fedmental.records.surveys.schema import MAX_OUTCOME_ANSWERS
from fedmental.records.table import column_key

NO_ANSWER = frozenset(
    "refused|don't know|dont know|do not know|declined|no answer|not answered|missing|skipped"
    "|prefer not to say|prefer not to answer".split("|")
)
_ID = re.compile(
    r"(respondent|response|participant|subject|person|user|student|record|case)?id|seqn"
)
_IDENTIFYING = re.compile(
    r"\b(names?|surname|username|e ?mail|phone|telephone|address|ip|id|ssn|zip ?(code)?|post ?code"
    r"|postal|latitude|longitude|timestamp|date|birth\w*|born|dob|signature|initials)\b"
)
_DEMOGRAPHIC = re.compile(
    r"\b(age|how old|gender|sex|race|ethnic\w*|religion|nationality|citizenship|country|city|town"
    r"|county|region|province|territory|marital|married|orientation|occupation|profession"
    r"|(which|what|us) state)\b|^state$"
)
_EXPORT_METADATA = set(
    "status progress durationinseconds finished externalreference externaldatareference "
    "distributionchannel userlanguage responseset starttime completiontime unnamed0".split()
)
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}\b")
_LONGEST_ANSWER, _MOST_RATINGS = 120, 12
_ORDER = (
    "strongly disagree|disagree|somewhat disagree|never|not at all|none|normal|no|very low"
    "|very poor|poor|low|minimal|mild|rarely|a little|several days|fair|maybe|neutral"
    "|neither agree nor disagree|sometimes|medium|moderate|moderately severe|good"
    "|more than half the days|somewhat agree|often|high|severe|agree|very good|very often|very high"
    "|nearly every day|always|extremely severe|excellent|strongly agree|yes"
).split("|")


def is_id(name: str, counts: Counter[str]) -> bool:
    return bool(_ID.fullmatch(column_key(name))) and len(counts) > counts.total() / 20


def guess_answers(counts: Counter[str], is_outcome: bool) -> dict[str, Any] | None:
    """A question's `answers` or `number`, or None for free text."""
    spellings = {answer: {answer, *codes} for answer, codes in YES_NO.items()}
    others = counts.keys() - spellings["no"] - spellings["yes"]
    numbers = [as_number(text) for text in counts]
    if not others:
        return {"answers": "yes_no"}
    if None not in numbers:
        known = sorted(number for number in numbers if number is not None)
        if is_outcome and len(known) <= MAX_OUTCOME_ANSWERS:
            return {"answers": sorted(counts, key=float)}
        if all(map(float.is_integer, known)) and known[-1] - known[0] < _MOST_RATINGS:
            return {"answers": list(range(int(known[0]), int(known[-1]) + 1))}
        return {"number": ["-inf", "inf"]}
    numeric = sum(count for text, count in counts.items() if as_number(text) is not None)
    if not is_outcome and len(counts) > _MOST_RATINGS and numeric > 0.9 * counts.total():
        return {"number": ["-inf", "inf"]}  # A run then names each cell that is no number.
    listed = sum(text in _ORDER for text in counts)
    repeats = is_outcome or len(counts) - listed <= counts.total() / 2
    if len(counts) > MAX_OUTCOME_ANSWERS or max(map(len, counts)) > _LONGEST_ANSWER or not repeats:
        return None
    says_yes_or_no = any(text.isalpha() for text in counts.keys() - others)
    if says_yes_or_no and not any(as_number(text) for text in others):
        merged = {a: list(YES_NO[a]) for a in YES_NO if not spellings[a].isdisjoint(counts)}
        coding: dict[str, list[str]] = merged | {text: [] for text in others}
        return {"answers": {text: coding[text] for text in sorted(coding, key=_rank)}}
    return {"answers": sorted(counts, key=_rank)}


def _rank(answer: str) -> tuple[float, float, str]:
    if answer in _ORDER:
        return 0, _ORDER.index(answer), answer
    if number := re.search(r"-?\d+(\.\d+)?", answer):
        nudge = -0.5 if re.match("less|under|<", answer) else 0.5 * answer.startswith("more")
        return 1, float(number[0]) + nudge, answer
    return 2, 0, answer


def reason_to_drop(
    name: str, wording: str, counts: Counter[str], answers: dict[str, Any] | None
) -> str | None:
    texts = [
        " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text))).casefold()
        for text in (name, wording)
    ]
    if not counts:
        return "Empty."
    # "Does your country offer care?" is no demographic, and its answers show it.
    closed = len(wording.split()) > 4 and not counts.keys().isdisjoint({"yes", "no", "agree"})
    if column_key(name) in _EXPORT_METADATA or not wording or all(map(_DATE.match, counts)):
        return "Dates, row numbers and the survey tool's own columns."
    if not closed and any(map(_IDENTIFYING.search, texts)):
        return "Identifying."
    if not closed and any(map(_DEMOGRAPHIC.search, texts)):
        return "Demographic."
    if answers is None:
        return "Free text, which can identify people. A question with `text: true` would read it."
    return None
