"""A run's synthetic respondents. They are stored, since drawing again would spend again."""

import hashlib
import json
from pathlib import Path
from typing import Any

from fedmental.errors import InputError
from fedmental.runs.folder import SYNTHETIC, read_json, write_json


def write_draw(folder: Path, draw: dict[str, Any]) -> None:
    if not (folder / SYNTHETIC).exists():
        write_json(folder / SYNTHETIC, {"format": 1, "checksum": _checksum(draw), "surveys": draw})


def read_draw(folder: Path) -> dict[str, Any]:
    path = folder / SYNTHETIC
    content = read_json(path) if path.is_file() else {}
    if not content or content.get("checksum") != _checksum(content.get("surveys")):
        raise InputError(
            f"{path}: missing or damaged, and new respondents would spend epsilon again. Restore "
            "it, or change --out."
        )
    return content["surveys"]


def _checksum(draw: Any) -> str:
    return hashlib.sha256(json.dumps(draw).encode()).hexdigest()
