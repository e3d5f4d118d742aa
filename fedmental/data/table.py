"""Stream the rows of a table, whatever it was saved as.

The caller says which column names it expects. The header is the row that holds most of them,
which also settles the separator, the worksheet and any title lines above.
"""

import re
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from fedmental.config.settings import DataSettings
from fedmental.data.corpus import Notes
from fedmental.data.files import check_unpacked, lines_of, naming_broken_line, open_bytes
from fedmental.data.headers import (
    HEADER_SEARCH_ROWS,
    Row,
    cell_text,
    column_key,
    header_fit,
    header_position,
    is_surveymonkey_second_row,
)
from fedmental.data.readers import read_rows
from fedmental.data.table_formats import (
    STAT_READERS,
    Records,
    Variable,
    delimited_rows,
    json_records,
    read_stat_file,
)
from fedmental.data.totals import without_totals
from fedmental.errors import InputError

_OTHER_FORMATS = set(
    ".xls .ods .numbers .tar .tgz .7z .rar .zst .por .sas7bdat .rds .rdata".split()
)
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-Fa-f])_")  # How a workbook holds a line break.


@dataclass(frozen=True)
class Table:
    """An open table: its header, and an iterator over its rows.

    `rows` are numbered as an editor shows them, in `unit`s, and are as wide as `header`.

    `parts` is SurveyMonkey's second header row, and `variables` are a statistics package's.
    `under_blank` collects the numbers of the rows that follow a blank one.
    """

    header: list[str]
    rows: Iterator[Row]
    unit: str
    separator: str = ""
    parts: list[str] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    under_blank: set[int] = field(default_factory=set)


@contextmanager
def open_data(
    path: Path, expected: Collection[str], settings: DataSettings, notes: Notes
) -> Iterator[Table]:
    """Open a path of `--data.path` as a table of people's rows, by the user's reader if any."""
    sheet = settings.sheet
    encoding = settings.encoding
    if not settings.reader:
        with open_table(path, expected, notes, sheet=sheet, encoding=encoding) as table:
            rows = without_totals(table.rows, len(table.header), table.under_blank, notes)
            yield replace(table, rows=rows)
        return
    if sheet or encoding != DataSettings.encoding:
        notes.warnings.append("--data.sheet and --data.encoding do nothing with --data.reader.")
    header, cells = read_rows(settings.reader, path)
    rows = _body(enumerate(cells, 1), header, f"{path}, row", notes)
    yield Table(header, without_totals(rows, len(header), (), notes), "row")


@contextmanager
def open_table(
    path: Path,
    expected: Collection[str],
    notes: Notes,
    *,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
) -> Iterator[Table]:
    """Open a table in the format that its suffix names. Unknown suffixes are delimited text.

    `expected` are column names, by which the header, separator and worksheet are found.
    """
    keys = {column_key(name) for name in expected}
    with open_bytes(path) as (file, suffix):
        if suffix in _OTHER_FORMATS:
            raise InputError(f"{path}: {suffix} files are not read. Save the table as CSV or xlsx.")
        if suffix in {".xlsx", ".xlsm"}:
            with closing(_open_workbook(file, path)) as workbook:
                rows = _worksheet_rows(workbook, path, keys, sheet, notes)
                yield _below_header(rows, path, keys, notes, "row")
        elif suffix in {".parquet", ".pq"}:
            yield _parquet_table(file, path)
        elif suffix in {".jsonl", ".ndjson", ".json"}:
            with naming_broken_line(file, path, encoding):
                records, unit = json_records(file, path, encoding, keys)
            yield _json_table(records, unit, path)
        elif suffix in STAT_READERS:
            header, variables, cells = read_stat_file(file, suffix, path, encoding)
            yield Table(header, enumerate(cells, 1), "row", variables=variables)
        else:
            separator, rows = delimited_rows(lines_of(file, path, encoding), path, keys, notes)
            yield replace(_below_header(rows, path, keys, notes, "line"), separator=separator)


def _below_header(
    rows: Iterator[Row], path: Path, keys: set[str], notes: Notes, unit: str
) -> Table:
    """Find the header among the first rows, and return the table that starts there."""
    under_blank: set[int] = set()
    head = list(_filled(islice(rows, HEADER_SEARCH_ROWS), under_blank))
    if not head:
        raise InputError(f"{path}: the file is empty. It needs a header row, then the data.")
    position = header_position(head, keys)
    notes.drop("rows above the header", position)
    header = [cell_text(cell) for cell in head[position][1]]
    below = head[position + 1 :]
    parts: list[str] = []
    if below and is_surveymonkey_second_row(header, below[0][1]):
        parts = [cell_text(cell) for cell in below.pop(0)[1]]
        notes.drop("extra header rows")
        header += [""] * (len(parts) - len(header))
    body = _body(chain(below, _filled(rows, under_blank)), header, f"{path}, {unit}", notes, parts)
    return Table(header, body, unit, parts=parts, under_blank=under_blank)


