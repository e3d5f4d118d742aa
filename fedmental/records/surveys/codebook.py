"""Read a codebook: a table with a row a variable, which gives its wording and its answers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedmental.errors import InputError
from fedmental.records.corpus import Notes
from fedmental.records.headers import cell_text, column_key, plain
from fedmental.records.paths import only_table
from fedmental.records.surveys.tables import endings, slug
from fedmental.records.table import open_table

# For each role, the first of these names that the header has.
_COLUMNS = {
    "variable": ("variable", "variable name", "variable / field name", "column", "field", "name"),
    "label": ("label", "variable label", "field label", "wording"),
    "question": ("question", "question text", "description"),
    "answers": ("answers", "codes", "values", "choices", "choices, calculations, or slider labels"),
    "file": ("file", "survey", "table", "dataset", "site", "cycle", "wave", "year"),
}
_CODED = re.compile(r"(-?\d+(?:\.\d+)?|\w+(?=\s*=))\s*(?:=|:\s|,\s)\s*(.+)")


@dataclass(frozen=True)
class Entry:
    """`answers` are pairs of a code and a label. Where a file holds labels, the two are alike."""

    label: str
    question: str
    answers: tuple[tuple[str, str], ...]


class Codebook:
    def __init__(self, path: Path, notes: Notes, encoding: str) -> None:
        self.path = only_table(path.expanduser())
        self._entries: dict[str, dict[str, Entry]] = {}
        expected = [name for names in _COLUMNS.values() for name in names]
        own_notes = Notes()
        with open_table(self.path, expected, own_notes, encoding=encoding) as table:
            columns = self._columns(table.header)
            for number, cells in table.rows:
                row = {role: cell_text(cells[at]) for role, at in columns.items()}
                if row["variable"]:
                    self._add(row, f"{self.path}, {table.unit} {number}")
                else:
                    own_notes.drop("rows with no variable")
        for what, count in own_notes.dropped.items():
            notes.drop(f"{what} in {self.path.name}", count)

    @property
    def variables(self) -> list[str]:
        return [variable for entries in self._entries.values() for variable in entries]

    def entries_for(self, path: Path) -> dict[str, Entry]:
        """By the `plain` name. A row for `2005-06` is for `nhanes-2005-06.csv`."""
        for name in [path.name, *endings(path)[1:3]]:
            found = [key for key in self._entries if key and f"-{key}-" in f"-{slug(name)}-"]
            longest = max(found, key=len, default="")
            if any(f"-{key}-" not in f"-{longest}-" for key in found):
                raise InputError(
                    f"{self.path}: the rows for {' and '.join(found)} could all be for {path}. "
                    "Give the files' whole names in the codebook."
                )
            if found:
                break
        return self._entries.get("", {}) | self._entries.get(longest, {})

    def _columns(self, header: Sequence[str]) -> dict[str, int]:
        keys = list(map(column_key, header))
        columns: dict[str, int] = {}
        for role, names in _COLUMNS.items():
            for key in map(column_key, names):
                if key in keys:
                    columns.setdefault(role, keys.index(key))
        if "variable" not in columns or columns.keys() <= {"variable", "file"}:
            raise InputError(
                f"{self.path}, header: not a codebook. Give it a column `variable`, and `label`, "
                "`question` or `answers`."
            )
        return columns

    def _add(self, row: dict[str, str], place: str) -> None:
        entry = Entry(
            " ".join(row.get("label", "").split()),
            " ".join(row.get("question", "").split()),
            _answers(row.get("answers", "")),
        )
        entries = self._entries.setdefault(slug(row.get("file", "")), {})
        if entries.setdefault(plain(row["variable"]), entry) != entry:
            raise InputError(
                f"{place}: an earlier row describes this variable differently. Keep one row, with "
                "all its answers as `1 = Yes | 2 = No`, or say whose each is in a column `file`."
            )


def _answers(cell: str) -> tuple[tuple[str, str], ...]:
    separator = r"[|\r\n]" if re.search(r"[|\r\n]", cell) else ";"
    pairs = []
    for part in re.split(separator, cell):
        text = " ".join(part.split())
        coded = _CODED.fullmatch(text)
        if coded:
            pairs.append((coded[1], coded[2]))
        elif text:
            pairs.append((text, text))
    return tuple(pairs)
