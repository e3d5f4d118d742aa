"""A site's `ledger.json`: how often each person was charged what, and its last unmasked replies.

Format 2 names every charge's mechanism and neighbours, holds no masked reply, and says under
`runs` which run each charge was for.
"""

import base64
import io
import json
import logging
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fedmental.cache import replacing
from fedmental.deployment.policy import Policy
from fedmental.runs.folder import read_json
from strategies import Ledger
from strategies.randomness import Vector

log = logging.getLogger(__name__)

LEDGER = "ledger.json"
LEDGER_FORMAT = 2
NO_NOISE: dict[str, Any] = {"mechanism": "none"}


def response_charge(epsilon: float) -> dict[str, Any]:
    return {"mechanism": "randomised-response", "neighbours": "replace", "epsilon": epsilon}


def read_ledger(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {"format": LEDGER_FORMAT, "spent": {}, "replies": {}, "runs": {}}
    ledger = read_json(path)
    return {"runs": {}} | (_from_format_1(ledger, path) if ledger["format"] == 1 else ledger)


def write_ledger(path: Path, ledger: dict[str, Any]) -> None:
    # Without indents, which take Python's slow encoder: a site writes this in every round.
    with replacing(path) as file:
        file.write(json.dumps(ledger, allow_nan=False).encode())


def epsilon_of(history: Mapping[str, int], delta: float, neighbours: str = "zero-out") -> float:
    """One person's, with every charge under the same `neighbours`.

    Under `replace`, a zero-out charge has its sensitivity doubled. Under `zero-out`, a replace
    charge counts in full: sending zero, or blank answers, is one of the replacements it covers.
    """
    pure, noisy = 0.0, []
    for name, count in history.items():
        charge = json.loads(name)
        if charge == NO_NOISE:
            return math.inf
        if "epsilon" in charge:
            pure += count * charge["epsilon"]
        else:
            noisy.append(charge | {"count": count})
    ledger = Ledger()
    ledger.load_state_dict({"releases": noisy})
    if neighbours == "replace":
        return pure + ledger.epsilon_replace(delta)
    return pure + ledger.epsilon(delta)


def most_spent(histories: Iterable[Mapping[str, int]], policy: Policy) -> float:
    distinct = {tuple(sorted(history.items())) for history in histories}
    spent = (epsilon_of(dict(one), policy.delta, policy.neighbours) for one in distinct)
    return max(spent, default=0.0)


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
