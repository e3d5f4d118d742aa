"""What each person at a site has spent over all runs, stored before anything is sent."""

import json
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from filelock import FileLock

from fedmental.deployment.ledger_file import decoded, encoded, read_ledger
from fedmental.deployment.policy import Refused, Site
from fedmental.runs.folder import write_json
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
    charge = _charge(site, asked, size, users, quorum)
    fewest = site.policy.fewest_in_sum(noised=charge != NO_NOISE)
    if 0 < users < fewest:
        raise Refused(
            f"a sum would hold {users} of its people, and its policy needs at least {fewest}. "
            "Raise --federation.fraction, or have the site lower `fewest_people`."
        )
    return charge


def _charge(site: Site, asked: Instructions, size: int, users: int, quorum: Quorum | None) -> Any:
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
    site: Site,
    request: str,
    people: Sequence[str],
    charge: Any,
    compute: Callable[[], Vector],
    *,
    keep: bool = True,
) -> Vector:
    """Charges for a reply. If it is kept, the same `request` gets it again at no charge.

    Never keep a masked reply. It has only a share of the noise, and if it were in two sums over
    different nodes, their difference would lay one node's reply bare.
    """
    path, name = site.folder / LEDGER, json.dumps(charge)
    with FileLock(site.folder / ".ledger.lock"):
        ledger = read_ledger(path)
        if keep and request in ledger["replies"]:
            return decoded(ledger["replies"][request])
        # A site with no cap keeps no record of releases that have no epsilon.
        if charge != NO_NOISE or site.policy.epsilon:
            for person in people:
                spent = ledger["spent"].setdefault(person, {})
                spent[name] = spent.get(name, 0) + 1
        if site.policy.epsilon:
            _check_cap(site, [ledger["spent"][person] for person in people])
        reply = compute()
        if charge != NO_NOISE:
            if keep:
                kept = list(ledger["replies"].items())[1 - _KEPT_REPLIES :]
                ledger["replies"] = dict(kept) | {request: encoded(reply)}
            write_json(path, ledger)
        return reply


def _check_cap(site: Site, histories: list[dict[str, int]]) -> None:
    policy = site.policy
    distinct = {tuple(sorted(one.items())) for one in histories}
    spent = (_epsilon(Counter(dict(one)), policy.delta, policy.neighbours) for one in distinct)
    most, cap = max(spent, default=0), policy.epsilon or 0
    if most == math.inf:
        raise Refused("the policy caps epsilon, so it needs local or distributed noise.")
    if most > cap:
        raise Refused(
            f"it would bring someone's epsilon to {most:.3g}, past the policy's {cap:g} "
            f"({policy.neighbours} neighbours). Lower --privacy.epsilon, or have the site raise it."
        )


def _epsilon(history: Counter[str], delta: float, neighbours: str = "zero-out") -> float:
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
