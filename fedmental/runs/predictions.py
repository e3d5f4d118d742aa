"""Tables of predictions, and the pseudonyms that stand in them for test users."""

import csv
import hmac
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from fedmental.data.surveys.survey import Sample
from fedmental.metrics.confusion import NOT_ALLOWED
from fedmental.metrics.predictions import Predictions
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


def user_columns(predictions: Predictions) -> list[dict[str, Any]]:
    """Return each user's predicted class and `score_CLASS` columns."""
    classes = predictions.classes
    labels = predictions.columns["prediction"].tolist()
    return [
        {"prediction": classes[label], **_score_columns(scores, classes)}
        for label, scores in zip(labels, predictions.columns["probabilities"].tolist(), strict=True)
    ]


def sample_columns(
    predictions: Sequence[Predictions], samples: Sequence[Sample]
) -> list[dict[str, Any]]:
    """Return each survey sample's answer, outcome, source and any scores, in the samples' order."""
    found = {}
    for outcome in predictions:
        columns = {name: values.tolist() for name, values in outcome.columns.items()}
        for at, (row, label) in enumerate(zip(columns["row"], columns["prediction"], strict=True)):
            topic = samples[row].topic
            scores = columns["probabilities"][at] if outcome.has_probabilities else None
            found[row] = {
                # Whatever else a model wrote may repeat the respondent's text.
                "prediction": "" if label == NOT_ALLOWED else outcome.classes[label],
                **({"probability": scores[label]} if scores else {}),
                "outcome": topic.outcome,
                "source": topic.survey.name,
                **(_score_columns(scores, outcome.classes) if scores else {}),
                **({"anls": columns["anls"][at]} if "anls" in columns else {}),
            }
    return [found[row] for row in range(len(samples))]


def _score_columns(probabilities: Sequence[float], classes: Sequence[str]) -> dict[str, float]:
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
