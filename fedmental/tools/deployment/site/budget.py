"""A site's privacy budget: what each person has spent over all runs, and what still fits."""

import datetime
import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock

from fedmental.config.settings import PathLike
from fedmental.errors import InputError
from fedmental.tools.deployment.credentials import POLICY
from fedmental.tools.deployment.policy import Policy, Refused, RefusedInPrivate, Site
from fedmental.tools.deployment.protocol import RunName
from fedmental.tools.deployment.site.ledger import (
    EXACT,
    NO_NOISE,
    count_people,
    decoded,
    encoded,
    histories_of,
    most_spent,
    read_ledger,
    recover_ledger,
    write_ledger,
)
from strategies import Instructions, Quorum, Release
from strategies.accounting import SkellamRelease, calibrate
from strategies.distributed import DEVIATIONS, LARGEST_DEVIATION, rounding_slack
from strategies.plan import count_multiplier
from strategies.randomness import Vector

Charges = Mapping[str, Mapping[str, int]]
"""By person: how often each charge is made."""

_LEAST_EPSILON = 0.01
_STEP = 0.9
_MARGIN = 1.05  # A run at another epsilon takes other rounds, whose accounting differs a little.


def once_each(people: Iterable[str], charge: Any) -> Charges:
    """Charge each person once. With no `charge`, they only have to be under the cap already."""
    times = {json.dumps(charge): 1} if charge else {}
    return dict.fromkeys(people, times)


def exact_fault(policy: Policy) -> str:
    """Why the site sends no sum that it has not noised, with the remedies. Empty if it does."""
    if policy.serves_exact:
        return ""
    noise = (
        "needs local or distributed noise. Give --privacy.epsilon, with --privacy.trust "
        "distributed or local; or for a language model, with --privacy.mechanism synthetic."
    )
    if policy.epsilon:
        return f"the policy caps epsilon, so it {noise}"
    return (
        f"exact sums could give one of its people away, so it {noise} Or have the site waive "
        f"their privacy, with `exact_sums: true` in its {POLICY}."
    )


def check_cap(
    policy: Policy,
    ledger: dict[str, Any],
    further: Charges,
    asked_epsilon: float | None = None,
    option: str = "--privacy.epsilon",
) -> None:
    """Raise `Refused`, with a remedy, if the `further` charges would pass the site's policy.

    `asked_epsilon` is the value of `option` from which those charges follow.
    """
    unnoised = json.dumps(NO_NOISE)
    if not policy.serves_exact and any(unnoised in own for own in further.values()):
        raise Refused(exact_fault(policy))
    if not policy.epsilon:
        return
    if unnoised in ledger["everybody"]:
        raise Refused(
            "it has served exact sums, so no cap on epsilon can hold. Have the site set `epsilon: "
            "null`. It then still adds noise, unless it has `exact_sums: true`."
        )
    most = _most_after(policy, ledger, further)
    if most == math.inf:
        raise Refused(exact_fault(policy))
    if most <= policy.epsilon:
        return
    remedies = []
    fitting = asked_epsilon and _largest_fitting(policy, ledger, further, asked_epsilon)
    if fitting:
        remedies.append(f"lower {option} to {fitting:g}")
    is_shared = any('"skellam"' in name for own in further.values() for name in own)
    if is_shared and not policy.honest_nodes:
        remedies.append("have the site set `honest_nodes`, so that the others' noise counts too")
    remedies.append(f"have the site raise its `epsilon` to {math.ceil(most * 100) / 100:g}")
    remedy = ", or ".join(remedies)
    raise Refused(
        f"it would bring someone's epsilon to {most:.3g}, past the policy's {policy.epsilon:g} "
        f"({policy.neighbours} neighbours). {remedy[0].upper()}{remedy[1:]}."
    )


def _most_after(policy: Policy, ledger: dict[str, Any], further: Charges) -> float:
    both = zip(histories_of(ledger, further), further.values(), strict=True)
    pairs = {(tuple(old.items()), tuple(new.items())) for old, new in both}
    return most_spent((Counter(dict(old)) + Counter(dict(new)) for old, new in pairs), policy)


