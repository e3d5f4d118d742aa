"""Read a codebook, and give drafted columns the wording and answers that it has for them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import inf
from pathlib import Path
from typing import Any

from fedmental.data.corpus import Notes
from fedmental.data.files import only_table
from fedmental.data.headers import cell_text, column_key, plain, without_markup
from fedmental.data.surveys.answers import (
    MISSING,
    NO_ANSWER,
    NOT_ON_A_SCALE,
    YES_NO,
    answer_text,
    as_number,
)
from fedmental.data.surveys.matching import endings, slug
from fedmental.data.surveys.values import ZERO, read_values
from fedmental.data.table import open_table
from fedmental.errors import InputError
from fedmental.tools.drafting.draft import Column

# For each role, the first of these names that the header has.
_COLUMNS = {
    "variable": (
        "variable",
        "variable name",
        "variable / field name",
        "field name",
        "column",
        "field",
        "name",
    ),
    "label": ("label", "variable label", "field label", "wording"),
    "question": ("question", "question text", "description"),
    "answers": (
        "answers",
        "codes",
        "values",
        "choices",
        "choices, calculations, or slider labels",
        "select choices or calculations",
    ),
    "type": ("field type",),
    "identifier": ("identifier?", "identifier"),
    "file": ("file", "survey", "table", "dataset", "site", "cycle", "wave", "year"),
}
_CODED = re.compile(r"(-?\d+(?:\.\d+)?|\w+(?=\s*=))\s*(?:=|:\s|,\s)\s*(.+)")

_REDCAP_CODED = re.compile(r"([\w.-]+)\s*,\s*(.+)")
_REDCAP_CHOICES = {"yesno": "0, No | 1, Yes", "truefalse": "0, No | 1, Yes"}
_REDCAP_LISTS = ("radio", "dropdown", "checkbox")

_MOST_STEPS = 10
_NUMBER = r"(-?\d+(?:\.\d+)?)"
_RANGE = re.compile(rf"{_NUMBER} ?(?:to|-|\.\.) ?{_NUMBER}")
_END = re.compile(rf"{_NUMBER}(?: \(.*\))?")  # Such as `80 (80 or more)`.


@dataclass(frozen=True)
class Entry:
    """What a codebook says about one variable.

    `answers` are pairs of a code and a label. Where a file holds labels, the two are the same.
    """

    label: str
    question: str
    answers: tuple[tuple[str, str], ...]
    identifies: bool = False


class Codebook:
    """A table of variables with their wordings and answers, for one survey file or several."""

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
        """The names of all variables that are described."""
        return [variable for entries in self._entries.values() for variable in entries]

    def entries_for(self, path: Path) -> dict[str, Entry]:
        """Return the entries that apply to a file, by the variable's `plain` name.

        The codebook may name a file in part: a row for `2005-06` applies to `nhanes-2005-06.csv`.
        """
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
        kind, choices = plain(row.get("type", "")), row.get("answers", "")
        if (
            "type" in row and kind not in _REDCAP_LISTS
        ):  # It may hold a formula, or a slider's ends.
            choices = _REDCAP_CHOICES.get(
                kind, "" if kind in ("calc", "slider", "sql") else choices
            )
        entry = Entry(
            without_markup(row.get("label", "")),
            without_markup(row.get("question", "")),
            _answers(choices, _REDCAP_CODED if kind in _REDCAP_LISTS else _CODED),
            plain(row.get("identifier", "")) in ("y", "yes", "1", "true"),
        )
        variable = plain(row["variable"])
        described = {variable: entry}
        if kind == "checkbox":  # The export has a column for each box.
            described = {
                f"{variable}___{re.sub('[.-]', '_', code.casefold())}": replace(
                    entry, label=f"{entry.label} - {label}", answers=()
                )
                for code, label in entry.answers
            }
        entries = self._entries.setdefault(slug(row.get("file", "")), {})
        if any(entries.setdefault(name, own) != own for name, own in described.items()):
            raise InputError(
                f"{place}: an earlier row describes this variable differently. Keep one row, with "
                "all its answers as `1 = Yes | 2 = No`, or say whose each is in a column `file`."
            )


def _answers(cell: str, pattern: re.Pattern[str]) -> tuple[tuple[str, str], ...]:
    """Parse a cell such as `1 = Yes | 2 = No` into pairs of a code and a label."""
    separator = r"[|\r\n]" if re.search(r"[|\r\n]", cell) else ";"
    pairs = []
    for part in re.split(separator, cell):
        text = without_markup(part)
        coded = pattern.fullmatch(text)
        if coded:
            pairs.append((coded[1], coded[2]))
        elif text:
            pairs.append((text, text))
    return tuple(pairs)


def describe(column: Column, entry: Entry, is_cut: bool) -> list[str]:
    """Give a drafted column the wording, answers and missing codes of its codebook entry.

    Returns the codes that have labels. Unless that `is_described` it, its values must decide.
    """
    column.wording = (entry.label or entry.question or column.wording)[:500]
    column.question = entry.question
    labels = {}
    for code, label in (map(answer_text, pair) for pair in entry.answers):
        if label not in NO_ANSWER | MISSING:
            labels[code] = label
        elif code != label:
            # The column's own, because 7 may be a true answer in the next one.
            column.missing.append(code)
            del column.counts[code]
    if not labels:
        return []
    kind = _number(column, labels)
    if not kind and _is_partly_labelled(column, labels, is_cut):
        _read_labelled_numbers(column, labels)
        return list(labels)
    kind = kind or _labelled_answers(column, labels)
    if kind is None:
        column.comments.append(
            "The file has answers that the codebook lacks, so these are guesses."
        )
        if column.numbers and not any(map(_RANGE.fullmatch, labels)):
            column.doubts.append("only some of its codes have labels, and they are read as numbers")
        return list(labels)
    column.kind = kind
    column.is_described = True
    if "answers" in kind:
        labelled = Counter[str]()
        for text, count in column.counts.items():
            labelled[labels.get(text, text)] += count
        column.counts = labelled
    return list(labels)


def _is_partly_labelled(column: Column, labels: dict[str, str], is_cut: bool) -> bool:
    """Whether a column is a number with words for a few values, such as a rating's two ends."""
    worded = [as_number(code) for code, label in labels.items() if code != label]
    codes = sorted(code for code in worded if code is not None)
    others = [
        as_number(one)
        for one in column.counts
        if one not in labels.values() or labels.get(one) == one
    ]
    if not codes or None in others:
        return False
    unlabelled = set(others) - set(codes)
    is_list = any(high - low == 1 for low, high in pairwise(codes)) and len(unlabelled) <= len(
        codes
    )
    return is_cut or (bool(unlabelled) and not is_list)


