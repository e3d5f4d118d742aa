"""SPSS, Stata and SAS transport files, with what they say of their variables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from fedmental.config.settings import DataSettings
from fedmental.errors import InputError
from fedmental.records.files import check_unpacked
from fedmental.records.headers import cell_text

STAT_READERS = {".sav": "read_sav", ".zsav": "read_sav", ".dta": "read_dta", ".xpt": "read_xport"}


@dataclass(frozen=True)
class Variable:
    """`answers` are labels by code. Cells with a `missing` code are read as blank."""

    label: str
    answers: dict[str, str]
    missing: list[str]


def read_stat_file(
    file: IO[bytes], suffix: str, path: Path, encoding: str
) -> tuple[list[str], list[Variable], Iterator[Sequence[Any]]]:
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