def _largest_fitting(
    policy: Policy, ledger: dict[str, Any], further: Charges, asked: float
) -> float | None:
    """Of two digits. None if no epsilon is small enough."""
    names = {name for own in further.values() for name in own}
    multiplier = count_multiplier(asked, policy.delta, 1.0)
    epsilon = asked
    while (epsilon := float(f"{epsilon * _STEP:.2g}")) >= _LEAST_EPSILON:
        noisier = count_multiplier(epsilon, policy.delta, 1.0) / multiplier / _MARGIN
        scaled = {name: _scaled(name, noisier, epsilon / asked) for name in names}
        lowered = {
            person: {scaled[name]: count for name, count in own.items()}
            for person, own in further.items()
        }
        if _most_after(policy, ledger, lowered) <= (policy.epsilon or 0):
            return epsilon
    return None


def _scaled(name: str, noisier: float, cheaper: float) -> str:
    charge = json.loads(name)
    factors = {"epsilon": cheaper, "noise_multiplier": noisier, "variance": noisier**2}
    scaled = {key: charge[key] * factor for key, factor in factors.items() if key in charge}
    return json.dumps(charge | scaled)


_KEPT_REPLIES = 3


def evaluation_release(policy: Policy) -> Release:
    """Return the release that scoring one held-out split costs its people."""
    z = calibrate(lambda z: [Release("replace", z)], policy.evaluation_epsilon, policy.delta)
    return Release("replace", z)


def charge_for(
    site: Site, asked: Instructions, size: int, users: int, quorum: Quorum | None
) -> Any:
    """Work out a round's cost from what the site will do, whatever the coordinator says of it."""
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
    l2, variance = step + rounding_slack(size), asked.node_variance * site.policy.counted_nodes
    return asdict(SkellamRelease(variance, l2, l2 * min(math.sqrt(size), l2), variance**0.5 / l2))


def released(
    site: Site,
    run: RunName,
    people: Sequence[str],
    charge: Any,
    compute: Callable[[], Vector],
    *,
    kept_as: Sequence[str] = (),
    round_number: int = 0,
    masked_as: str = "",
) -> Vector:
    """Charges for a reply. One that is kept under any key in `kept_as` is sent again for free.

    Never keep a masked reply. It has only a share of the noise, and if it were in two sums over
    different nodes, their difference would lay one node's reply bare. `masked_as` names such a
    reply within one secure sum. If the site was killed after paying for it and before sending it,
    it is computed again at no charge.
    """
    if charge == NO_NOISE:
        if not site.policy.serves_exact:
            raise Refused(exact_fault(site.policy))
        reply = compute()
        record_exact(site, run, charge)
        return reply
    name = json.dumps(charge)
    with FileLock(site.folder / ".ledger.lock"):
        ledger = read_ledger(site)
        if masked_as and masked_as == ledger["unsent"]:
            return compute()
        for key in kept_as:
            if key in ledger["replies"]:
                return decoded(ledger["replies"][key])
        check_cap(site.policy, ledger, once_each(people, charge))
        reply = compute()
        record = _record_of(ledger, run)
        in_this_run = record["charges"].setdefault(name, {})
        for person in people:
            spent = ledger["spent"].setdefault(person, {})
            spent[name] = spent.get(name, 0) + 1
            in_this_run[person] = in_this_run.get(person, 0) + 1
        record["last_round"] = max(record.get("last_round", 0), round_number)
        ledger["unsent"] = masked_as
        if kept_as:
            kept = list(ledger["replies"].items())[1 - _KEPT_REPLIES :]
            ledger["replies"] = dict(kept) | {kept_as[0]: encoded(reply)}
        write_ledger(site, ledger)
        return reply


def record_exact(site: Site, run: RunName, charge: Any) -> None:
    """Enter `NO_NOISE` or `EXACT_SCORES` in the ledger, before what it stands for leaves."""
    name = json.dumps(charge)
    with FileLock(site.folder / ".ledger.lock"):
        ledger = read_ledger(site)
        record = _record_of(ledger, run)
        if not record.get(EXACT[name]):
            record[EXACT[name]] = True
            ledger["everybody"][name] = 1
            write_ledger(site, ledger)


def _record_of(ledger: dict[str, Any], run: RunName) -> dict[str, Any]:
    begun = datetime.date.today().isoformat()
    new = {"label": run.label, "config": run.config, "begun": begun, "charges": {}}
    return ledger["runs"].setdefault(run.id, new)