def _read_labelled_numbers(column: Column, labels: dict[str, str]) -> None:
    """Keep the labelled codes that lie among a column's numbers, and read the others by label."""
    unlabelled = Counter({text: n for text, n in column.counts.items() if text not in labels})
    others = read_values(unlabelled).numbers.values()
    low, high = min(others, default=-inf), max(others, default=inf)
    reach = max((high - low) / 2, 2)
    # In a rating from `Always` to `Never`, the last is no 0.
    has_low_end = any(one is not None and one < low for one in map(as_number, labels))
    for code, label in labels.items():
        number, meant = as_number(code), code
        if number is None or code == label:
            continue
        if label in NOT_ON_A_SCALE:
            column.missing.append(code)
            del column.counts[code]
            continue
        if ZERO.fullmatch(label) and number > high + 2 * has_low_end:
            meant = "0"
        elif code in column.counts and not (low - reach <= number <= high + reach or code in label):
            column.doubts.append(f"{code} is labelled {label[:60]!r}, and is read as a number")
        for text in {code, label}.intersection(column.counts) - {meant}:
            column.read_as[text] = meant
            column.counts[meant] += column.counts.pop(text)


def _number(column: Column, labels: dict[str, str]) -> dict[str, Any] | None:
    """Return a `number` range, if the codebook gives one that covers the column's values."""
    if column.is_outcome or not any(map(_RANGE.fullmatch, labels)):
        return None
    ends: list[float] = []
    for code in labels:
        match = _RANGE.fullmatch(code) or _END.fullmatch(code)
        if not match:
            return None
        ends += map(float, match.groups())
    low = min(ends)
    high = max(ends)
    numbers = map(as_number, column.counts)
    if low == high or not all(one is not None and low <= one <= high for one in numbers):
        return None
    return {"number": [int(end) if end.is_integer() else end for end in (low, high)]}


def _labelled_answers(column: Column, labels: dict[str, str]) -> dict[str, Any] | None:
    """Return `answers` from the codebook's labels, or None if the column has other values."""
    if not column.counts.keys() <= {*labels, *labels.values()}:
        labels = _with_unlabelled_steps(labels)
    if not column.counts.keys() <= {*labels, *labels.values()}:
        return None
    if column.counts.keys() <= YES_NO.keys() <= labels.keys():
        return {"answers": "yes_no"}
    coding: dict[str, list[str]] = {}
    for code, label in labels.items():
        codes = coding.setdefault(label, [])
        if code != label:
            codes.append(code)
    if coding.keys() == YES_NO.keys():
        coding = {answer: coding[answer] for answer in YES_NO}
    return {"answers": coding if any(coding.values()) else list(coding)}


def _with_unlabelled_steps(labels: dict[str, str]) -> dict[str, str]:
    """Fill in the steps of a rating that has labels for most of them."""
    if len(labels) < 2 or not all(re.fullmatch(r"-?\d{1,2}", code) for code in labels):
        return labels
    codes = sorted(map(int, labels))
    if codes[-1] - codes[0] > _MOST_STEPS:
        return labels
    steps = map(str, range(codes[0], codes[-1] + 1))
    return {code: labels.get(code, code) for code in steps}
