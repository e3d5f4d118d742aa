"""A run's `predictions.csv` as arrays: one set for posts, and one for each survey outcome."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from fedmental.errors import InputError
from fedmental.metrics.confusion import NOT_ALLOWED, confusion_matrix
from fedmental.runs.folder import PREDICTIONS, FinishedRun

Array = NDArray[Any]
Columns = dict[str, Array]

LEAST_PEOPLE = 5
"""The scores of a group or a site with fewer test people are withheld."""

_CARRIED = ("source", "site", "group", "file_label", "anls", "probability")
# What keeps a spreadsheet from running a cell as a formula.
_APOSTROPHE = re.compile(r"^'(?=[=+@\t\r-])")


@dataclass(frozen=True)
class Target:
    """The classes of one outcome that are screened for, against the rest."""

    outcome: str
    classes: tuple[str, ...]

    @property
    def name(self) -> str:
        classes = " or ".join(self.classes)
        return f"{self.outcome}: {classes}" if self.outcome else classes


@dataclass(frozen=True, eq=False)
class Answers:
    """`outcome` is empty for posts.

    `columns` has `id`, and `truth` and `prediction` as class numbers. It may have
    `probabilities`, with a column a class, and those of the file's columns that are carried over.
    """

    outcome: str
    classes: tuple[str, ...]
    at_risk: tuple[str, ...]
    columns: Columns

    def __len__(self) -> int:
        return len(self.columns["id"])

    @property
    def has_probabilities(self) -> bool:
        return "probabilities" in self.columns

    @property
    def is_constant(self) -> bool:
        return bool(np.ptp(self.columns["prediction"]) == 0)

    @property
    def matrix(self) -> Array:
        """Its last column counts answers that are not allowed."""
        columns = self.columns
        return confusion_matrix(columns["truth"], columns["prediction"], len(self.classes))

    @property
    def targets(self) -> list[Target]:
        """Those at risk. Where that is not known, each class in turn; of two, one tells all."""
        if self.at_risk:
            return [Target(self.outcome, self.at_risk)]
        classes = self.classes if len(self.classes) > 2 else self.classes[1:]
        return [Target(self.outcome, (name,)) for name in classes]

    def numbers(self, names: Sequence[str]) -> list[int]:
        return [number for number, name in enumerate(self.classes) if name in names]

    def is_case(self, target: Target) -> Array:
        return np.isin(self.columns["truth"], self.numbers(target.classes))

    def is_flagged(self, target: Target) -> Array:
        return np.isin(self.columns["prediction"], self.numbers(target.classes))

    def risk(self, target: Target) -> Array:
        summed = self.columns["probabilities"][:, self.numbers(target.classes)].sum(axis=1)
        return summed.clip(0, 1)

    def take(self, rows: Array) -> "Answers":
        return replace(self, columns={name: own[rows] for name, own in self.columns.items()})


def where(tested: Sequence[Answers], column: str, value: str) -> list[Answers]:
    """The rows that have this value, such as one source's."""
    parts = [answers.take(answers.columns[column] == value) for answers in tested]
    return [part for part in parts if len(part)]


def split_by(tested: Sequence[Answers], column: str) -> dict[str, list[Answers]]:
    """As `where`, for every value in one pass: there may be thousands of sites."""
    found: dict[str, list[Answers]] = {}
    for answers in tested:
        rows_of: dict[str, list[int]] = {}
        for row, value in enumerate(answers.columns.get(column, ())):
            rows_of.setdefault(value, []).append(row)
        for value, rows in rows_of.items():
            found.setdefault(value, []).append(answers.take(np.array(rows)))
    return found


def count_people(tested: Iterable[Answers]) -> int:
    """A person may answer several outcomes."""
    return len({person for answers in tested for person in answers.columns["id"].tolist()})


def as_read(name: str) -> str:
    """A name in `result.json`, as it comes back from `predictions.csv`."""
    return _APOSTROPHE.sub("", name)


def pooled(parts: Iterable[Answers]) -> list[Answers]:
    """Each outcome's rows together."""
    by_outcome: dict[str, list[Answers]] = {}
    for part in parts:
        by_outcome.setdefault(part.outcome, []).append(part)
    return [_joined(by_outcome[outcome]) for outcome in sorted(by_outcome)]


def _joined(parts: Sequence[Answers]) -> Answers:
    if len(parts) == 1:
        return parts[0]
    classes = tuple(dict.fromkeys(name for part in parts for name in part.classes))
    columns = [_renumbered(part, classes) for part in parts]
    shared = [name for name in columns[0] if all(name in own for own in columns)]
    joined = {name: np.concatenate([own[name] for own in columns]) for name in shared}
    at_risk = max((part.at_risk for part in parts), key=len)
    return Answers(parts[0].outcome, classes, at_risk, joined)


