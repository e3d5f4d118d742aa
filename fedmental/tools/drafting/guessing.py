"""Count each column's answers, and guess what the column is. A model wrote the word lists."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedmental.config.settings import DataSettings
from fedmental.data.columns import could_identify
from fedmental.data.corpus import Notes
from fedmental.data.headers import cell_text, plain
from fedmental.data.surveys.answers import (
    MISSING,
    YES_NO,
    as_number,
    in_order,
    is_on_a_scale,
)
from fedmental.data.surveys.schema import MAX_OUTCOME_ANSWERS
from fedmental.data.surveys.sheet import Previews, Sheet, open_sheet
from fedmental.data.surveys.values import Mark, decimal_marks, thousands_mark, value_of
from fedmental.errors import InputError

IDENTIFYING = "Identifying."
TOOLS_OWN = "Dates, row numbers and the survey tool's own columns."
DESIGN = "Sampling weights, strata and clusters, which describe the survey and not the person."
DEMOGRAPHIC = "Demographic."
FREE_TEXT = "Free text, which can identify people. A question with `text: true` would read it."

_IDENTIFYING = re.compile(
    r"\b(names?|surname|username|e ?mail|address|ip|id|ssn|zip ?(code)?|post ?code|postal|street"
    r"|latitude|longitude|timestamp|date|birth\w*|born|dob|signature|initials|serial|passport|mrn"
    r"|imei|uuid|url|seqn|(student|staff|employee|patient|participant|record|account|insurance|nhs"
    r"|registration|roll|case|card|room|house|security|reference) (number|no|nr|num|code))\b"
)
_QUANTITY = re.compile(
    r"\b(how (many|much|often|long)|number of|nights|days|hours|minutes|times|(dai|week|month)ly)\b"
)
_PHONE = re.compile(r"\b(\w*phone|mobile|cell|tel|fax|whats ?app|contact)\b")
_DEMOGRAPHIC = re.compile(
    r"\b(age|how old|gender|sex|race|ethnic\w*|religion|nationality|citizenship|country|city|town"
    r"|county|region|province|territory|marital|married|orientation|occupation|profession"
    r"|(which|what|us) state|sexo|sexe|sesso|geschlecht|geslacht|g[e\u00e9]nero|edad|idade|et\u00e0"
    r"|\u00e2ge|leeftijd|raza|ra\u00e7a|etnia|estado civil|nacionalidad"
    r"|religi\u00f3n)\b|^(state|alter)$"
)
_IDENTITY = re.compile(
    r"^(are you|do you (identify|consider yourself|describe yourself)|is the respondent|)"
    r"( as)?( an?| of)? ?"
    r"(trans|transgender|non ?binary|lgbt\w*|gay|lesbian|bisexual|hispanic|latin[oax]|indigenous)\b"
)
_DESIGN = re.compile(
    r"^(wt\w*(\dyr|prp)\w*|wtdr\w+|sdmv\w+|sddsrvyr|ridstatr|psu|v?psu\w*|strat(um|a)\w*|ststr|verep"
    r"|vestr\w*|\w*(llcp|final|anal|pers|sample?|rep|psp|design|svy)(wt|wgt|wght)\w*|wtfa\w*|[pd]weight"
    r"|wgt\d*)$|\b(sampl(e|ing)|survey|design|replicate|exam|interview|analysis) (weights?|unit)\b"
    r"|\bpseudo (psu|stratum)\b"
)
_PLACE_OR_TIME = re.compile(r"\b(lat(itude)?|lon(g|gitude)?|lng|date|timestamp|dob|id|ip)\b")
_DECIMAL = re.compile(r"-?\d{0,6}[.,]\d+(e-\d+)?|-?\de-\d+")
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}\b")
_CHECKED = {"no": ["unchecked"], "yes": ["checked"]}
_LONGEST_ANSWER, _MOST_RATINGS = 120, 12
_FEWEST_TO_TELL = 10


@dataclass(frozen=True)
class Tally:
    """The counts of each column's values in one file.

    `counts` are of answers, and `cells` of the `plain` cells, blank ones included. `marks` has
    each column's mark of thousands, and whether that is sure.
    """

    sheet: Sheet
    counts: list[Counter[str]]
    cells: list[Counter[str]]
    invalid_if: dict[str, list[str]]
    marks: list[tuple[Mark | None, bool]]

    @property
    def dated(self) -> list[int]:
        """The positions of the columns that hold only dates."""
        return [at for at, own in enumerate(self.counts) if own and all(map(_DATE.match, own))]


def tally_file(file: Path, expected: Sequence[str], settings: DataSettings, notes: Notes) -> Tally:
    """Read a survey file, and count each column's values. Preview rows are left out."""
    with open_sheet(file, expected, settings, notes) as sheet:
        previews = Previews(sheet)
        preview_count = 0
        written = [Counter[str]() for _ in sheet.names]
        for _, row in sheet.rows:
            if previews.include(row):
                preview_count += 1
                continue
            for seen, cell in zip(written, row, strict=False):
                seen[cell if isinstance(cell, str) else cell_text(cell)] += 1
    if preview_count:
        notes.warnings.append(
            f"{file.name}: {preview_count:,} rows are previews or tests of the survey, or are "
            "marked as spam or synthetic. The draft's `invalid_if` leaves them out."
        )
    cells = [Counter[str]() for _ in sheet.names]
    for own, seen in zip(cells, written, strict=True):
        for cell, count in seen.items():
            own[plain(cell)] += count
    decimals = {mark for own in cells for mark in decimal_marks(own)}
    marks = [thousands_mark(own, decimals, sheet.has_decimal_commas) for own in cells]
    counts = [_answers(own, mark) for own, (mark, _) in zip(cells, marks, strict=True)]
    if not any(counts):
        raise InputError(f"{file}: has no rows below the header. Give the survey's answers.")
    return Tally(sheet, counts, cells, previews.invalid_if, marks)


