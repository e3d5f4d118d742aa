"""A survey's table: its columns' names and wordings, from however many header rows it has."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, pairwise, zip_longest
from pathlib import Path

from fedmental.config.settings import DataSettings
from fedmental.errors import InputError
from fedmental.records.corpus import Notes
from fedmental.records.headers import (
    SURVEYMONKEY_FILLERS,
    Row,
    cell_text,
    column_key,
    is_import_row,
    is_qualtrics_wording,
    plain,
    unique_names,
    without_markup,
)
from fedmental.records.stat_files import Variable
from fedmental.records.table import Table, open_data

MAX_COLUMNS = 5000
_TOTALS = {"total", "totals", "grandtotal", "sum"}

_Index = tuple[Callable[[object], str], dict[str, int | None]]


@dataclass(frozen=True)
class Sheet:
    """`header` is the first header row as written, and `parts` SurveyMonkey's second."""

    path: Path
    names: list[str]
    wordings: list[str]
    rows: Iterator[Row]
    unit: str
    header: Sequence[str] = ()
    parts: Sequence[str] = ()
    variables: Sequence[Variable] = ()
    separator: str = ""

    def find(self, name: str) -> int | None:
        """By its name, or else by its header as written, or else by its wording."""
        found = (places.get(key(name)) for key, places in self._indexes)
        return next((at for at in found if at is not None), None)

    @property
    def keys(self) -> frozenset[str]:
        return frozenset(column_key(name) for names in self._spellings for name in names)

    @property
    def has_decimal_commas(self) -> bool:
        return self.separator == ";"

    @property
    def _spellings(self) -> list[list[str]]:
        return [self.names, unique_names(self.header), unique_names(self.wordings)]

    @cached_property
    def _indexes(self) -> list[_Index]:
        """Punctuation is ignored only where that is safe: `Q1_1` and `Q11` can be two columns."""
        indexes: list[_Index] = []
        for names in self._spellings:
            for key in (plain, column_key):
                places: dict[str, int | None] = {}
                for at, name in enumerate(map(key, names)):
                    places[name] = None if name in places else at
                indexes.append((key, places))
        return indexes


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
        names = _names(table)
        labels = [variable.label for variable in table.variables]
        if extra and not is_import_row(head[0][1]):
            labels = [cell_text(cell) for cell in head[0][1][: len(names)]]
        yield Sheet(
            path,
            unique_names(names),
            [without_markup(one) or name for name, one in zip_longest(names, labels, fillvalue="")],
            _without_total(chain(head[extra:], table.rows), notes),
            table.unit,
            table.header,
            table.parts,
            table.variables,
            table.separator,
        )


def _names(table: Table) -> list[str]:
    """SurveyMonkey words a question once, over the first of its parts."""
    names = []
    question = ""
    for name, part in zip_longest(table.header, table.parts, fillvalue=""):
        question = without_markup(name) or (question if part else "")
        if part and column_key(part) not in SURVEYMONKEY_FILLERS:
            names.append(f"{question} - {without_markup(part)}")
        else:
            names.append(question)
    return names


def _without_total(rows: Iterator[Row], notes: Notes) -> Iterator[Row]:
    for row, following in pairwise(chain(rows, [None])):
        assert row is not None
        if following is None and column_key(next(filter(cell_text, row[1]), "")) in _TOTALS:
            notes.drop("last rows that are a total")
        else:
            yield row


def _extra_header_rows(head: list[Row]) -> int:
    for count, (_, cells) in enumerate(head, 1):
        if is_import_row(cells):
            return count
    return int(any(is_qualtrics_wording(cells) for _, cells in head[:1]))