def _renumbered(part: Answers, classes: tuple[str, ...]) -> Columns:
    """A run that does not list its classes knows only those that it met."""
    if part.classes == classes:
        return part.columns
    places = [classes.index(name) for name in part.classes]
    numbers = np.array([*places, NOT_ALLOWED])  # Which is -1, so it finds itself.
    changed = {name: numbers[part.columns[name]] for name in ("truth", "prediction")}
    if part.has_probabilities:
        changed["probabilities"] = np.zeros((len(part), len(classes)))
        changed["probabilities"][:, places] = part.columns["probabilities"]
    return part.columns | changed


def read_answers(run: FinishedRun) -> list[Answers]:
    """Empty for a coordinator's run, which gets no person's answer."""
    path = run.folder / PREDICTIONS
    try:
        columns = _read_columns(path)
        if not len(columns["id"]):
            return []
        if "outcome" in columns:
            return _by_outcome(columns, run.result.get("class_counts") or {})
        classes = run.result.get("classes") or _classes_met(columns)
        return [_answers("", classes, run.result.get("at_risk", []), columns)]
    except (OSError, ValueError, KeyError, csv.Error) as error:
        raise InputError(f"{path}: missing or damaged. Restore it.") from error


def _read_columns(path: Path) -> Columns:
    with path.open(newline="", encoding="utf-8") as file:
        names = next(csv.reader(file), [])
    types = {name: pa.float64() if _is_number(name) else pa.string() for name in names}
    table = arrow_csv.read_csv(
        path,
        read_options=arrow_csv.ReadOptions(use_threads=False),
        parse_options=arrow_csv.ParseOptions(newlines_in_values=True),
        convert_options=arrow_csv.ConvertOptions(column_types=types),
    )
    columns = {}
    for name in names:
        column = table[name].combine_chunks()
        if _is_number(name):
            columns[name] = column.to_numpy(zero_copy_only=False)
        elif name == "id":
            columns[name] = column.cast(pa.binary()).to_numpy(zero_copy_only=False).astype(bytes)
        else:
            coded = column.dictionary_encode()
            texts = [as_read(text) for text in coded.dictionary.to_pylist()]
            columns[name] = np.array(texts, dtype=object)[coded.indices.to_numpy()]
    return columns


def _is_number(name: str) -> bool:
    return name in ("anls", "probability") or name.startswith("score_")


def _by_outcome(columns: Columns, class_counts: dict[str, Any]) -> list[Answers]:
    names = columns["source"] + "/" + columns["outcome"]
    found = []
    for name in sorted(set(names)):
        rows = names == name
        own = {column: values[rows] for column, values in columns.items()}
        listed = list(class_counts.get(name, {}).get("test") or ())
        classes = listed or _classes_met(own)
        found.append(_answers(name, classes, _at_risk(classes, is_ordered=bool(listed)), own))
    return found


def _classes_met(columns: Columns) -> list[str]:
    scored = {
        name.removeprefix("score_")
        for name, values in columns.items()
        if name.startswith("score_") and not np.isnan(values).any()
    }
    return sorted({*columns["label"], *columns["prediction"], *scored} - {""})


def _at_risk(classes: Sequence[str], is_ordered: bool) -> list[str]:
    """Of a survey's two answers, `yes` or else the later, as the run took it."""
    if len(classes) != 2:
        return []
    said_yes = [name for name in classes if name.casefold() == "yes"]
    if said_yes or not is_ordered:
        return said_yes
    return [classes[1]]


def _answers(
    outcome: str, classes: Sequence[str], at_risk: Sequence[str], columns: Columns
) -> Answers:
    numbers = {as_read(name): number for number, name in enumerate(classes)}
    allowed = {"": NOT_ALLOWED} | numbers
    own = {name: columns[name] for name in ("id", *_CARRIED) if name in columns}
    own["truth"] = np.array([numbers[text] for text in columns["label"]], dtype=np.int32)
    own["prediction"] = np.array([allowed[text] for text in columns["prediction"]], dtype=np.int32)
    scores = [f"score_{name}" for name in classes]
    if all(name in columns for name in scores):
        own["probabilities"] = np.column_stack([columns[name] for name in scores])
        if np.isnan(own["probabilities"]).any():
            raise ValueError("a score is missing")
    return Answers(outcome, tuple(classes), tuple(at_risk), own)
