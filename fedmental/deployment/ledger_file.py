"""A site's `ledger.json`: how often each person was charged what, and its last unmasked replies.

Format 2 names every charge's mechanism and neighbours, and holds no masked reply.
"""

import base64
import io
import json
import logging
from pathlib import Path
from typing import Any

import numpy as np

from fedmental.runs.folder import read_json
from strategies.randomness import Vector

log = logging.getLogger(__name__)

LEDGER_FORMAT = 2


def response_charge(epsilon: float) -> dict[str, Any]:
    return {"mechanism": "randomised-response", "neighbours": "replace", "epsilon": epsilon}


def read_ledger(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {"format": LEDGER_FORMAT, "spent": {}, "replies": {}}
    ledger = read_json(path)
    return _from_format_1(ledger, path) if ledger["format"] == 1 else ledger


def _from_format_1(ledger: dict[str, Any], path: Path) -> dict[str, Any]:
    spent = {
        person: {_named(name): count for name, count in history.items()}
        for person, history in ledger["spent"].items()
    }
    if any('"skellam"' in name for history in spent.values() for name in history):
        log.warning(
            "%s is of format 1. If a distributed round was ever asked for twice, it understates "
            "what was spent: see docs/deployment.md.",
            path,
        )
    # Only masked replies are whole numbers.
    replies = {key: text for key, text in ledger["replies"].items() if (decoded(text) % 1).any()}
    return {"format": LEDGER_FORMAT, "spent": spent, "replies": replies}


def _named(name: str) -> str:
    charge = json.loads(name)
    return name if "mechanism" in charge else json.dumps(response_charge(charge["epsilon"]))


def encoded(reply: Vector) -> str:
    held = io.BytesIO()
    np.save(held, reply)
    return base64.b64encode(held.getvalue()).decode()


def decoded(text: str) -> Vector:
    return np.load(io.BytesIO(base64.b64decode(text)))
