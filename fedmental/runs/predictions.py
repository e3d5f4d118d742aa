"""Tables of predictions, and the pseudonyms that stand in them for test users."""

import csv
import hmac
import json
import re
from collections.abc import Mapping, Sequence
from typing import IO, Any

from fedmental.records.corpus import User

_FORMULA = re.compile(r"[=+@\t\r]|-(?!\d+(\.\d+)?$)")


def pseudonym(user: User, secret: bytes) -> str:
    """The same in every run on this corpus, and of no use to someone who has only a name."""
    return (
        "u" + hmac.digest(secret, json.dumps([user.source, user.id]).encode(), "sha256").hex()[:16]
    )


def prediction_columns(probabilities: Sequence[float], classes: Sequence[str]) -> dict[str, Any]:
    best = max(range(len(classes)), key=probabilities.__getitem__)
    scores = {f"score_{name}": value for name, value in zip(classes, probabilities, strict=True)}
    return {"prediction": classes[best], **scores}


def write_rows(file: IO[str], rows: Sequence[Mapping[str, Any]]) -> None:
    """CSV in which text that a spreadsheet would run as a formula starts with an apostrophe."""
    writer = csv.writer(file, lineterminator="\n")
    for cells in [list(rows[0]), *(list(row.values()) for row in rows)]:
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in cells
        )
