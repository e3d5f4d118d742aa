"""A site's `ledger.json`: how often each person was charged what, and its last unmasked replies.

A charge is a release's parameters as JSON, and a history counts one person's charges. Once
anything has left with no noise, everybody's history says so.

Beside the ledger, `ledger.mark` names nobody, and says how far the ledger has got. It shows when
the ledger is gone or has been swapped for an older copy, either of which would refund the budget.
"""

import base64
import hashlib
import io
import json
import logging
import math
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict
from functools import cache
from typing import Any

import numpy as np
from pydantic import BaseModel, NonNegativeInt, PositiveInt

from fedmental.config.privacy import MAX_EPSILON
from fedmental.data.people import comparable_id
from fedmental.errors import InputError
from fedmental.system.cache import replacing
from fedmental.tools.deployment.policy import Policy, RefusedInPrivate, Site
from strategies.accounting import SkellamRelease, total_epsilon
from strategies.randomness import Vector

log = logging.getLogger(__name__)

LEDGER, MARK = "ledger.json", "ledger.mark"
LEDGER_FORMAT = 4
NO_NOISE: dict[str, Any] = {"mechanism": "none"}
EXACT_SCORES: dict[str, Any] = {"mechanism": "exact-scores"}
EXACT = {json.dumps(NO_NOISE): "has_no_noise", json.dumps(EXACT_SCORES): "has_exact_scores"}
"""The charges that no epsilon covers, each with the key that marks its run."""

History = dict[str, PositiveInt]

_person = cache(comparable_id)  # Every id is looked up in every round.

_DAMAGE = (OSError, ValueError, KeyError, TypeError, AttributeError, ArithmeticError, EOFError)


class _Run(BaseModel, extra="forbid"):
    label: str
    config: str
    begun: str
    charges: dict[str, History]
    has_no_noise: bool = False
    has_exact_scores: bool = False
    last_round: NonNegativeInt = 0


class _Stored(BaseModel, extra="forbid"):
    """The ledger's layout, which is checked whenever it is read.

    `everybody` is added to each person's own history. `unsent` names a masked reply that was
    charged for last.
    """

    format: int
    spent: dict[str, History]
    replies: dict[str, str]
    runs: dict[str, _Run] = {}
    everybody: History = {}
    unsent: str = ""
    writes: NonNegativeInt = 0
    checksum: str = ""


def read_ledger(site: Site) -> dict[str, Any]:
    """Read a site's ledger in today's format. Refuses one that is missing, damaged or outdated."""
    if not (site.folder / LEDGER).exists():
        if _has_served(site):
            raise _untrusted(site, "is missing, though this site has served runs")
        return _empty()
    try:
        ledger = _stored(site)
    except InputError:
        raise
    except _DAMAGE as error:
        raise _untrusted(site, "is damaged") from error
    if ledger["writes"] < _mark(site).get("writes", 0):
        raise _untrusted(site, "is an old copy, which lacks the latest charges")
    return ledger


def write_ledger(site: Site, ledger: dict[str, Any]) -> None:
    """Store the ledger, and then its mark."""
    ledger["format"] = LEDGER_FORMAT
    ledger["writes"] += 1
    ledger["checksum"] = _checksum(ledger)
    mark = {"format": 1, "writes": ledger["writes"], "histories": _distinct(_histories(ledger))}
    # Without indents, which take Python's slow encoder: a site writes these in every round.
    for name, content in ((LEDGER, ledger), (MARK, mark)):
        with replacing(site.folder / name) as file:
            file.write(json.dumps(content, allow_nan=False).encode())


def check_knows(site: Site, ids: Collection[str]) -> None:
    """Refuse data in which the ledger knows nobody. Its people may only have new ids."""
    known = set(map(_person, read_ledger(site)["spent"]))
    if known and known.isdisjoint(map(_person, ids)):
        raise _untrusted(site, "knows none of the ids in the data", "Restore the old ids")


def recover_ledger(site: Site) -> None:
    """Start the ledger again, with everybody charged the most that anybody is known to have spent.

    If nothing is known, that is the whole cap.
    """
    try:
        ledger = _stored(site)
    except _DAMAGE:
        ledger = _empty()
    mark = _mark(site)
    known = [*mark.get("histories", ()), *_histories(ledger)]
    is_lost = not (mark or ledger["runs"] or ledger["spent"] or ledger["everybody"])
    if is_lost and (_has_served(site) or (site.folder / LEDGER).exists()):
        whole = {"mechanism": "unknown", "epsilon": site.policy.epsilon or MAX_EPSILON}
        known.append({json.dumps(whole): 1})
    elif mark and not ledger["writes"] and not any(known):
        known.append({json.dumps(NO_NOISE): 1})  # All that format 3 wrote without a charge.
    dearest = max(_distinct(known), key=lambda history: most_spent([history], site.policy))
    dearest |= {name: 1 for history in known for name in history if name in EXACT}
    writes = max(ledger["writes"], mark.get("writes", 0))
    write_ledger(site, ledger | {"spent": {}, "everybody": dearest, "writes": writes})


def histories_of(ledger: Mapping[str, Any], people: Iterable[str]) -> list[Mapping[str, int]]:
    """Return all that each of these people has been charged, under any spelling of their id."""
    everybody = ledger["everybody"]
    found: dict[str, Mapping[str, int]] = {}
    for spelling, own in ledger["spent"].items():
        earlier = found.get(_person(spelling), everybody)
        found[_person(spelling)] = Counter(earlier) + Counter(own) if earlier else own
    return [found.get(_person(one), everybody) for one in people]


