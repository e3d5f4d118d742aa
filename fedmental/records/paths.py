"""The files and folders that `--data.path` names."""

import hashlib
from pathlib import Path

from fedmental.config.settings import DataSettings, as_list
from fedmental.errors import InputError
from fedmental.records.files import MAX_FILE_BYTES

TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".zip"}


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
            f"{path}: the folder is not one CLPsych, UMD or MTL-D corpus, nor does it hold exactly "
            "one table. Give the file itself, or a list such as --data.path '[a.csv, b.csv]'."
        )
    return tables[0]
