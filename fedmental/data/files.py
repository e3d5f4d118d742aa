"""Find the files that `--data.path` names and open them, compressed or not, within limits."""

import bz2
import csv
import gzip
import hashlib
import io
import json
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from fedmental.config.settings import DataSettings, Paths, as_list
from fedmental.data.corpus import Notes
from fedmental.data.memory import is_table, saved_table
from fedmental.errors import InputError

MAX_FILE_BYTES = 8 * 2**30
MAX_LINE_CHARACTERS = 2**25
MAX_JSON_CHARACTERS = 2**30  # Of a whole document, which is parsed at once.
# An archive may unpack to this many bytes, or to this many times its size if that is more.
MAX_UNPACKED_BYTES = 2**28
MAX_UNPACKED_RATIO = 100

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_DAMAGED = (
    OSError,
    EOFError,
    NotImplementedError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
)
_LISTED = re.compile(r"""\s*(?:"([^"]*)"\s*|'([^']*)'\s*|([^,]*)),""")

csv.field_size_limit(MAX_LINE_CHARACTERS)

TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".zip"}
# In a folder these are often notes or copies, so one table of the kinds above comes first.
FURTHER_SUFFIXES = {".json", ".sav", ".zsav", ".dta", ".xpt"}
SYSTEM_FILES = (".", "~$", "__MACOSX", "_SUCCESS", "Thumbs.db")


def data_paths(settings: DataSettings) -> list[Path]:
    """Return the paths of `--data.path`, made absolute. Refuses empty and repeated ones."""
    if not settings.path or not all(as_list(settings.path)):
        raise InputError("--data.path is empty. Give a path, or leave it out for synthetic data.")
    paths = [Path(path).expanduser().absolute() for path in as_list(settings.path)]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("--data.path names the same corpus twice. Give each one once.")
    return paths


def check_synthetic(settings: DataSettings) -> None:
    """Refuse the options that need a file, in a run on synthetic data."""
    if settings.reader:
        raise InputError("--data.reader has nothing to read. Give --data.path.")
    if settings.site_column:
        raise InputError(
            "--data.site_column: the synthetic data has no sites. Give --data.path, or make some "
            "up with --sites.count."
        )


def posts_tables(path: Path, settings: DataSettings, notes: Notes) -> list[Path]:
    """List a path's tables: the file itself, a folder's one table, or else all tables below it."""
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
    """Return the file itself, or the one table in a folder. A user's own reader gets the folder."""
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


def table_suffix(path: Path) -> str:
    """Return a file's lower-case suffix, ignoring a final `.gz`, `.bz2` or `.xz`."""
    unpacked = Path(path.stem) if path.suffix.lower() in _DECOMPRESSORS else path
    return unpacked.suffix.lower()


def files_in(paths: list[Path]) -> list[Path]:
    """List the files among `paths` and in all folders below them."""
    return [file for path in paths for file in (path, *sorted(path.rglob("*"))) if file.is_file()]


def content_digest(paths: list[Path]) -> str:
    """Hash the names and contents of all files at or below `paths`."""
    digest = hashlib.sha256()
    for path in files_in(paths):
        if path.stat().st_size > MAX_FILE_BYTES:
            continue  # Readers refuse it, and hashing would only delay that.
        with path.open("rb") as file:
            digest.update(bytes(path) + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@contextmanager
def open_bytes(path: Path) -> Iterator[tuple[IO[bytes], str]]:
    """Open a file, decompressing it if need be. Yields it with its content's lower-case suffix."""
    suffix = path.suffix.lower()
    with reading(path):
        check_size(path, path.stat().st_size)
        if suffix == ".zip":
            with zipfile.ZipFile(path) as archive, archive.open(_only_file(path, archive)) as file:
                yield file, Path(file.name).suffix.lower()
        elif suffix in _DECOMPRESSORS:
            with _DECOMPRESSORS[suffix](path) as file:
                while file.read(2**22):  # Before any of it is held as rows.
                    check_unpacked(path, file.tell())
                file.seek(0)
                yield file, Path(path.stem).suffix.lower()
        else:
            with path.open("rb") as file:
                yield file, suffix


def _only_file(path: Path, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    """Return a zip archive's one file. Raises InputError unless there is one, unencrypted."""
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not member.filename.startswith("__MACOSX/")
    ]
    if len(members) != 1:
        raise InputError(
            f"{path}: the archive holds {len(members)} files, not one table. "
            "Extract it and give the table or the extracted folder."
        )
    if members[0].flag_bits & 1:
        raise InputError(f"{path}: the archive has a password. Extract it and give the table.")
    check_unpacked(path, members[0].file_size)
    return members[0]


@contextmanager
def reading(where: object) -> Iterator[None]:
    """Turn the ways in which a file can be unreadable into one message."""
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{where}: the text is not in the expected encoding (UTF-8 by default). Save the "
            "file as UTF-8, or give --data.encoding, such as cp1252 or utf-16."
        ) from error
    except _DAMAGED as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"{where}: cannot be read ({cause}). Check that it is there, whole and readable."
        ) from error


