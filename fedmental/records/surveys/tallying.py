"""Count the answers in each column of a survey that has no schema yet."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedmental.config.settings import DataSettings
from fedmental.errors import InputError
from fedmental.records.corpus import Notes
from fedmental.records.headers import cell_text, plain
from fedmental.records.surveys.answers import MISSING, answer_text, with_decimal_point
from fedmental.records.surveys.sheet import Sheet, open_sheet
from fedmental.records.surveys.tools import Previews


@dataclass(frozen=True)
class Tally:
    """`counts` are of answers, and `cells` of the `plain` cells, blank ones too."""

    sheet: Sheet
    counts: list[Counter[str]]
    cells: list[Counter[str]]
    invalid_if: dict[str, list[str]]


def tally_file(file: Path, expected: Sequence[str], settings: DataSettings, notes: Notes) -> Tally:
    with open_sheet(file, expected, settings, notes) as sheet:
        previews = Previews(sheet)
        preview_count = 0
        written = [Counter[str]() for _ in sheet.names]
        for _, row in sheet.rows:
            if previews.include(row):
                preview_count += 1
                continue
            for seen, cell in zip(written, row, strict=False):
                seen[cell if isinstance(cell, str) else cell_text(cell)] += 1
    if preview_count:
        notes.warnings.append(
            f"{file.name}: {preview_count:,} rows are previews or tests of the survey. The draft's "
            "`invalid_if` leaves them out."
        )
    cells = [Counter[str]() for _ in sheet.names]
    for own, seen in zip(cells, written, strict=True):
        for cell, count in seen.items():
            own[plain(cell)] += count
    counts = [_answers(own, sheet) for own in cells]
    if not any(counts):
        raise InputError(f"{file}: has no rows below the header. Give the survey's answers.")
    return Tally(sheet, counts, cells, previews.invalid_if)


def _answers(cells: Counter[str], sheet: Sheet) -> Counter[str]:
    missing = MISSING - {"-"} if "+" in cells else MISSING
    counts = Counter[str]()
    for cell, count in cells.items():
        text = answer_text(cell)
        if text not in missing:
            counts[with_decimal_point(text) if sheet.has_decimal_commas else text] += count
    return counts
