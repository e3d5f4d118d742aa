"""Stream the rows of a table, whatever it was saved as.

The caller says which column names it expects. The header is the row that holds most of them,
which also settles the separator, the worksheet and any title lines above.
"""

import csv
import re
import unicodedata
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from statistics import median
from typing import IO, Any

from fedmental.config.settings import DataSettings
from fedmental.errors import InputError
from fedmental.records.corpus import Notes
from fedmental.records.files import check_size, json_lines, lines_of, open_bytes
from fedmental.records.readers import read_rows

HEADER_SEARCH_ROWS = 100
_SEPARATORS = ",\t;|"
_OTHER_FORMATS = {".xls", ".ods", ".numbers", ".tar", ".tgz", ".7z", ".rar", ".zst", ".sav", ".dta"}

Row = tuple[int, Sequence[Any]]


@dataclass(frozen=True)
class Table:
    """`rows` are numbered as an editor shows them, in `unit`s, and are as wide as `header`."""

    header: list[str]
    rows: Iterator[Row]
    unit: str


def column_key(name: object) -> str:
    """`User ID`, `user_id` and `userId` are one name."""
    return re.sub(r"[\W_]+", "", cell_text(name).casefold())


def cell_text(cell: object) -> str:
    if type(cell) is str and cell.isascii():  # Nearly every cell, several times each.
        return cell.strip()
    if cell is None or cell != cell:  # NaN is how Parquet writes a gap
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return unicodedata.normalize("NFC", str(cell)).strip()


@contextmanager
def open_data(
    path: Path, expected: Collection[str], settings: DataSettings, notes: Notes
) -> Iterator[Table]:
    """A path of `--data.path`, through the user's own reader if there is one."""
    sheet = settings.sheet
    encoding = settings.encoding
    if not settings.reader:
        with open_table(path, expected, notes, sheet=sheet, encoding=encoding) as table:
            yield table
        return
    if sheet or encoding != DataSettings.encoding:
        notes.warnings.append("--data.sheet and --data.encoding do nothing with --data.reader.")
    header, rows = read_rows(settings.reader, path)
    yield Table(header, _body(enumerate(rows, 1), header, f"{path}, row", notes), "row")


@contextmanager
def open_table(
    path: Path,
    expected: Collection[str],
    notes: Notes,
    *,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
) -> Iterator[Table]:
    keys = {column_key(name) for name in expected}
    with open_bytes(path) as (file, suffix):
        if suffix in _OTHER_FORMATS:
            raise InputError(f"{path}: {suffix} files are not read. Save the table as CSV or xlsx.")
        if suffix in {".xlsx", ".xlsm"}:
            with closing(_open_workbook(file, path)) as workbook:
                rows = _worksheet_rows(workbook, path, keys, sheet)
                yield _below_header(rows, path, keys, notes, "row")
        elif suffix in {".parquet", ".pq"}:
            yield _parquet_table(file, path)
        elif suffix in {".jsonl", ".ndjson", ".json"}:
            yield _json_table(json_lines(lines_of(file, path, encoding), path), path)
        else:
            rows = _delimited_rows(lines_of(file, path, encoding), path, keys)
            yield _below_header(rows, path, keys, notes, "line")


def _header_fit(cells: Sequence[Any], keys: set[str]) -> tuple[int, bool]:
    names = [column_key(cell) for cell in cells]
    return len(keys.intersection(names)), sum(map(bool, names)) > 1


def _below_header(
    rows: Iterator[Row], path: Path, keys: set[str], notes: Notes, unit: str
) -> Table:
    head = [row for row in islice(rows, HEADER_SEARCH_ROWS) if any(map(cell_text, row[1]))]
    if not head:
        raise InputError(f"{path}: the file is empty. It needs a header row, then the data.")
    position = max(range(len(head)), key=lambda at: _header_fit(head[at][1], keys))
    notes.drop("rows above the header", position)
    header = [cell_text(cell) for cell in head[position][1]]
    body = _body(chain(head[position + 1 :], rows), header, f"{path}, {unit}", notes)
    return Table(header, body, unit)


