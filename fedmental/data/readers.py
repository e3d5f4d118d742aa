"""Build and call the user's own reader, whose rows are then read as any table's."""

import copy
import datetime
import numbers
import traceback
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from fedmental.config.sections import Component, Plugin, class_path_of
from fedmental.config.settings import DataSettings
from fedmental.errors import InputError

_CELLS = str | numbers.Number | datetime.date | datetime.time | uuid.UUID | dict | None


class Reader(Protocol):
    """Reads a format that FedMental does not. Name it with `--data.reader`.

    Its rows are then treated as a table's: the same columns are looked for, and ids, labels and
    schemas are checked in the same way. A row must depend on that person's record alone.
    """

    def read(self, path: Path) -> Iterable[Mapping[str, Any]]:
        """Yield a mapping for each row, from column names to text, numbers, None or lists of posts.

        `path` is one of `--data.path`, a file or a folder. It may be read more than once.
        """
        ...


def read_rows(plugin: Plugin, path: Path) -> tuple[list[str], list[list[Any]]]:
    """Run the user's reader. Returns the names of all columns, and each row's cells under them."""
    component = Component.of(plugin, "data.reader")
    reader = build(component, "data.reader")
    name = component.class_path
    if not callable(getattr(reader, "read", None)):
        raise InputError(f"--data.reader: {name} is not a reader. Give it `read(path)`.")
    records = [
        _record(row, f"{path}, row {number}: {name}")
        for number, row in enumerate(_rows(reader, name, path), 1)
    ]
    names = list(dict.fromkeys(column for record in records for column in record))
    if not any(names):
        raise InputError(f"{path}: {name} gave no rows. Its `read` must yield a mapping a row.")
    return names, [[record.get(column) for column in names] for record in records]


def _rows(reader: Reader, name: str, path: Path) -> Iterator[Any]:
    remedy = "Correct the reader or the file; --data.reader null reads an ordinary table"
    with quoting_nothing(f"{path}: {name}", remedy):
        rows = reader.read(path)
        yield from () if rows is None else rows


def _record(row: Any, place: str) -> dict[str, Any]:
    if not isinstance(row, Mapping):
        raise InputError(
            f"{place} gave a {type(row).__name__}. Yield a mapping from column names to cells."
        )
    if not all(isinstance(column, str) for column in row):
        raise InputError(f"{place} gave a column name that is not text. Name every column.")
    return {column.strip(): _cell(cell, place) for column, cell in row.items()}


def _cell(cell: Any, place: str) -> Any:
    """Convert a reader's cell to a plain value, as JSON would hold it.

    Other types are refused, since they would be read as their `repr`.
    """
    if type(cell).__name__ in ("NAType", "NaTType"):  # The gaps of pandas.
        return None
    if hasattr(cell, "tolist"):  # NumPy's arrays and numbers.
        cell = cell.tolist()
    if isinstance(cell, list | tuple):
        return [_cell(part, place) for part in cell]
    if not isinstance(cell, _CELLS):
        raise InputError(
            f"{place} gave a cell of the type {type(cell).__name__}. Give text, a number, None, "
            "or a list of posts."
        )
    return cell


def data_settings(reader: Any = None, **options: Any) -> DataSettings:
    """Build `DataSettings` from a Python caller's keywords. `reader` may be the class itself."""
    if isinstance(reader, type):
        reader = class_path_of(reader)
    elif isinstance(reader, dict) and isinstance(reader.get("class_path"), type):
        reader = reader | {"class_path": class_path_of(reader["class_path"])}
    if not isinstance(reader, str | dict | None):
        raise InputError("--data.reader: give the class or its path, and not an instance.")
    return DataSettings(reader=reader, **options)


def build(component: Component, option: str) -> Any:
    """Instantiate a class that a config names. Raises InputError, naming `option`, on failure.

    Each instance gets its own copy of the arguments, so that two share nothing through them.
    """
    own_class = component.resolve()
    try:
        return own_class(**copy.deepcopy(component.init_args))
    except Exception as error:  # It has seen no data yet, so its message can be shown.
        cause = " ".join(str(error).split())
        raise InputError(
            f"--{option}: {component.class_path} cannot be built ({type(error).__name__}: "
            f"{cause}). Check its init_args."
        ) from error


@contextmanager
def quoting_nothing(place: str, remedy: str) -> Iterator[None]:
    """Turn any exception into an InputError with its type and line, but not its message.

    The message of a user's code could quote somebody's data.
    """
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        # The first is this function's, and the second its caller's.
        own = frames[min(2, len(frames) - 1)]
        raise InputError(
            f"{place} raised {type(error).__name__} at {Path(own.filename).name}, line "
            f"{own.lineno}. Its message is withheld, since it may quote somebody. {remedy}."
        ) from None
