"""The survey files that `--data.path` names, and a name for each."""

import re
from collections.abc import Sequence
from pathlib import Path

from fedmental.config.settings import DataSettings
from fedmental.config.sites import MAX_SITES
from fedmental.errors import InputError
from fedmental.records.corpus import Notes
from fedmental.records.headers import column_key
from fedmental.records.paths import (
    FURTHER_SUFFIXES,
    SYSTEM_FILES,
    TABLE_SUFFIXES,
    data_paths,
    only_table,
    table_suffix,
)
from fedmental.records.surveys.schema import MAX_NAME_CHARACTERS

_PACKED = {".gz", ".bz2", ".xz", ".zip"}
_CODEBOOK = re.compile("codebook|datadictionary")
_MOST_LISTED = 10


def survey_tables(settings: DataSettings, notes: Notes) -> list[Path]:
    """In the order of the paths, with a folder's tables in the order of their names."""
    tables = [table for path in data_paths(settings) for table in tables_in(path, settings, notes)]
    if len({table.resolve() for table in tables}) < len(tables):
        raise InputError("--data.path names the same table twice. Give each one once.")
    if len(tables) > MAX_SITES:
        raise InputError(f"--data.path: over {MAX_SITES:,} tables. Give fewer.")
    return tables


def tables_in(path: Path, settings: DataSettings, notes: Notes) -> list[Path]:
    """The file itself, or each table of a folder but its codebook."""
    if settings.reader or not path.is_dir():
        return [only_table(path, settings)]
    entries = sorted(one for one in path.iterdir() if not one.name.startswith(SYSTEM_FILES))
    files = [one for one in entries if not (one.is_dir() or _CODEBOOK.search(column_key(one.name)))]
    surveys = [one for one in files if table_suffix(one) in TABLE_SUFFIXES]
    surveys = surveys or [one for one in files if table_suffix(one) in FURTHER_SUFFIXES]
    if not surveys:
        raise InputError(
            f"{path}: the folder holds no survey table, such as a CSV or xlsx file. Give the file "
            "itself, or a list such as --data.path '[a.csv, b.csv]'."
        )
    unread = [one.name for one in sorted(set(entries) - set(surveys))]
    if unread:
        listed = ", ".join(unread[:_MOST_LISTED])
        if len(unread) > _MOST_LISTED:
            listed += f" and {len(unread) - _MOST_LISTED:,} more"
        notes.warnings.append(f"{path.name}: not read, as codebooks or not tables: {listed}.")
    return surveys


def endings(path: Path) -> list[str]:
    """What a file may be called, shortest first: `data`, `north-data`, and so on."""
    unpacked = Path(path.stem) if path.suffix.lower() in _PACKED else path
    stem = unpacked.stem if unpacked.suffix[1:].isalpha() else unpacked.name
    parts = [*path.absolute().parts[1:-1], stem]
    return ["-".join(parts[-depth:]) for depth in range(1, len(parts) + 1)]


def file_names(paths: Sequence[Path]) -> list[str]:
    """The shortest endings that tell the files apart, also where letter case does not count."""
    choices = [endings(path) for path in paths]
    for depth in range(max(map(len, choices))):
        names = [own[min(depth, len(own) - 1)] for own in choices]
        if len({name.casefold() for name in names}) == len(names):
            break
    seen: dict[str, Path] = {}
    for path, name in zip(paths, names, strict=True):
        other = seen.setdefault(name.casefold(), path)
        if other != path:
            raise InputError(
                f"{path}: would have the same name as {other}. If they are copies, give one. "
                "Otherwise rename one."
            )
    for path, name in zip(paths, names, strict=True):
        if len(name) > MAX_NAME_CHARACTERS:
            raise InputError(
                f"{path}: a survey's name has at most {MAX_NAME_CHARACTERS} characters. Give the "
                "file a short name of its own."
            )
    return names


def slug(name: str) -> str:
    return re.sub(r"\W+", "-", name.casefold()).strip("-")
