"""One spelling for an answer, however it was typed or saved."""

import re

from fedmental.records.headers import plain

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?", "-"}
YES_NO = {"no": ["n", "false", "0"], "yes": ["y", "true", "1"]}

_NUMBER = re.compile(r"[+-]?(\d{1,15}([.,]\d{0,20})?|[.,]\d{1,20})(e[+-]?\d{1,2})?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")  # 1,234 may be a thousand, or may be one.
_GROUPED_BY_COMMAS = re.compile(r"[+-]?[1-9]\d{0,2}((,\d{3}){1,4}\.\d{1,20}|(,\d{3}){2,4})")
_GROUPED_BY_POINTS = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3}){1,4},\d{1,20}")


def answer_text(cell: object) -> str:
    """`Yes` and `'yes'` are one answer, as are `5`, `5.0` and `5,0`."""
    text = plain(cell)
    if len(text) > 1 and text[0] == text[-1] == "'":
        text = text[1:-1].strip()
    number = as_number(text)
    return text if number is None else f"{number + 0.0:.15g}"


def as_number(text: str) -> float | None:
    if _GROUPED_BY_COMMAS.fullmatch(text):
        return float(text.replace(",", ""))
    if _GROUPED_BY_POINTS.fullmatch(text):
        return float(text.replace(".", "").replace(",", "."))
    if not _NUMBER.fullmatch(text) or has_doubtful_comma(text):
        return None
    return float(text.replace(",", "."))


def has_doubtful_comma(text: str) -> bool:
    return bool(_THOUSANDS.fullmatch(text))


def with_decimal_point(text: str) -> str:
    """For a file with semicolons, which spreadsheets write where the comma is the decimal mark."""
    return answer_text(text.replace(",", ".")) if has_doubtful_comma(text) else text