def _answers(cells: Counter[str], thousands: Mark | None) -> Counter[str]:
    missing = MISSING - {"-"} if "+" in cells else MISSING
    counts = Counter[str]()
    for cell, count in cells.items():
        text = value_of(cell, thousands)
        if text not in missing:
            counts[text] += count
    return counts


def guess_answers(
    counts: Counter[str], is_outcome: bool, most: int = MAX_OUTCOME_ANSWERS
) -> dict[str, Any] | None:
    """Guess a question's `answers` or `number` from its values. Returns None for free text."""
    spellings = {answer: {answer, *codes} for answer, codes in YES_NO.items()}
    others = counts.keys() - spellings["no"] - spellings["yes"]
    numbers = [as_number(text) for text in counts]
    if not others:
        return {"answers": "yes_no"}
    if counts.keys() <= {"checked", "unchecked"}:
        return {"answers": {answer: list(codes) for answer, codes in _CHECKED.items()}}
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
    if len(counts) > most or max(map(len, counts)) > _LONGEST_ANSWER:
        return None
    unusual = sum(not is_on_a_scale(text) for text in counts)
    if not is_outcome and unusual > counts.total() / 2:
        return None
    says_yes_or_no = any(text.isalpha() for text in counts.keys() - others)
    if says_yes_or_no and not any(as_number(text) for text in others):
        merged = {a: list(YES_NO[a]) for a in YES_NO if not spellings[a].isdisjoint(counts)}
        coding: dict[str, list[str]] = merged | {text: [] for text in others}
        return {"answers": {text: coding[text] for text in _ordered(list(coding))}}
    return {"answers": _ordered(list(counts))}


def _ordered(answers: list[str]) -> list[str]:
    """Sort answers on a scale. If none has them all, those on one come first, then the rest."""
    graded = in_order(answers) or in_order(list(filter(is_on_a_scale, answers))) or []
    return graded + sorted(set(answers) - set(graded))


def reason_to_drop(
    name: str, wording: str, counts: Counter[str], answers: dict[str, Any] | None
) -> str | None:
    """Return why a column should not be a question, or None if it should be one."""
    texts = [
        " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text))).casefold()
        for text in (name, wording)
    ]
    if not counts:
        return "Empty."
    if not wording or all(map(_DATE.match, counts)):
        return TOOLS_OWN
    if any(map(_DESIGN.search, texts)):
        return DESIGN
    # "Does your country offer care?" is no demographic, and its answers show it.
    closed = len(wording.split()) > 4 and not counts.keys().isdisjoint({"yes", "no", "agree"})
    closed |= not counts.keys().isdisjoint({"sometimes", "often", "strongly agree", "not at all"})
    closed &= answers is not None
    is_long_choice = len(wording.split()) > 12 and "answers" in (answers or {})
    is_measured = sum(map(is_decimal, counts)) > len(counts) / 2
    is_amount = all(len(text) < 5 for text in counts) or (in_order(list(counts)[:30]) and answers)
    if is_measured:
        if any(map(_PLACE_OR_TIME.search, texts)):
            return IDENTIFYING
    elif _look_identifying(counts):
        return IDENTIFYING
    elif not (closed or is_long_choice or _is_quantity(texts, counts, answers)):
        is_phone = any(map(_PHONE.search, texts)) and (not is_amount or _has_long_numbers(counts))
        if is_phone or any(map(_IDENTIFYING.search, texts)):
            return IDENTIFYING
    if any(map(_IDENTITY.search, texts)) or (not closed and any(map(_DEMOGRAPHIC.search, texts))):
        return DEMOGRAPHIC
    return FREE_TEXT if answers is None else None


def _is_quantity(texts: list[str], counts: Counter[str], answers: dict[str, Any] | None) -> bool:
    """Whether a column asks how much, as `Nights spent on the street` does, and gets amounts."""
    usual = sum(
        count
        for text, count in counts.items()
        if len(text) < 4 or (not text.isdecimal() and is_on_a_scale(text))
    )
    return bool(answers) and usual > 0.8 * counts.total() and any(map(_QUANTITY.search, texts))


def is_decimal(text: str) -> bool:
    """Whether a value is a number with a fraction, whose many digits identify nobody."""
    return bool(_DECIMAL.fullmatch(text))


def _has_long_numbers(counts: Counter[str]) -> bool:
    return any(re.search(r"^[\d ()+-]{5,}$", text) for text in counts)


def _look_identifying(counts: Counter[str]) -> bool:
    """Whether the values are addresses, phone numbers or serial numbers."""
    if (
        sum(
            count for text, count in counts.items() if could_identify(text) and not is_decimal(text)
        )
        > counts.total() / 3
    ):
        # A few round sums, such as incomes, are no phone numbers.
        return not all(text.endswith("000") for text in counts)
    if len(counts) < _FEWEST_TO_TELL or len(counts) < 0.8 * counts.total():
        return False
    if all(re.fullmatch(r"[a-z#]{1,12}[-_ ]?\d[\w-]*", text) for text in counts):
        return True
    if not all(text.isdecimal() and len(text) < 20 for text in counts):
        return False
    numbers = list(map(int, counts))
    is_unique = len(numbers) == counts.total() >= 2 * _FEWEST_TO_TELL
    if is_unique and max(numbers) - min(numbers) < 2 * len(numbers):
        return True
    is_round = sum(text.endswith("0") for text in counts) > len(counts) / 2
    return len(set(map(len, counts))) == 1 and min(numbers) >= 10_000 and not is_round
