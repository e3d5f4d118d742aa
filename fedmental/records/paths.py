"""The files and folders that `--data.path` names."""

import hashlib
from pathlib import Path

from fedmental.config.settings import DataSettings, as_list
from fedmental.errors import InputError
from fedmental.records.corpus import Notes
from fedmental.records.files import MAX_FILE_BYTES

TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".zip"}
# In a folder these are often notes or copies, so one table of the kinds above comes first.
FURTHER_SUFFIXES = {".json", ".sav", ".zsav", ".dta", ".xpt"}
SYSTEM_FILES = (".", "~$", "__MACOSX", "_SUCCESS", "Thumbs.db")
_PACKED = {".gz", ".bz2", ".xz"}


def data_paths(settings: DataSettings) -> list[Path]:
    if not settings.path or not all(as_list(settings.path)):
        raise InputError("--data.path is empty. Give a path, or leave it out for synthetic data.")
    paths = [Path(path).expanduser().absolute() for path in as_list(settings.path)]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("--data.path names the same corpus twice. Give each one once.")
    return paths


def files_in(paths: list[Path]) -> list[Path]:
    return [file for path in paths for file in (path, *sorted(path.rglob("*"))) if file.is_file()]


def content_digest(paths: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in files_in(paths):
        if path.stat().st_size > MAX_FILE_BYTES:
            continue  # Readers refuse it, and hashing would only delay that.
        with path.open("rb") as file:
            digest.update(bytes(path) + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def check_synthetic(settings: DataSettings) -> None:
    """Where there is no path."""
    if settings.reader:
        raise InputError("--data.reader has nothing to read. Give --data.path.")
    if settings.site_column:
        raise InputError(
            "--data.site_column: the synthetic data has no sites. Give --data.path, or make some "
            "up with --sites.count."
        )


def table_suffix(path: Path) -> str:
    unpacked = Path(path.stem) if path.suffix.lower() in _PACKED else path
    return unpacked.suffix.lower()


def posts_tables(path: Path, settings: DataSettings, notes: Notes) -> list[Path]:
    """The file itself, the folder's one table, or else every table in it and below."""
    if settings.reader or not path.is_dir():
        return [only_table(path, settings)]
    files = [
        file
        for file in files_in([path])
        if not any(part.startswith(SYSTEM_FILES) for part in file.relative_to(path).parts)
    ]
    tables = [one for one in files if one.parent == path and table_suffix(one) in TABLE_SUFFIXES]
    if len(tables) != 1:
        tables = [one for one in files if table_suffix(one) in TABLE_SUFFIXES | FURTHER_SUFFIXES]
    if not tables:
        raise InputError(
            f"{path}: the folder is not a CLPsych, UMD or MTL-D corpus, and holds no table such as "
            "a CSV or JSON file. Give the file itself, or see --data.reader."
        )
    unread = [one.relative_to(path).as_posix() for one in sorted(set(files) - set(tables))]
    notes.leave_unread("files", path.name, unread, "To read one, add it to --data.path")
    return tables


def only_table(path: Path, settings: DataSettings | None = None) -> Path:
    """The file itself, or the one table in the folder. The user's own reader gets the folder."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    if (settings and settings.reader) or not path.is_dir():
        return path
    tables = [
        file
        for file in path.iterdir()
        if TABLE_SUFFIXES.intersection(map(str.lower, file.suffixes))
    ]
    if len(tables) != 1:
        raise InputError(
            f"{path}: the folder does not hold exactly one table. Give the file itself."
        )
    return tables[0]
