"""Save a table that is in memory as a file, so that a stored config can name it and repeat the run.

pandas, Polars and Hugging Face's `datasets` are known by their methods, and never imported.
"""

import hashlib
import json
import logging
from collections.abc import Mapping
from typing import Any

from fedmental.data.headers import cell_text
from fedmental.errors import InputError
from fedmental.system.cache import cache_root, replacing

log = logging.getLogger(__name__)


def is_table(data: object) -> bool:
    """Whether this is a pandas, Polars or Arrow table, or a Hugging Face `Dataset`."""
    return hasattr(type(data), "columns") or hasattr(type(data), "column_names")


def saved_table(table: Any, name: str) -> str:
    """Write a table as Parquet that only its owner can read. The path follows from its cells."""
    import pyarrow
    import pyarrow.parquet

    written = pyarrow.BufferOutputStream()
    try:
        arrow = _as_arrow(table).replace_schema_metadata().combine_chunks()
        pyarrow.parquet.write_table(arrow, written)
    except Exception as error:  # Its message may quote a cell.
        raise InputError(
            f"The {type(table).__name__} cannot be read as a table ({type(error).__name__}). Give "
            "one table or a list of them, whose cells are text, numbers, dates or lists."
        ) from None
    content = written.getvalue()
    folder = cache_root().absolute() / "tables"
    path = folder / hashlib.sha256(content).hexdigest()[:32] / f"{name}.parquet"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with replacing(path) as file:
            file.write(content)
    except OSError as error:
        raise InputError(
            f"{folder}: the table cannot be saved there ({error.strerror}). Set FEDMENTAL_CACHE to "
            "another folder, or save it as Parquet or CSV and give its path."
        ) from error
    log.warning("The table is read from a copy that only you can open: %s", path)
    return str(path)


def _as_arrow(table: Any) -> Any:
    import pyarrow

    if isinstance(table, Mapping):
        raise TypeError("a DatasetDict holds several tables")
    if hasattr(type(table), "iloc"):
        index = table.index
        named = [name for name in index.names if name is not None and name not in table.columns]
        if index.dtype.kind == "M" and index.name is None and "time" not in table.columns:
            index, named = index.rename("time"), ["time"]
        columns = [*((name, index.get_level_values(name)) for name in named), *table.items()]
        return pyarrow.table(
            [_pandas_column(cells) for _, cells in columns], [str(name) for name, _ in columns]
        )
    if hasattr(type(table), "with_format"):
        arrow = table.with_format("arrow")[:]  # Unlike its `data`, this follows any selection.
        for at, name in enumerate(arrow.column_names):
            # A ClassLabel's numbers do not say which is at risk. -1 stands for no label.
            if words := getattr(table.features[name], "names", None):
                labels = map(dict(enumerate(words)).get, arrow[name].to_pylist())
                arrow = arrow.set_column(at, name, pyarrow.array(labels, pyarrow.string()))
        return arrow
    table = table.collect() if hasattr(type(table), "collect") else table
    return table.to_arrow() if hasattr(type(table), "to_arrow") else pyarrow.table(table)


def _pandas_column(cells: Any) -> Any:
    """Convert a column. One of mixed types becomes text, as it would in a CSV file."""
    import pyarrow

    if str(cells.dtype).startswith("period"):  # Arrow would hold a count with no unit.
        cells = cells.array.to_timestamp()
    try:
        return pyarrow.array(cells, from_pandas=True)
    except (pyarrow.ArrowException, OverflowError):
        pairs = zip(cells, cells.isna(), strict=True)
        return pyarrow.array([None if is_gap else _as_text(cell) for cell, is_gap in pairs])


def _as_text(cell: Any) -> str:
    is_nested = isinstance(cell, list | tuple)
    return json.dumps(cell, default=str) if is_nested else cell_text(cell)