def _body(rows: Iterable[Row], header: list[str], place: str, notes: Notes) -> Iterator[Row]:
    named = max(at for at, name in enumerate(header, 1) if name)
    for number, cells in rows:
        texts = [cell_text(cell) for cell in cells]
        if not any(texts):
            continue
        if any(texts[named:]):
            raise InputError(
                f"{place} {number}: more cells than the header has names ({named}). "
                "Put quotes round text that holds the separator, or name every column."
            )
        if texts[1:named] == header[1:named] and texts[0].lstrip("\ufeff") == header[0]:
            notes.drop("repeated header rows")
            continue
        yield number, [*cells, *[None] * (len(header) - len(cells))]


def _delimited_rows(lines: Iterator[str], path: Path, keys: set[str]) -> Iterator[Row]:
    head = list(islice(lines, HEADER_SEARCH_ROWS))
    if head and "\0" in head[0]:
        raise UnicodeError

    def fit(separator: str) -> tuple[tuple[int, bool], float]:
        split = [line[:100_000].split(separator) for line in head if line.strip()] or [[]]
        return max(_header_fit(cells, keys) for cells in split), median(map(len, split))

    reader = csv.reader(
        chain(head, lines), delimiter=max(_SEPARATORS, key=fit), skipinitialspace=True, strict=True
    )
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {number}: a quotation mark is unclosed or out of place ({error}). "
            'Put quotes round the whole cell and double those inside it ("").'
        ) from error


def _open_workbook(file: IO[bytes], path: Path) -> Any:
    import openpyxl

    check_size(path, sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
    try:
        return openpyxl.load_workbook(file, read_only=True, data_only=True)
    except (KeyError, ValueError, SyntaxError) as error:
        raise InputError(f"{path}: not a readable workbook. Save it again as xlsx.") from error


def _worksheet_rows(workbook: Any, path: Path, keys: set[str], sheet: str | None) -> Iterator[Row]:
    fits = {}
    for worksheet in workbook.worksheets:
        worksheet.reset_dimensions()  # Some writers record a wrong size, which would cut rows.
        head = worksheet.iter_rows(max_row=HEADER_SEARCH_ROWS, values_only=True)
        fits[worksheet.title] = max((_header_fit(row, keys) for row in head), default=(0, False))
    if sheet is None:
        best = [title for title, fit in fits.items() if fit == max(fits.values())]
    else:
        best = [title for title in fits if title.casefold() == sheet.casefold()]
    if len(best) != 1:
        raise InputError(
            f"{path}: cannot tell which worksheet holds the data. "
            f"Give --data.sheet with one of: {', '.join(fits)}."
        )
    try:
        yield from enumerate(workbook[best[0]].iter_rows(values_only=True), 1)
    except SyntaxError as error:
        raise InputError(f"{path}: the worksheet is damaged. Save it again as xlsx.") from error


def _parquet_table(file: IO[bytes], path: Path) -> Table:
    import pyarrow
    import pyarrow.parquet

    damaged = InputError(f"{path}: not a readable Parquet file. Export it again.")

    def rows() -> Iterator[Sequence[Any]]:
        try:
            for batch in parquet.iter_batches(batch_size=4096):
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)
        except pyarrow.ArrowException as error:
            raise damaged from error

    try:
        parquet = pyarrow.parquet.ParquetFile(file)
    except pyarrow.ArrowException as error:
        raise damaged from error
    groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
    check_size(path, sum(group.total_byte_size for group in groups))
    return Table(parquet.schema_arrow.names, enumerate(rows(), 1), "row")


def _json_table(records: Iterator[tuple[int, dict[str, Any]]], path: Path) -> Table:
    head = list(islice(records, 10 * HEADER_SEARCH_ROWS))
    if not head:
        raise InputError(f"{path}: the file is empty. It needs one JSON object on each line.")
    names: dict[str, str] = {}
    for _, record in head:
        for name in record:
            names.setdefault(name.strip().casefold(), name)

    def rows() -> Iterator[Row]:
        for number, record in chain(head, records):
            cells = {name.strip().casefold(): value for name, value in record.items()}
            yield number, [cells.get(key) for key in names]

    return Table(list(names.values()), rows(), "line")
