"""Rows of text with a separator. A tab-separated file may quote its cells, or not."""

import csv
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from statistics import median

from fedmental.errors import InputError
from fedmental.records.corpus import Notes
from fedmental.records.headers import HEADER_SEARCH_ROWS, Row, header_fit

_SEPARATORS = ",\t;|"
_FEWEST_SWALLOWED_LINES = 4  # Fewer lines of prose can have a row's number of commas by chance.


def delimited_rows(
    lines: Iterator[str], path: Path, keys: set[str], notes: Notes
) -> tuple[str, Iterator[Row]]:
    """The separator is the one that gives the expected header."""
    head = list(islice(lines, HEADER_SEARCH_ROWS))
    if head and "\0" in head[0]:
        raise UnicodeError

    def split(separator: str) -> list[list[str]]:
        return [line[:100_000].split(separator) for line in head if line.strip()] or [[]]

    def fit(separator: str) -> tuple[tuple[int, bool], float]:
        rows = split(separator)
        return max(header_fit(cells, keys) for cells in rows), median(map(len, rows))

    separator = max(_SEPARATORS, key=fit)
    width = len(max(split(separator), key=lambda cells: header_fit(cells, keys)))
    return separator, _rows(chain(head, lines), separator, width, path, notes)


def _rows(
    lines: Iterator[str], separator: str, width: int, path: Path, notes: Notes
) -> Iterator[Row]:
    put_back: deque[str] = deque()
    taken: list[str] = []

    def take() -> str:
        taken.append(put_back.popleft() if put_back else next(lines))
        return taken[-1]

    def is_whole_row(line: str) -> bool:
        return line.count(separator) == width - 1

    reader = csv.reader(iter(take, None), delimiter=separator, skipinitialspace=True, strict=True)
    number = 1
    as_text: list[int] = []
    swallowing: list[int] = []
    while True:
        taken.clear()
        try:
            cells = next(reader, None)
            filled = [line for line in taken if line.strip()] if len(taken) > 1 else []
            whole = sum(map(is_whole_row, filled))
            is_text = separator == "\t" and whole > max(len(filled) / 2, 1)
            if not is_text and whole == len(filled) >= _FEWEST_SWALLOWED_LINES:
                swallowing.append(number)
        except csv.Error as error:
            is_text = separator == "\t" and is_whole_row(taken[0])
            if not is_text:
                raise InputError(
                    f"{path}, line {number}: a quotation mark is unclosed or out of place "
                    f'({error}). Put quotes round the whole cell and double those inside it ("").'
                ) from error
        if is_text:
            as_text.append(number)
            put_back.extendleft(reversed(taken[1:]))
            del taken[1:]
            cells = taken[0].rstrip("\r\n").split(separator)
            reader = csv.reader(iter(take, None), reader.dialect)
        if cells is None:
            break
        yield number, cells
        number += len(taken)
    if as_text:
        notes.warnings.append(
            f"{path.name}: quotation marks on {len(as_text):,} lines, from line {as_text[0]}, do "
            "not enclose a cell, and are read as text."
        )
    if swallowing:
        notes.warnings.append(
            f"{path.name}: {len(swallowing):,} quoted cells, from line {swallowing[0]}, hold lines "
            "that look like whole rows. If a stray quotation mark began one, remove it."
        )
