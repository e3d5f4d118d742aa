"""What each person at a site has spent over all runs, stored before anything is sent."""

import datetime
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from filelock import FileLock

from fedmental.deployment.cap import check_cap, once_each
from fedmental.deployment.ledger_file import (
    LEDGER,
    NO_NOISE,
    decoded,
    encoded,
    read_ledger,
    write_ledger,
)
from fedmental.deployment.policy import Policy, Refused, Site
from fedmental.deployment.protocol import RunName
from strategies import Instructions, Quorum, Release
from strategies.accounting import SkellamRelease, calibrate
from strategies.distributed import DEVIATIONS, LARGEST_DEVIATION, rounding_slack
from strategies.randomness import Vector

_KEPT_REPLIES = 3


def evaluation_release(policy: Policy) -> Release:
    z = calibrate(lambda z: [Release("replace", z)], policy.evaluation_epsilon, policy.delta)
    return Release("replace", z)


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
        raise Refused(
            f"the policy needs secure aggregation over at least {honest} nodes that all finish a "
            "round. Give --privacy.trust distributed, or with no epsilon --aggregation.secure "
            "true, and a lower --aggregation.dropout_share; or have the site lower `honest_nodes`."
        )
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
    run: RunName,
    people: Sequence[str],
    charge: Any,
    compute: Callable[[], Vector],
    *,
    kept_as: str | None = None,
    round_number: int = 0,
) -> Vector:
    """Charges for a reply. A request with the same `kept_as` gets it again at no charge.

    Never keep a masked reply. It has only a share of the noise, and if it were in two sums over
    different nodes, their difference would lay one node's reply bare.
    """
    path = site.folder / LEDGER
    name = json.dumps(charge)
    with FileLock(site.folder / ".ledger.lock"):
        ledger = read_ledger(path)
        if kept_as in ledger["replies"]:
            return decoded(ledger["replies"][kept_as])
        check_cap(site.policy, ledger, once_each(people, charge))
        reply = compute()
        begun = datetime.date.today().isoformat()
        record = ledger["runs"].setdefault(
            run.id, {"label": run.label, "config": run.config, "begun": begun, "charges": {}}
        )
        if charge == NO_NOISE:  # No cap could be met after this, so people are not listed.
            if not record.get("has_no_noise"):
                record["has_no_noise"] = True
                write_ledger(path, ledger)
            return reply
        in_this_run = record["charges"].setdefault(name, {})
        for person in people:
            spent = ledger["spent"].setdefault(person, {})
            spent[name] = spent.get(name, 0) + 1
            in_this_run[person] = in_this_run.get(person, 0) + 1
        record["last_round"] = max(record.get("last_round", 0), round_number)
        if kept_as:
            kept = list(ledger["replies"].items())[1 - _KEPT_REPLIES :]
            ledger["replies"] = dict(kept) | {kept_as: encoded(reply)}
        write_ledger(path, ledger)
        return reply
