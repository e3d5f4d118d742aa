"""Open text files, compressed or not, within stated limits."""

import bz2
import csv
import gzip
import io
import json
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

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

csv.field_size_limit(MAX_LINE_CHARACTERS)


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
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{where}: larger than the limit of {MAX_FILE_BYTES // 2**30} GiB. "
            "Remove unused columns or unlabelled users."
        )


def check_unpacked(path: Path, size: int) -> None:
    check_size(path, size)
    if size > max(MAX_UNPACKED_BYTES, MAX_UNPACKED_RATIO * path.stat().st_size):
        raise InputError(
            f"{path}: unpacks to more than the limit of {MAX_UNPACKED_BYTES // 2**20} MiB and "
            f"{MAX_UNPACKED_RATIO} times its size. If that is right, give it as a plain CSV file."
        )


@contextmanager
def open_bytes(path: Path) -> Iterator[tuple[IO[bytes], str]]:
    """The decompressed content, and the lower-case suffix that says what it is."""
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


def as_text(file: IO[bytes], encoding: str) -> io.TextIOWrapper:
    try:
        return io.TextIOWrapper(file, encoding=encoding, newline="")
    except LookupError as error:
        raise InputError(f"--data.encoding: {error}. Try utf-8, cp1252 or utf-16.") from error


def lines_of(file: IO[bytes], where: object, encoding: str = "utf-8-sig") -> Iterator[str]:
    text = as_text(file, encoding)
    size = 0
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{where}, line {number}: longer than the limit of {MAX_LINE_CHARACTERS:,} "
                "characters. Give each post a row of its own."
            )
        size += len(line)
        check_size(where, size)
        yield line


def parse_json(text: str) -> Any:
    """Numbers stay as they were written, so that long ids survive."""
    return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None)


def json_lines(lines: Iterable[str], where: object) -> Iterator[tuple[int, dict[str, Any]]]:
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
