"""Normalise cells and column names, and find the header among a table's first rows."""

import html
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

HEADER_SEARCH_ROWS = 100

Row = tuple[int, Sequence[Any]]

_PUNCTUATION = str.maketrans("\u2018\u2019\u2013\u2014\u2212", "''---")
_BREAK = re.compile(r"</?(br|p|div|li|tr|td|h\d)\b[^<>]*>", re.IGNORECASE)
_TAG = re.compile(r"</?[a-z][a-z0-9:]*(\s[^<>]*=[^<>]*)?\s*/?>|<!--.*?-->|\*\*", re.IGNORECASE)
# Qualtrics' second row spells these out, and has the questions' wording.
_QUALTRICS_LABELS = {"startdate", "enddate", "responseid", "recordeddate", "ipaddress"}
_SURVEYMONKEY_NAMES = {"respondentid", "collectorid"}
SURVEYMONKEY_FILLERS = {"response", "openendedresponse"}


def cell_text(cell: object) -> str:
    """Return a cell as stripped text. None and NaN become empty, and the float 5.0 becomes `5`."""
    if type(cell) is str and cell.isascii():  # Nearly every cell, several times each.
        return cell.strip()
    if cell is None or cell != cell:  # NaN is how Parquet writes a gap
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return unicodedata.normalize("NFC", str(cell)).strip()


def plain(cell: object) -> str:
    """Normalise a cell for comparison: lower case, single spaces, ASCII apostrophes and dashes."""
    text = unicodedata.normalize("NFKC", cell_text(cell)).translate(_PUNCTUATION)
    return " ".join(text.casefold().split())


def column_key(name: object) -> str:
    """Normalise a column name, so that `User ID`, `user_id` and `userId` are equal."""
    return re.sub(r"[\W_]+", "", cell_text(name).casefold())


def without_markup(name: str) -> str:
    """Remove HTML tags and Markdown bold from a column name, and decode its HTML entities."""
    return " ".join(html.unescape(_TAG.sub("", _BREAK.sub(" ", name))).split())


def unique_names(header: Sequence[str]) -> list[str]:
    """Give each column a name of its own.

    The second column called `Why?` becomes `Why? (2)`, and one with no name `column 7`.
    """
    seen, names = Counter[str](), []
    first = next((at for at, name in enumerate(header) if name), 0)
    for number, name in enumerate(header, 1 - first):
        name = " ".join(name.split()) or f"column {number}"
        seen[plain(name)] += 1
        names.append(name if seen[plain(name)] == 1 else f"{name} ({seen[plain(name)]})")
    return names


def header_fit(cells: Sequence[Any], keys: set[str]) -> tuple[int, bool]:
    """Score a row as a header: how many of `keys` it has, then whether it has several names."""
    names = [column_key(cell) for cell in cells]
    marked_up = (one for one in cells if isinstance(one, str) and len(one) < 5000 and ">" in one)
    cleaned = (column_key(without_markup(one)) for one in marked_up)
    return len(keys.intersection([*names, *cleaned])), sum(map(bool, names)) > 1


def header_position(head: Sequence[Row], keys: set[str]) -> int:
    """Return the position of the header among a table's first rows.

    It is the row with most of the `keys`. Where a survey tool wrote several header rows, it is the
    first of them.
    """
    rows = [cells for _, cells in head]
    best = max(range(len(rows)), key=lambda at: header_fit(rows[at], keys))
    for at in range(1, min(best + 2, len(rows))):
        if is_surveymonkey_second_row(rows[at - 1], rows[at]):
            return at - 1
    if best and is_qualtrics_wording(rows[best]):
        above = [column_key(cell) for cell in rows[best - 1]]
        is_as_full = sum(map(bool, above)) >= sum(bool(cell_text(one)) for one in rows[best])
        if is_as_full:
            return best - 1
    following = rows[best + 1 : best + 2]
    if best and following and is_import_row(following[0]) and header_fit(rows[best - 1], keys)[1]:
        return best - 1
    return best


def is_import_row(cells: Sequence[Any]) -> bool:
    """Whether this is the row of `ImportId` objects that Qualtrics puts below its header."""
    return any(cell_text(cell).startswith('{"ImportId"') for cell in cells)


def is_qualtrics_wording(cells: Sequence[Any]) -> bool:
    """Whether this could be Qualtrics' header row of question wordings."""
    return any(column_key(cell) in _QUALTRICS_LABELS for cell in cells)


def is_surveymonkey_second_row(header: Sequence[Any], cells: Sequence[Any]) -> bool:
    """Whether `cells` is SurveyMonkey's second header row.

    That row names each question's parts, and is blank under the tool's own columns.
    """
    first = next((at for at, name in enumerate(header) if cell_text(name)), 0)
    own = [at for at, name in enumerate(header) if column_key(name) in _SURVEYMONKEY_NAMES]
    if own and min(own) < first + 3 and not any(map(cell_text, cells[: first + 2])):
        return True
    has_filler = any(cell_text(cell) in ("Response", "Open-Ended Response") for cell in cells)
    under_own = [cells[at] for at in own if at < len(cells)] if own else cells[: first + 1]
    return has_filler and not any(map(cell_text, under_own)) and header_fit(header, set())[1]
