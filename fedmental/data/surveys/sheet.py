"""Open a survey's table, and recognise the rows and columns that survey tools add to an export."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from fedmental.config.settings import DataSettings
from fedmental.data.corpus import Notes
from fedmental.data.headers import (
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
from fedmental.data.surveys.answers import answer_text
from fedmental.data.table import Table, open_data
from fedmental.data.table_formats import Variable
from fedmental.errors import InputError

MAX_COLUMNS = 5000

_Index = tuple[Callable[[object], str], dict[str, int | None]]

_OWN_COLUMN = re.compile(
    r"status|responsetype|progress|durationinseconds|finished|external(data)?reference"
    r"|distributionchannel|userlanguage|responseset|starttime|completiontime|unnamed0"
    r"|lastmodifiedtime|collectorid|customdata\d*|redcap\w+|eventname|repeatinst(rument|ance)\d*"
    r"|dataaccessgroup|surveyidentifier|qrecaptcha\w*|qrelevantid\w*|qballotboxstuffing"
    r"|q(totalduration|duplicaterespondent|straightlining\w*|unanswered\w*|ambiguoustext\w*|url|chl)"
    r"|q(language|terminateflag|datapolicyviolations|populateresponse|qualityscore)"
)
_TIMING = re.compile(r"[_ ](first click|last click|page submit|click count)$|_do(_\w+)?$")
_FORM_STATE = re.compile(r"_complete$|^\w+ complete$|^complete\?( \(\d+\))?$")
_REDCAP = re.compile(r"^redcap[_ ]|___\w+$|\(choice=|^(event name|repeat instrument)$")
_WRITE_IN = re.compile(
    r"_text$|[_ ]oth(er)?_?(spec\w*|txt)?$| - text$|please (specify|describe|explain|state)"
    r"|^if other|\bspecify\W*$|\[other\]$"
)
_PREVIEWS = {
    "Status": [
        *("survey preview", "survey test", "survey preview spam", "offline survey preview"),
        *("spam", "imported spam", "ex spam", "synthetic"),
        *("1", "2", "8", "9", "12", "17", "40", "256"),
    ],
    "DistributionChannel": ["preview", "test"],
}


@dataclass(frozen=True)
class Sheet:
    """An open survey table: its columns' unique names and wordings, and its rows.

    `header` is the first header row as written, and `parts` is SurveyMonkey's second.
    """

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
        """Return a column's position, by its name, else its header as written, else its wording."""
        found = (places.get(key(name)) for key, places in self._indexes)
        return next((at for at in found if at is not None), None)

    def require(self, name: str, remedy: str) -> int:
        """Return a column's position. Raises InputError, with `remedy`, if there is none."""
        if (at := self.find(name)) is None:
            raise InputError(f"{self.path}, header: no column named {name!r}. {remedy}.")
        return at

    @property
    def keys(self) -> frozenset[str]:
        """Every name by which a column can be found, normalised by `column_key`."""
        return frozenset(column_key(name) for names in self._spellings for name in names)

    @property
    def has_decimal_commas(self) -> bool:
        """Whether the file has semicolons, which suggests that commas mark decimals."""
        return self.separator == ";"

    @property
    def _spellings(self) -> list[list[str]]:
        return [self.names, unique_names(self.header), unique_names(self.wordings)]

    @cached_property
    def _indexes(self) -> list[_Index]:
        """The lookup tables that `find` tries in turn.

        Punctuation is ignored only where that is safe: `Q1_1` and `Q11` can be two columns.
        """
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
    """Open a survey's table, skipping extra header rows."""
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
            chain(head[extra:], table.rows),
            table.unit,
            table.header,
            table.parts,
            table.variables,
            table.separator,
        )


def _names(table: Table) -> list[str]:
    """Name each column, joining SurveyMonkey's two header rows.

    SurveyMonkey words a question once, over the first of its parts.
    """
    names = []
    question = ""
    for name, part in zip_longest(table.header, table.parts, fillvalue=""):
        question = without_markup(name) or (question if part else "")
        if part and column_key(part) not in SURVEYMONKEY_FILLERS:
            names.append(f"{question} - {without_markup(part)}")
        else:
            names.append(question)
    return names


def _extra_header_rows(head: list[Row]) -> int:
    for count, (_, cells) in enumerate(head, 1):
        if is_import_row(cells):
            return count
    return int(any(is_qualtrics_wording(cells) for _, cells in head[:1]))


def is_tools_own(name: str, is_redcap: bool) -> bool:
    """Whether a column is the survey tool's metadata, such as progress or timing."""
    text = plain(name)
    if _OWN_COLUMN.fullmatch(column_key(name)) or _TIMING.search(text):
        return True
    return is_redcap and bool(_FORM_STATE.search(text))


def is_from_redcap(sheet: Sheet) -> bool:
    """Whether the column names look like a REDCap export's."""
    names = list(map(plain, sheet.names))
    return names[0] == "record_id" or names[-1] == "complete?" or any(map(_REDCAP.search, names))


def is_from_qualtrics(sheet: Sheet) -> bool:
    """Whether the column names look like a Qualtrics export's."""
    return sheet.find("ResponseId") is not None and sheet.find("StartDate") is not None


def is_write_in(sheet: Sheet, at: int) -> bool:
    """Whether a column is the text box beside an answer such as "Other"."""
    if sheet.parts[at : at + 1] == ["Open-Ended Response"]:
        return True
    return any(_WRITE_IN.search(plain(text)) for text in (sheet.names[at], sheet.wordings[at]))


class Previews:
    """Finds the rows that Qualtrics marks as the author's trials, as spam or as synthetic."""

    def __init__(self, sheet: Sheet) -> None:
        self.invalid_if: dict[str, list[str]] = {}
        self._checks = []
        for name, marks in _PREVIEWS.items():
            at = sheet.find(name)
            if at is None:
                continue
            if not is_from_qualtrics(sheet):  # Elsewhere a status of 1 could mean anything.
                marks = [mark for mark in marks if mark.startswith("survey")]
            self._checks.append((at, sheet.names[at], marks))

    def include(self, cells: Sequence[Any]) -> bool:
        """Whether a row is a preview. If so, adds the rule that drops it to `invalid_if`."""
        for at, name, marks in self._checks:
            if answer_text(cells[at]) in marks:
                self.invalid_if[name] = marks
                return True
        return False
