"""Read the rows of delimited text, JSON, and SPSS, Stata and SAS files."""

import csv
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from statistics import median
from typing import IO, Any

from fedmental.config.settings import DataSettings
from fedmental.data.corpus import Notes
from fedmental.data.files import (
    MAX_JSON_CHARACTERS,
    as_text,
    check_unpacked,
    json_lines,
    lines_of,
    parse_json,
)
from fedmental.data.headers import HEADER_SEARCH_ROWS, Row, cell_text, column_key, header_fit
from fedmental.errors import InputError

_SEPARATORS = ",\t;|"
_FEWEST_SWALLOWED_LINES = 4  # Fewer lines of prose can have a row's number of commas by chance.

Records = Iterator[tuple[int, dict[str, Any]]]

STAT_READERS = {".sav": "read_sav", ".zsav": "read_sav", ".dta": "read_dta", ".xpt": "read_xport"}


def delimited_rows(
    lines: Iterator[str], path: Path, keys: set[str], notes: Notes
) -> tuple[str, Iterator[Row]]:
    """Return the separator that gives the expected header, and the rows that it gives."""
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
    """Parse delimited lines into numbered rows, and warn of doubtful quotation marks.

    A tab-separated file often quotes nothing, so there a stray quotation mark is read as text.
    """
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


def json_records(file: IO[bytes], path: Path, encoding: str, keys: set[str]) -> tuple[Records, str]:
    """Read JSON or JSON Lines. Returns numbered records, and what they count: line or record."""
    text = as_text(file, encoding)
    start = text.read(2**12).lstrip()
    is_document = start.startswith("[") or start.split("\n")[0].rstrip().endswith(("{", "[", ","))
    text.seek(0)
    if not is_document:
        text.detach()
        records = json_lines(lines_of(file, path, encoding), path)
        head = [one for one in (next(records, None), next(records, None)) if one]
        if len(head) != 1:
            return chain(head, records), "line"
        return _unpacked(head[0][1], path, keys), "record"
    content = text.read(MAX_JSON_CHARACTERS + 1)
    if len(content) > MAX_JSON_CHARACTERS:
        raise InputError(f"{path}: over the limit of 1 GiB for JSON. Save it as JSON Lines.")
    try:
        return _unpacked(parse_json(content), path, keys), "record"
    except (ValueError, RecursionError) as error:
        place = f", line {error.lineno}" if hasattr(error, "lineno") else ""
        raise InputError(
            f"{path}{place}: not valid JSON. Give an array of objects, or one on each line."
        ) from error


def _unpacked(content: Any, path: Path, keys: set[str]) -> Records:
    """Yield the records of a JSON array, or of an object's one array of objects.

    The object's other keys, such as a label, are added to each record. An array that was asked for
    as a column, by `keys`, stays in its cell.
    """
    shared: dict[str, Any] = {}
    if isinstance(content, dict):
        arrays = [name for name, one in content.items() if _holds_objects(one)]
        if "text" not in keys and keys.intersection(map(column_key, arrays)):
            arrays = []
        if len(arrays) > 1:
            raise InputError(f"{path}: holds several arrays of objects. Save each on its own.")
        shared = {name: one for name, one in content.items() if name not in arrays}
        content = content[arrays[0]] if arrays else [{}]
    for number, record in enumerate(content, 1):
        if not isinstance(record, dict):
            raise InputError(f"{path}, record {number}: not a JSON object. Mend or remove it.")
        yield number, shared | record


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(one, dict) for one in value)


@dataclass(frozen=True)
class Variable:
    """What a statistics package's file says about one column.

    `answers` maps codes to labels. Cells with a `missing` code are read as blank.
    """

    label: str
    answers: dict[str, str]
    missing: list[str]


def read_stat_file(
    file: IO[bytes], suffix: str, path: Path, encoding: str
) -> tuple[list[str], list[Variable], Iterator[Sequence[Any]]]:
    """Read an SPSS, Stata or SAS file. Returns its column names, variables and rows."""
    import pyreadstat

    def read(**options: Any) -> Any:
        file.seek(0)
        given = None if encoding == DataSettings.encoding else encoding
        try:
            return getattr(pyreadstat, STAT_READERS[suffix])(
                file, encoding=given, output_format="dict", **options
            )
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError) as error:
            raise InputError(
                f"{path}: not a readable {suffix} file ({error}). Export it again, or if its text "
                "is the cause, give --data.encoding."
            ) from error

    declared = {"user_missing": True} if suffix in (".sav", ".zsav") else {}
    _, about = read(metadataonly=True, **declared)
    check_unpacked(path, (about.number_rows or 0) * about.number_columns)
    columns, _ = read()
    variables = [_variable(name, about) for name in about.column_names]
    return list(about.column_names), variables, zip(*columns.values(), strict=True)


def _variable(name: str, about: Any) -> Variable:
    labels = about.variable_value_labels.get(name, {})
    ranges = [(one["lo"], one["hi"]) for one in about.missing_ranges.get(name, [])]
    missing = [low for low, high in ranges if low == high]
    missing += [code for code in labels if any(low <= code <= high for low, high in ranges)]
    # Stata's `.a` to `.z` have letters for codes, and never reach a cell.
    is_numeric = about.readstat_variable_types[name] != "string"
    codes = sorted(code for code in labels if isinstance(code, str) != is_numeric)
    return Variable(
        about.column_names_to_labels.get(name) or "",
        {cell_text(code): cell_text(labels[code]) for code in codes if code not in missing},
        list(dict.fromkeys(map(cell_text, missing))),
    )