def _filled(rows: Iterable[Row], under_blank: set[int]) -> Iterator[Row]:
    """Skip the blank rows, and add the number after each to `under_blank`."""
    for number, cells in rows:
        if any(map(cell_text, cells)):
            yield number, cells
        else:
            under_blank.add(number + 1)


def _body(
    rows: Iterable[Row], header: list[str], place: str, notes: Notes, parts: Sequence[str] = ()
) -> Iterator[Row]:
    """Yield the data rows, padded to the header's width, without blank rows or repeated headers."""
    named = max(at for names in (header, parts) for at, name in enumerate(names, 1) if name)
    for number, cells in rows:
        texts = [cell_text(cell) for cell in cells]
        if not any(texts):
            continue
        if any(texts[named:]):
            raise InputError(
                f"{place} {number}: more cells than the header has names ({named}). "
                "Put quotes round text that holds the separator, or name every column."
            )
        is_header = texts[1:named] == header[1:named] and texts[0].lstrip("\ufeff") == header[0]
        if is_header or texts == parts:
            notes.drop("repeated header rows")
            continue
        yield number, [*cells, *[None] * (len(header) - len(cells))]


def _open_workbook(file: IO[bytes], path: Path) -> Any:
    import openpyxl

    check_unpacked(path, sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
    try:
        return openpyxl.load_workbook(file, read_only=True, data_only=True)
    except (KeyError, ValueError, SyntaxError) as error:
        raise InputError(f"{path}: not a readable workbook. Save it again as xlsx.") from error


def _worksheet_rows(
    workbook: Any, path: Path, keys: set[str], sheet: str | None, notes: Notes
) -> Iterator[Row]:
    """Yield the rows of the named worksheet, or else of the one with the best header."""
    fits = {}
    filled = []
    for worksheet in workbook.worksheets:
        worksheet.reset_dimensions()  # Some writers record a wrong size, which would cut rows.
        head = list(worksheet.iter_rows(max_row=HEADER_SEARCH_ROWS, values_only=True))
        fits[worksheet.title] = max((header_fit(row, keys) for row in head), default=(0, False))
        if any(cell_text(cell) for row in head for cell in row):
            filled.append(worksheet.title)
    if sheet is None:
        best = [title for title, fit in fits.items() if fit == max(fits.values())]
    else:
        best = [title for title in fits if title.casefold() == sheet.casefold()]
    if len(best) != 1:
        raise InputError(
            f"{path}: cannot tell which worksheet holds the data. "
            f"Give --data.sheet with one of: {', '.join(fits)}."
        )
    others = [title for title in filled if title != best[0]]
    notes.leave_unread("worksheets", path.name, others, f"Only {best[0]} is: see --data.sheet")
    try:
        for number, cells in enumerate(workbook[best[0]].iter_rows(values_only=True), 1):
            yield number, [_unescaped(one) if isinstance(one, str) else one for one in cells]
    except SyntaxError as error:
        raise InputError(f"{path}: the worksheet is damaged. Save it again as xlsx.") from error


def _unescaped(text: str) -> str:
    return _ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16)), text)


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
    cells = parquet.metadata.num_rows * parquet.metadata.num_columns
    check_unpacked(path, max(cells, sum(group.total_byte_size for group in groups)))
    return Table(parquet.schema_arrow.names, enumerate(rows(), 1), "row")


def _json_table(records: Records, unit: str, path: Path) -> Table:
    """Make a table of JSON objects, whose columns are the keys of the first thousand."""
    head = list(islice(records, 10 * HEADER_SEARCH_ROWS))
    if not head:
        raise InputError(f"{path}: the file is empty. It needs a JSON object for each row.")
    names: dict[str, str] = {}
    for _, record in head:
        for name in record:
            names.setdefault(name.strip().casefold(), name)

    def rows() -> Iterator[Row]:
        for number, record in chain(head, records):
            cells = {name.strip().casefold(): value for name, value in record.items()}
            yield number, [cells.get(key) for key in names]

    return Table(list(names.values()), rows(), unit)
