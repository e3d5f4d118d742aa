"""Whether further charges fit under a site's cap, and if not, what would."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from fedmental.deployment.ledger_file import most_spent
from fedmental.deployment.policy import Policy, Refused
from strategies.plan import count_multiplier

Charges = Mapping[str, Mapping[str, int]]
"""By person: how often each charge is made."""

_LEAST_EPSILON = 0.01
_STEP = 0.9
_MARGIN = 1.05  # A run at another epsilon takes other rounds, whose accounting differs a little.


def once_each(people: Iterable[str], charge: Any) -> Charges:
    """With no `charge`, the people only have to be under the cap already."""
    times = {json.dumps(charge): 1} if charge else {}
    return dict.fromkeys(people, times)


def check_cap(
    policy: Policy,
    ledger: dict[str, Any],
    further: Charges,
    asked_epsilon: float | None = None,
    option: str = "--privacy.epsilon",
) -> None:
    """`asked_epsilon` is the value of `option` from which the `further` charges follow."""
    if not policy.epsilon:
        return
    most = _most_after(policy, ledger, further)
    if most == math.inf:
        raise Refused(
            "the policy caps epsilon, so it needs local or distributed noise. Give "
            "--privacy.epsilon, with --privacy.trust distributed or local; or for a language "
            "model, with --privacy.mechanism synthetic."
        )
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
    before = ledger["spent"]
    pairs = {
        (tuple(before.get(person, {}).items()), tuple(own.items()))
        for person, own in further.items()
    }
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
