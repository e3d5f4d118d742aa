"""A survey's table: names for repeated headers, and Qualtrics' extra header rows."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from pathlib import Path

from fedmental.config.settings import DataSettings
from fedmental.errors import InputError
from fedmental.records.corpus import Notes
from fedmental.records.surveys.answers import plain
from fedmental.records.table import Row, cell_text, column_key, open_data

MAX_COLUMNS = 5000
_TOTALS = {"total", "totals", "grandtotal", "sum"}
# Qualtrics' second row spells these out, and has the questions' wording.
_QUALTRICS_LABELS = {"startdate", "enddate", "responseid", "recordeddate", "ipaddress"}


@dataclass(frozen=True)
class Sheet:
    """The second column called `Why?` is named `Why? (2)`, and one with no name `column 7`."""

    path: Path
    names: list[str]
    wordings: list[str]
    rows: Iterator[Row]
    unit: str

    def find(self, name: str) -> int | None:
        """Punctuation is ignored only where that is safe: `Q1_1` and `Q11` can be two columns."""
        for key in (plain, column_key):
            found = [at for at, other in enumerate(self.names) if key(other) == key(name)]
            if len(found) == 1:
                return found[0]
        return None


@contextmanager
def open_sheet(
    path: Path, expected: Collection[str], settings: DataSettings, notes: Notes
) -> Iterator[Sheet]:
    with open_data(path, expected, settings, notes) as table:
        if len(table.header) > MAX_COLUMNS:
            raise InputError(f"{path}: over {MAX_COLUMNS:,} columns. Remove those not needed.")
        head = list(islice(table.rows, 2))
        extra = _extra_header_rows(head)
        notes.drop("extra header rows", extra)
        wordings = table.header
        if extra and not _is_import_row(head[0]):
            wordings = [cell_text(c) or name for c, name in zip(head[0][1], wordings, strict=False)]
        rows = _without_total(chain(head[extra:], table.rows), notes)
        yield Sheet(path, _unique(table.header), wordings, rows, table.unit)


def _without_total(rows: Iterator[Row], notes: Notes) -> Iterator[Row]:
    for row, following in pairwise(chain(rows, [None])):
        assert row is not None
        if following is None and column_key(next(filter(cell_text, row[1]), "")) in _TOTALS:
            notes.drop("last rows that are a total")
        else:
            yield row


def _is_import_row(row: Row) -> bool:
    return any(cell_text(cell).startswith('{"ImportId"') for cell in row[1])


def _extra_header_rows(head: list[Row]) -> int:
    for count, row in enumerate(head, 1):
        if _is_import_row(row):
            return count
    return int(any(column_key(cell) in _QUALTRICS_LABELS for row in head[:1] for cell in row[1]))


def _unique(header: list[str]) -> list[str]:
    seen, names = Counter[str](), []
    first = next((at for at, name in enumerate(header) if name), 0)
    for number, name in enumerate(header, 1 - first):
        name = " ".join(name.split()) or f"column {number}"
        seen[plain(name)] += 1
        names.append(name if seen[plain(name)] == 1 else f"{name} ({seen[plain(name)]})")
    return names
