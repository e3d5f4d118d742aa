"""What each person at a site has spent over all runs, stored before anything is sent."""

import base64
import io
import json
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from filelock import FileLock

from fedmental.deployment.policy import Refused, Site
from fedmental.runs.folder import read_json, write_json
from strategies import Instructions, Ledger, Quorum, Release
from strategies.accounting import SkellamRelease
from strategies.distributed import DEVIATIONS, LARGEST_DEVIATION, rounding_slack
from strategies.randomness import Vector

LEDGER = "ledger.json"
_KEPT_REPLIES = 3
NO_NOISE: dict[str, Any] = {"mechanism": "none"}


def charge_for(
    site: Site, asked: Instructions, size: int, users: int, quorum: Quorum | None
) -> Any:
    """From what the site is about to do, and not from what the coordinator says that it is."""
    honest = site.policy.honest_nodes
    if honest and not (quorum and quorum.survivors >= honest):
        raise Refused(f"the policy needs secure aggregation over at least {honest} nodes.")
    if bool(asked.scale) != bool(quorum) or (quorum and asked.limit != quorum.limit):
        raise Refused("the request's integers do not fit its secure aggregation.")
    numbers = asked.clip_norm or 0, asked.noise_std, asked.node_variance, asked.scale
    if not all(0 <= number < math.inf for number in numbers):
        raise Refused("the request is malformed.")
    if asked.clip_norm and asked.noise_std:
        return asdict(Release("replace", asked.noise_std / (2 * asked.clip_norm)))
    if not (asked.clip_norm and asked.node_variance and quorum):
        return NO_NOISE
    deviation, step = math.sqrt(asked.node_variance), asked.scale * asked.clip_norm
    if (
        users * step + DEVIATIONS * deviation > asked.limit * 1.001
        or deviation > 1.001 * LARGEST_DEVIATION
    ):
        raise Refused("the request's integers could overflow.")
    l2, variance = step + rounding_slack(size), asked.node_variance * (honest or 1)
    return asdict(SkellamRelease(variance, l2, l2 * min(math.sqrt(size), l2), variance**0.5 / l2))


def released(
    site: Site, request: str, people: Sequence[str], charge: Any, compute: Callable[[], Vector]
) -> Vector:
    """The same `request` gets the same numbers again, at no charge. A new one is charged."""
    path = site.folder / LEDGER
    with FileLock(site.folder / ".ledger.lock"):
        empty: dict[str, Any] = {"format": 1, "spent": {}, "replies": {}}
        ledger, name = read_json(path) if path.exists() else empty, json.dumps(charge)
        if request in ledger["replies"]:
            return np.load(io.BytesIO(base64.b64decode(ledger["replies"][request])))
        # A site with no cap keeps no record of releases that have no epsilon.
        if charge != NO_NOISE or site.policy.epsilon:
            for person in people:
                spent = ledger["spent"].setdefault(person, {})
                spent[name] = spent.get(name, 0) + 1
        if site.policy.epsilon:
            _check_cap(site, [ledger["spent"][person] for person in people])
        reply = compute()
        if charge != NO_NOISE:
            np.save(held := io.BytesIO(), reply)
            kept = list(ledger["replies"].items())[1 - _KEPT_REPLIES :]
            ledger["replies"] = dict(kept) | {request: base64.b64encode(held.getvalue()).decode()}
            write_json(path, ledger)
        return reply


def _check_cap(site: Site, histories: list[dict[str, int]]) -> None:
    cap, distinct = site.policy.epsilon or 0, {tuple(sorted(one.items())) for one in histories}
    most = max((_epsilon(Counter(dict(one)), site.policy.delta) for one in distinct), default=0)
    if most == math.inf:
        raise Refused("the policy caps epsilon, so it needs local or distributed noise.")
    if most > cap:
        raise Refused(f"it would bring someone's epsilon to {most:.3g}, past the policy's {cap:g}.")


def _epsilon(history: Counter[str], delta: float) -> float:
    ledger, pure, noisy = Ledger(), 0.0, []
    for name, count in history.items():
        if (charge := json.loads(name)) == NO_NOISE:
            return math.inf
        if "epsilon" in charge:
            pure += count * charge["epsilon"]
        else:
            noisy.append(charge | {"count": count})
    ledger.load_state_dict({"releases": noisy})
    return pure + ledger.epsilon(delta)