def check_size(where: object, size: int) -> None:
    """Raise InputError if `size` is over the limit for a file."""
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{where}: larger than the limit of {MAX_FILE_BYTES // 2**30} GiB. "
            "Remove unused columns or unlabelled users."
        )


def check_unpacked(path: Path, size: int) -> None:
    """Raise InputError if an archive unpacks to more than the limits allow."""
    check_size(path, size)
    if size > max(MAX_UNPACKED_BYTES, MAX_UNPACKED_RATIO * path.stat().st_size):
        raise InputError(
            f"{path}: unpacks to more than the limit of {MAX_UNPACKED_BYTES // 2**20} MiB and "
            f"{MAX_UNPACKED_RATIO} times its size. If that is right, give it as a plain CSV file."
        )


def as_text(file: IO[bytes], encoding: str) -> io.TextIOWrapper:
    """Decode a binary file as it is read. Raises InputError for an unknown encoding."""
    try:
        return io.TextIOWrapper(file, encoding=encoding, newline="")
    except LookupError as error:
        raise InputError(f"--data.encoding: {error}. Try utf-8, cp1252 or utf-16.") from error


def lines_of(file: IO[bytes], where: object, encoding: str = "utf-8-sig") -> Iterator[str]:
    """Yield a file's lines, and enforce the limits on a line's length and on the total size."""
    text = as_text(file, encoding)
    size = 0
    with naming_broken_line(file, where, encoding):
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{where}, line {number}: longer than the limit of {MAX_LINE_CHARACTERS:,} "
                    "characters. Give each post a row of its own."
                )
            size += len(line)
            check_size(where, size)
            yield line


@contextmanager
def naming_broken_line(file: IO[bytes], where: object, encoding: str) -> Iterator[None]:
    """Turn a failure to decode `file` into an InputError that names the line."""
    try:
        yield
    except UnicodeDecodeError as error:
        # Text is decoded in blocks, and the error holds the one that was read last.
        left = file.tell() - len(error.object) + error.start
        file.seek(0)
        breaks = dict.fromkeys((end.encode(error.encoding) for end in "\r\n"), 0)
        while block := file.read(min(left, 2**22)):
            left -= len(block)
            breaks = {end: count + block.count(end) for end, count in breaks.items()}
        raise InputError(
            f"{where}, line {max(breaks.values()) + 1}: a character is not in the expected "
            f"encoding ({encoding.removesuffix('-sig')}). If it is broken, correct it there. If "
            "the whole file has another, give --data.encoding, such as utf-8, cp1252 or utf-16."
        ) from None


def parse_json(text: str) -> Any:
    """Parse JSON, keeping numbers as the text that was written so that long ids stay exact."""
    return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None)


def json_lines(lines: Iterable[str], where: object) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each object of a JSON Lines file with its line number."""
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = parse_json(line)
        except (json.JSONDecodeError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(
                f"{where}, line {number}: not a JSON object. "
                "JSON Lines has one whole object on each line; mend or remove this one."
            )
        yield number, record


def with_tables_saved(overrides: Any) -> Any:
    """Return overrides whose `data.path` names a file for each table that it held in memory."""
    if not isinstance(overrides, Mapping):
        return overrides
    saved = dict(overrides)
    if not isinstance(path := saved.get("data.path"), str | os.PathLike | None):
        saved["data.path"] = as_paths(path)
    if isinstance(data := saved.get("data"), Mapping) and "path" in data:
        saved["data"] = {
            **data,
            "path": with_tables_saved({"data.path": data["path"]})["data.path"],
        }
    return saved


def as_paths(path: Paths | Any, name: str = "table") -> list[str]:
    """Return the paths in what `--data.path` takes: one, several, or the text `[a.csv, b.csv]`.

    In such a text, a name in quotes may hold commas. A table in memory is saved under `name`.
    """
    if is_table(path):
        return [saved_table(path, name)]
    if isinstance(path, Mapping) or not isinstance(path, Iterable | os.PathLike):
        raise InputError(
            f"--data.path: a {type(path).__name__} is not data. Give a path, a pandas, Polars or "
            "Arrow table, a Hugging Face Dataset, or a list of them."
        )
    if not isinstance(path, str | os.PathLike):
        return [text for at, one in enumerate(path, 1) for text in as_paths(one, f"{name}-{at}")]
    text = os.fspath(path)
    # Unlike `Path.exists`, this takes text that is too long for a file's name.
    if not (text.startswith("[") and text.endswith("]")) or os.path.exists(text):  # noqa: PTH110
        return [text]
    with suppress(ValueError, RecursionError):
        if (names := parse_json(text)) and all(isinstance(name, str) for name in names):
            return names
    return ["".join(parts).strip() for parts in _LISTED.findall(text[1:-1] + ",")]