def count_people(ledger: Mapping[str, Any]) -> int:
    """Return how many people have been charged."""
    return len(set(map(_person, ledger["spent"])))


def most_spent(histories: Iterable[Mapping[str, int]], policy: Policy) -> float:
    """Return the largest epsilon among these histories, under the policy's neighbours."""
    spent = (epsilon_of(one, policy.delta, policy.neighbours) for one in _distinct(histories))
    return max(spent, default=0.0)


def epsilon_of(history: Mapping[str, int], delta: float, neighbours: str = "zero-out") -> float:
    """Return one person's epsilon, with every charge under the same `neighbours`.

    Exact scores are of held-out people, whom a policy has taken out from under its cap.
    """
    if json.dumps(NO_NOISE) in history:
        return math.inf
    charges = (
        json.loads(name) | {"count": count} for name, count in history.items() if name not in EXACT
    )
    return total_epsilon(charges, delta, replaced=neighbours == "replace")


def encoded(reply: Vector) -> str:
    """Turn a reply into text that the ledger can hold."""
    held = io.BytesIO()
    np.save(held, reply)
    return base64.b64encode(held.getvalue()).decode()


def decoded(text: str) -> Vector:
    """Read a reply that `encoded` wrote."""
    return np.load(io.BytesIO(base64.b64decode(text)))


def _empty() -> dict[str, Any]:
    return _Stored(format=LEDGER_FORMAT, spent={}, replies={}).model_dump()


def _stored(site: Site) -> dict[str, Any]:
    """Read and check the ledger's file."""
    path = site.folder / LEDGER
    content = json.loads(path.read_bytes())
    if content["format"] > LEDGER_FORMAT:
        raise InputError(f"{path}: is of a later format. Upgrade FedMental.")
    _Stored.model_validate(content, strict=True)
    if content["format"] < 3 and "checksum" not in content:
        content = _empty() | _upgraded(content, site)
    elif content["checksum"] != _checksum(content):
        raise ValueError("the checksum differs")
    if any(run.get("has_no_noise") for run in content["runs"].values()):
        content["everybody"][json.dumps(NO_NOISE)] = 1  # Formats 2 and 3 marked only the run.
    return content


def _checksum(ledger: Mapping[str, Any]) -> str:
    content = {key: value for key, value in ledger.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _mark(site: Site) -> dict[str, Any]:
    """Read the mark. A missing or damaged one is empty, and is written again at the next charge."""
    try:
        mark = json.loads((site.folder / MARK).read_bytes())
        return {"writes": int(mark["writes"]), "histories": list(map(dict, mark["histories"]))}
    except _DAMAGE:
        return {}


def _has_served(site: Site) -> bool:
    """Whether the folder shows an earlier run. Folders of format 2 have no mark."""
    traces = [MARK, "runs/*/joint/ledger.json", "checkpoints/*"]
    return any(any(site.folder.glob(trace)) for trace in traces)


def _untrusted(site: Site, cause: str, remedy: str = "Restore its latest copy") -> RefusedInPrivate:
    return RefusedInPrivate(
        f"its ledger {cause}.",
        f"{site.folder / LEDGER}: {cause}. {remedy}, or run `fedmental spent "
        f"{shlex.quote(str(site.folder))} --recover`, which charges everybody the most that anyone "
        "has spent.",
    )


def _histories(ledger: Mapping[str, Any]) -> list[Mapping[str, int]]:
    return [ledger["everybody"], *histories_of(ledger, ledger["spent"])]


def _distinct(histories: Iterable[Mapping[str, int]]) -> list[dict[str, int]]:
    return list(map(dict, {tuple(sorted(history.items())) for history in histories}))


def _upgraded(ledger: dict[str, Any], site: Site) -> dict[str, Any]:
    """Convert a ledger of format 1 or 2.

    Both counted on every honest node's noise, though another site knows its own. Format 1 also
    left its charges' mechanisms unnamed, and kept masked replies.
    """
    policy = site.policy
    share = policy.counted_nodes / (policy.honest_nodes or 1)

    def renamed(name: str) -> str:
        charge = json.loads(name)
        if "mechanism" not in charge:
            charge = {"mechanism": "randomised-response", "neighbours": "replace"} | charge
        if charge["mechanism"] == "skellam":
            charge = asdict(SkellamRelease(**charge).with_share(share))
        return json.dumps(charge)

    names = {name: renamed(name) for history in ledger["spent"].values() for name in history}
    spent = {
        person: {names[name]: count for name, count in history.items()}
        for person, history in ledger["spent"].items()
    }
    most_spent(spent.values(), policy)  # These formats have no checksum, and this finds damage.
    runs = {
        key: run | {"charges": {names[name]: own for name, own in run["charges"].items()}}
        for key, run in ledger.get("runs", {}).items()
    }
    replies = {key: text for key, text in ledger["replies"].items() if len(decoded(text))}
    if ledger["format"] == 1:
        if any('"skellam"' in name for name in names):
            log.warning(
                "%s is of format 1. If a distributed round was ever asked for twice, it "
                "understates what was spent: see CHANGELOG.md.",
                site.folder / LEDGER,
            )
        # Only masked replies are whole numbers.
        replies = {key: text for key, text in replies.items() if (decoded(text) % 1).any()}
    return {"spent": spent, "runs": runs, "replies": replies}
