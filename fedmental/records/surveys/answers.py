"""One spelling for an answer or a column name, however it was typed or saved."""

import re
import unicodedata

from fedmental.records.table import cell_text

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?", "-"}
YES_NO = {"no": ["n", "false", "0"], "yes": ["y", "true", "1"]}

_NUMBER = re.compile(r"[+-]?(\d{1,15}([.,]\d{0,20})?|[.,]\d{1,20})(e[+-]?\d{1,2})?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")  # 1,234 may be a thousand, or may be one.
_PUNCTUATION = str.maketrans("\u2018\u2019\u2013\u2014\u2212", "''---")


def plain(cell: object) -> str:
    text = unicodedata.normalize("NFKC", cell_text(cell)).translate(_PUNCTUATION)
    return " ".join(text.casefold().split())


def answer_text(cell: object) -> str:
    """`Yes` and `'yes'` are one answer, as are `5`, `5.0` and `5,0`."""
    text = plain(cell)
    if len(text) > 1 and text[0] == text[-1] == "'":
        text = text[1:-1].strip()
    number = as_number(text)
    return text if number is None else f"{number + 0.0:.15g}"


def as_number(text: str) -> float | None:
    if not _NUMBER.fullmatch(text) or _THOUSANDS.fullmatch(text):
        return None
    return float(text.replace(",", "."))


def shown(text: str) -> str:
    """In a shifted row the value may be somebody's free text, which no message may quote."""
    return repr(text) if len(text) <= 30 and text.count(" ") < 4 else "(a phrase, not shown)"
