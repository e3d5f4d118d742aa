"""Find the answers that only one person gave. A draft must not quote them."""

from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any

from fedmental.data.headers import cell_text, plain
from fedmental.data.people import comparable_id
from fedmental.data.surveys.answers import answer_text
from fedmental.data.surveys.ids import own_id
from fedmental.data.surveys.sheet import Sheet, is_tools_own

_SEVERAL = object()


class Owners:
    """Who wrote each cell's text, over all columns and files.

    Rows with one id are one person, also in different files. Without an id, so are rows that differ
    only in their dates and the survey tool's own columns, such as a form that was sent twice.
    A row that an earlier file has under another id is that person's too.
    """

    def __init__(self) -> None:
        self._owner: dict[str, Hashable] = {}
        self._earlier: dict[int, Hashable] = {}

    def add(self, sheet: Sheet, id_column: str | None, dated: Sequence[int]) -> None:
        """Read an open sheet's rows. `dated` are the columns that hold dates."""
        id_at = sheet.find(id_column) if id_column else None
        compared = [
            at
            for at, name in enumerate(sheet.names)
            if at not in dated and at != id_at and not is_tools_own(name, is_redcap=False)
        ]
        key_of = cache(_key)
        people: dict[int, Hashable] = {}
        for _, cells in sheet.rows:
            texts = [key_of(cell_text(cells[at])) for at in compared]
            row = hash(tuple(texts))
            given = id_at is not None and comparable_id(own_id(cells[id_at]))
            person = people[row] = self._earlier.get(row, given or row)
            for text in texts:
                if self._owner.setdefault(text, person) != person:
                    self._owner[text] = _SEVERAL
        self._earlier |= people

    def is_one_persons(self, cells: Sequence[str]) -> bool:
        """Whether the same one person wrote all of these cells."""
        owners = {self._owner.get(_key(cell), _SEVERAL) for cell in cells}
        return len(owners) == 1 and _SEVERAL not in owners


def _key(cell: Any) -> str:
    return answer_text(plain(cell))
