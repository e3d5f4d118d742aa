"""Read a run's `predictions.csv` back into `Predictions`."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from fedmental.data.surveys.schema import load_schema
from fedmental.data.surveys.survey import Survey
from fedmental.errors import InputError
from fedmental.metrics.confusion import NOT_ALLOWED
from fedmental.metrics.outcomes import empty_predictions, shared_outcomes
from fedmental.metrics.predictions import Columns, Predictions
from fedmental.runs.folder import PREDICTIONS, FinishedRun, schema_files

_CARRIED = ("source", "site", "group", "file_label", "anls", "probability")
# What keeps a spreadsheet from running a cell as a formula.
_APOSTROPHE = re.compile(r"^'(?=[=+@\t\r-])")


def count_people(tested: Iterable[Predictions]) -> int:
    """Count the different people, each of whom may have answered several outcomes."""
    return len({person for predictions in tested for person in predictions.people.tolist()})


def as_read(name: str) -> str:
    """Spell a name from `result.json` as it is read back from `predictions.csv`."""
    return _APOSTROPHE.sub("", name)


def read_predictions(run: FinishedRun) -> list[Predictions]:
    """Read a run's test predictions: one set for posts, or one for each outcome of each survey.

    A coordinator's run has none, since it gets no person's answer.
    """
    path = run.folder / PREDICTIONS
    try:
        columns = _read_columns(path)
        if not len(columns["id"]):
            return []
        if "outcome" in columns:
            return _by_outcome(columns, run)
        classes = run.record.classes or _classes_met(columns)
        return [_filled(Predictions("", tuple(classes), tuple(run.record.at_risk)), columns)]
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


def _by_outcome(columns: Columns, run: FinishedRun) -> list[Predictions]:
    described = _described_outcomes(run.folder)
    names = columns["source"] + "/" + columns["outcome"]
    found = []
    for name in sorted(set(names)):
        rows = names == name
        own = {column: values[rows] for column, values in columns.items()}
        listed = list(run.record.people_by_class(name, "test"))
        classes = listed or _classes_met(own)
        at_risk = _at_risk(classes, is_ordered=bool(listed))
        outcome = described.get(name, Predictions(name, tuple(classes), tuple(at_risk)))
        found.append(_filled(outcome, own))
    return found


def _described_outcomes(folder: Path) -> dict[str, Predictions]:
    """Describe the outcomes that a run's stored schemas share, or give an answer at risk."""
    schemas = [load_schema(file) for file in schema_files(folder)]
    shared = shared_outcomes(schemas)
    topics = [topic for schema in schemas for topic in Survey(schema, "", []).topics]
    return {
        one.name: empty_predictions(one, shared)
        for one in topics
        if one.name in shared or one.survey.schema.outcomes[one.outcome].at_risk
    }


def _classes_met(columns: Columns) -> list[str]:
    scored = {
        name.removeprefix("score_")
        for name, values in columns.items()
        if name.startswith("score_") and not np.isnan(values).any()
    }
    return sorted({*columns["label"], *columns["prediction"], *scored} - {""})


def _at_risk(classes: Sequence[str], is_ordered: bool) -> list[str]:
    """Return which of a survey's two answers is at risk: `yes`, or else the later."""
    if len(classes) != 2:
        return []
    said_yes = [name for name in classes if name.casefold() == "yes"]
    if said_yes or not is_ordered:
        return said_yes
    return [classes[1]]


def _filled(outcome: Predictions, columns: Columns) -> Predictions:
    """Give an outcome its rows of the file, with class names turned into numbers."""
    classes = outcome.classes
    numbers = {as_read(name): number for number, name in enumerate(classes)}
    allowed = {"": NOT_ALLOWED} | numbers
    own = {name: columns[name] for name in _CARRIED if name in columns} | {"person": columns["id"]}
    own["truth"] = np.array([numbers[text] for text in columns["label"]], dtype=np.int32)
    own["prediction"] = np.array([allowed[text] for text in columns["prediction"]], dtype=np.int32)
    scores = [f"score_{name}" for name in classes]
    if all(name in columns for name in scores):
        own["probabilities"] = np.column_stack([columns[name] for name in scores])
        if np.isnan(own["probabilities"]).any():
            raise ValueError("a score is missing")
    return outcome.with_columns(**own)
