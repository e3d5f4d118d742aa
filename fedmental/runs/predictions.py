"""Tables of predictions, and the pseudonyms that stand in them for test users."""

import csv
import hmac
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from fedmental.runs.folder import PREDICTIONS

_FORMULA = re.compile(r"[=+@\t\r]|-(?!\d+(\.\d+)?$)")


def pseudonym(identity: Sequence[str], secret: bytes) -> str:
    """Return the id that stands for a person in `predictions.csv`.

    It is the same in every run on this corpus, and cannot be worked out from a name alone.
    """
    return "u" + hmac.digest(secret, json.dumps(identity).encode(), "sha256").hex()[:16]


def write_predictions(folder: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write a run's `predictions.csv`, sorted by pseudonym."""
    with (folder / PREDICTIONS).open("w", newline="", encoding="utf-8") as file:
        # The split's order follows from the real ids.
        write_rows(file, sorted(rows, key=lambda row: row["id"]))


def score_columns(probabilities: Sequence[float], classes: Sequence[str]) -> dict[str, float]:
    """Name one person's probabilities as the `score_CLASS` columns."""
    return {f"score_{name}": value for name, value in zip(classes, probabilities, strict=True)}


def write_rows(file: IO[str], rows: Sequence[Mapping[str, Any]]) -> None:
    """Write dictionaries as CSV, with an empty cell where a row lacks another's column."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    write_cells(file, [names, *([row.get(name, "") for name in names] for row in rows)])


def write_cells(file: IO[str], rows: Sequence[Sequence[Any]]) -> None:
    """Write CSV, with an apostrophe before text that a spreadsheet would run as a formula."""
    writer = csv.writer(file, lineterminator="\n")
    for cells in rows:
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in cells
        )
