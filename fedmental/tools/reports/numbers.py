"""Turn a table as a reader sees it into columns of plain numbers, for a script."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from fedmental.tools.reports.formatting import NO_SPREAD, NOT_TESTABLE, NOTHING, WITHHELD

_NUMBER = r"-?\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?"
_CELL = re.compile(
    rf"(?:(?P<below><)?(?P<value>{_NUMBER})(?P<unit>%| Bytes?| [kMGT]B)?)?"
    rf"(?: ± (?P<sd>{_NUMBER}))?(?: of (?P<of>{_NUMBER}))?"
    rf"(?: ?\(?(?P<low>{_NUMBER}) to (?P<high>{_NUMBER})\)?)?(?: \((?P<note>.*)\))?"
)
_UNITS = {"%": 0.01, " kB": 1e3, " MB": 1e6, " GB": 1e9, " TB": 1e12}
_VERDICTS = ("Equivalent", "Verdict")
_NO_NUMBER = {NO_SPREAD, NOT_TESTABLE, WITHHELD, "not attacked", "not measured"}
_PARTS = ("value", "sd", "of", "low", "high", "note")


def as_numbers(
    headings: Sequence[str], rows: Sequence[Sequence[str]], texts: Collection[str]
) -> list[tuple[Any, ...]]:
    """Return the headings and rows, with a column for each deviation, bound and word in a cell.

    `texts` are the headings of columns that hold names. A missing number is an empty cell.
    """
    columns: list[list[Any]] = []
    for heading, cells in zip(headings, zip(*rows, strict=True), strict=True):
        if heading in texts:
            columns.append([heading, *cells])
            continue
        if " / " in heading:  # Such as the sizes of the three splits.
            each = ([_parts(one).get("value") for one in cell.split(" / ")] for cell in cells)
            columns += map(list, zip(heading.split(" / "), *each, strict=False))
            continue
        parts = list(map(_parts, cells))
        held = [name for name in _PARTS if any(name in own for own in parts)] or ["value"]
        is_words = held == ["note"] and (heading in _VERDICTS or _NO_NUMBER.isdisjoint(cells))
        held = ["value", "note"] if held == ["note"] and not is_words else held
        for name in held:
            title = heading if name == "value" or is_words else f"{heading}, {name}"
            columns.append([title, *(own.get(name) for own in parts)])
    return list(zip(*columns, strict=True))


def _parts(cell: str) -> dict[str, Any]:
    if cell in ("", NOTHING):
        return {}
    found = re.fullmatch(rf"(?P<low>{_NUMBER}) to (?P<high>{_NUMBER})", cell) or _CELL.fullmatch(
        cell
    )
    if not found:
        return {"note": cell}
    parts: dict[str, Any] = {name: text for name, text in found.groupdict().items() if text}
    scale = _UNITS.get(parts.pop("unit", ""))
    for name in parts.keys() - {"note", "below"}:
        parts[name] = float(parts[name].replace(",", "")) * (scale or 1)
        parts[name] = int(parts[name]) if parts[name].is_integer() else round(parts[name], 12)
    return parts | ({"note": "or less"} if parts.pop("below", None) else {})
