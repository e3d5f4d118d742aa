"""A run's `decision.json`: how its model's scores become probabilities and answers."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from fedmental.config.settings import PathLike
from fedmental.errors import InputError
from fedmental.runs.folder import DECISION, read_json, write_json
from fedmental.scoring.decision import Decision

LABEL = "label"
"""The name of a posts run's one decision. A survey run has one for each outcome."""


def write_decisions(folder: Path, decisions: Mapping[str, Decision]) -> None:
    content = {name: asdict(decision) for name, decision in decisions.items()}
    write_json(folder / DECISION, {"format": 1, "decisions": content})


def read_decisions(folder: PathLike, expected: bool) -> dict[str, Decision]:
    """A run that stored none gives the model's own answers. `expected` says that it did store."""
    path = Path(folder, DECISION)
    if not (expected or path.exists()):
        return {}
    try:
        return {name: Decision(**own) for name, own in read_json(path)["decisions"].items()}
    except (OSError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: missing or damaged. Restore it, or run again.") from error