def spent(folder: PathLike, *, recover: bool = False) -> dict[str, Any]:
    """Report what a site's people have spent, by run. It names nobody.

    Each epsilon is that of the person who has spent most, and is infinite after exact sums. Nothing
    is `left` after those, or after exact scores. `recover` first replaces a ledger that is missing,
    damaged or for other ids, by charging everybody the most that anyone has spent.
    """
    site = Site.open(Path(folder))
    policy = site.policy
    if recover:
        with FileLock(site.folder / ".ledger.lock"):
            recover_ledger(site)
    try:
        ledger = read_ledger(site)
    except RefusedInPrivate as error:
        raise InputError(error.detail) from error
    unexplained = {person: Counter(own) for person, own in ledger["spent"].items()}
    runs = []
    for record in ledger["runs"].values():
        histories: dict[str, Counter[str]] = {}
        for name, times in record["charges"].items():
            for person, count in times.items():
                histories.setdefault(person, Counter())[name] = count
                unexplained.setdefault(person, Counter())[name] -= count
        exact = {name: 1 for name, key in EXACT.items() if record.get(key)}
        named = {key: record[key] for key in ("begun", "label", "config")}
        runs.append(
            named | {"people": len(histories)} | _cost([exact, *histories.values()], policy)
        )
    earlier = [+own for own in unexplained.values() if +own]
    if earlier:
        unnamed = {"begun": "", "label": "runs that format 1 did not name", "config": ""}
        runs.insert(0, unnamed | {"people": len(earlier)} | _cost(earlier, policy))
    whole = _cost([ledger["everybody"], *histories_of(ledger, ledger["spent"])], policy)
    most = whole.pop("epsilon")
    recovered = {name: count for name, count in ledger["everybody"].items() if name not in EXACT}
    left = 0.0 if any(whole.values()) else max((policy.epsilon or 0) - most, 0.0)
    return {
        "site": policy.name,
        "cap": policy.epsilon,
        "delta": policy.delta,
        "neighbours": policy.neighbours,
        "people": count_people(ledger),
        "spent": most,
        **whole,
        "charged_to_everybody": most_spent([recovered], policy),
        "left": None if policy.epsilon is None else left,
        "runs": runs,
    }


def _cost(histories: Sequence[Mapping[str, int]], policy: Policy) -> dict[str, Any]:
    exact = {key: any(name in one for one in histories) for name, key in EXACT.items()}
    most = most_spent(histories, policy)
    return exact | {"epsilon": math.inf if any(exact.values()) and not most else most}


def format_spent(found: dict[str, Any]) -> str:
    """Turn the result of `spent` into text."""
    headline = "has sent sums with no noise, so no epsilon holds for its people."
    if math.isfinite(found["spent"]):
        headline = (
            f"{found['people']:,} people have been charged. The most that one has spent is epsilon "
            f"{found['spent']:.3g} (delta {found['delta']:g}, {found['neighbours']} neighbours)."
        )
        if found["has_exact_scores"]:
            headline += " No epsilon holds for those who were scored exactly."
    lines = [f"{found['site']}: {headline}"]
    if found["charged_to_everybody"]:
        lines.append(
            "  Everybody, when the ledger was recovered: epsilon "
            f"{found['charged_to_everybody']:.3g}"
        )
    for run in found["runs"]:
        name = " ".join(filter(None, (run["begun"], run["label"], run["config"])))
        costs = {
            f"epsilon {run['epsilon']:.3g}, {run['people']:,} people": run["epsilon"] < math.inf,
            "sums with no noise": run["has_no_noise"],
            "exact scores of validation and test people": run["has_exact_scores"],
        }
        lines.append(f"  {name}: {'; and '.join(cost for cost in costs if costs[cost])}")
    if found["cap"] is None:
        return "\n".join([*lines, "The policy sets no cap."])
    left = (
        f"Of the cap of {found['cap']:g}, {found['left']:.3g} is left. Epsilons add up to less "
        "than their sum, so a dearer run may fit: the coordinator's --dry-run tells."
    )
    if found["has_no_noise"] or found["has_exact_scores"]:
        left = f"Nothing is left of the cap of {found['cap']:g}."
        if not found["has_no_noise"]:
            left += " It still limits what noised replies may cost."
    return "\n".join([*lines, left])
