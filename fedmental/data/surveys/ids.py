"""Find and read the column that identifies a survey's respondents.

A model wrote these English word lists.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from fedmental.data.authors import (
    FEWEST_PEOPLE,
    MARK,
    MOST_ANSWERS,
    PERSON,
    Rivals,
    is_code,
    is_person_id,
)
from fedmental.data.columns import is_placeholder
from fedmental.data.headers import cell_text, column_key
from fedmental.data.people import comparable_id
from fedmental.data.surveys.sheet import Sheet, is_tools_own

# These could also be a study's name, a school subject or a yes or no.
_LIKELY_ID = re.compile(
    rf"(study|unique|anonymous|your)?(id|idno|idnumber|identifier)|study({MARK})"
    rf"|external(data)?reference|{PERSON}|respondent"
)
_RESPONSE_ID = re.compile(r"(response|submission|entry)id")
_ACCOUNT = re.compile(r"(your|recipient)?(email(address)?|username)")


def own_id(cell: object) -> str:
    """Return the id in a cell, or an empty string if it is blank or a placeholder."""
    text = cell_text(cell)
    return "" if is_placeholder(text) or text == "NA" else text


def id_counts(cells: Counter[str]) -> Counter[str]:
    """Count the rows of each id, however it is spelt, from the counts of a column's cells."""
    ids = Counter[str]()
    for text, rows in cells.items():
        if own_id(text):
            ids[comparable_id(text)] += rows
    return ids


def find_id(sheet: Sheet, counts: Sequence[Counter[str]], free: Sequence[int]) -> int | None:
    """Return the position of the likeliest id column among the `free` ones, or None.

    A column whose ids recur on several rows is preferred to one that only numbers the rows.
    """
    ranked = []
    for at in free:
        ids = id_counts(counts[at])
        rank = _rank(column_key(sheet.names[at]), ids)
        if rank is None and sheet.wordings[at] != sheet.names[at]:
            rank = _rank(column_key(sheet.wordings[at]), ids)
        if rank is None and at == 0 and _numbers_people(ids):
            rank = 4
        if rank is not None:
            ranked.append((len(ids) == ids.total(), -ids.total(), rank, at))
    return min(ranked)[-1] if ranked else None


def _rank(key: str, ids: Counter[str]) -> int | None:
    """Rank a column as an id by its name and values. Lower is likelier, and None is no id."""
    is_varied = len(ids) > ids.total() / 20
    has_digits = all(any(map(str.isdigit, text)) for text in ids)
    if is_person_id(key) and (is_varied or len(ids) >= FEWEST_PEOPLE):
        return 0
    if _LIKELY_ID.fullmatch(key):
        is_coded = has_digits or key.endswith("id")
        is_many = len(ids) > ids.total() / 2 or len(ids) >= (5 if "id" in key else 10)
        if len(ids) > MOST_ANSWERS * (1 if is_coded else 3) or (is_coded and is_many):
            return 1
    if _RESPONSE_ID.fullmatch(key) and is_varied:
        return 2
    if _ACCOUNT.fullmatch(key) and MOST_ANSWERS / 2 < len(ids) < ids.total():
        return 3
    return None


def _numbers_people(ids: Counter[str]) -> bool:
    """Whether the values look like ids: `P017`, or 1, 2, 3 with equally many rows each."""
    if len(ids) <= MOST_ANSWERS:
        return False
    if all(map(is_code, ids)):
        return True
    rows_each = set(ids.values())
    return counts_upwards(ids) and len(rows_each) == 1 and rows_each != {1}


def counts_upwards(ids: Counter[str]) -> bool:
    """Whether the values are integers that rise with few gaps.

    A file that is sorted by a score has those too, so this alone does not make a column an id.
    """
    if len(ids) <= MOST_ANSWERS or not all(text.isdecimal() and len(text) < 20 for text in ids):
        return False
    numbers = list(map(int, ids))
    return numbers == sorted(numbers) and numbers[-1] - numbers[0] < 2 * len(numbers)


def rivals_of(sheet: Sheet, id_at: int | None, explained: Collection[int | None]) -> Rivals:
    """Watch the columns that could name people in the id's place.

    Those whose role is `explained` count only if their name says so. So do all beside an id that
    is named as a person's.
    """
    columns = {
        at: name
        for at, name in enumerate(sheet.names)
        if at != id_at and not is_tools_own(name, is_redcap=False)
    }
    is_sure = id_at is not None and is_person_id(sheet.names[id_at])
    return Rivals(columns, [at for at in columns if is_sure or at in explained])
