"""Check a round's request, or a whole plan, against a site's policy and budget."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from fedmental.tools.deployment.policy import Refused, Site, stored_spellings
from fedmental.tools.deployment.protocol import Plan, Rounds, Verdict
from fedmental.tools.deployment.site.budget import (
    charge_for,
    check_cap,
    evaluation_release,
    once_each,
)
from fedmental.tools.deployment.site.data import Holdings
from fedmental.tools.deployment.site.ledger import read_ledger
from fedmental.tools.deployment.site.sums import try_made_up_person
from strategies import Instructions, Quorum
from strategies.client_rules import Rule
from strategies.logistic_rules import OWN_RULES
from strategies.statistics import statistic_size
from strategies.weights import NDArrays

MOST_ROUNDS = 10**6
MOST_TEXT = 2**20  # Of a rule, or of the validation scores so far.
# A reply is at most this many times the model's size, or this many numbers if that is more.
_MOST_MODELS = 4
_MOST_NUMBERS = 2**22


def checked_request(site: Site, asked: Instructions, arrays: NDArrays) -> Instructions:
    """The request as this site will serve it. Its `size` is the reply's, which the charge needs."""
    is_sound = (
        0 <= asked.extras < len(arrays)
        and 0 < asked.round_number <= MOST_ROUNDS
        and 0 <= asked.rounds <= MOST_ROUNDS
        and max(len(asked.rule), len(asked.validated)) <= MOST_TEXT
        and not (asked.rule and asked.statistic)
        and not (asked.extras and not asked.rule)
        and not (asked.masks_loss and asked.clip_norm is not None)
    )
    if not is_sound:
        raise Refused("the request is malformed.")
    weights = arrays[: len(arrays) - asked.extras]
    size = sum(array.size for array in weights)
    if asked.rule:
        _check_rule(site, asked, size, arrays[len(weights) :])
        return replace(asked, size=asked.size or size)
    if asked.statistic:  # ClosedForm's rule is FedMental's own, and needs no listing.
        size = statistic_size(asked.statistic, len(weights[-1]), len(weights[0]))
    if asked.size not in (0, size):
        raise Refused("the request's size does not fit the model.")
    return replace(asked, size=size, run="")


def _check_rule(site: Site, asked: Instructions, weights: int, broadcast: NDArrays) -> None:
    try:
        rule = Rule.from_text(asked.rule)
    except (ValueError, TypeError) as error:
        raise Refused("the request is malformed.") from error
    if rule.class_path not in OWN_RULES:
        site.check_plugin(rule.class_path, rule.init_args)
    most = max(_MOST_MODELS * weights, _MOST_NUMBERS)
    if not 0 <= asked.size <= most:
        raise Refused(f"a client rule may send at most {most} numbers.")
    if not all(array.dtype.kind in "biuf" and np.isfinite(array).all() for array in broadcast):
        raise Refused("the arrays for the client rule are not finite.")


def checked_class_weights(holdings: Holdings, text: object) -> list[float] | None:
    """Read the class weights for the validation loss: a JSON list, or nothing if they are equal."""
    if text is None:
        return None
    try:
        weights = np.array(json.loads(str(text)[:MOST_TEXT]), dtype=np.float64)
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise Refused("the request is malformed.") from error
    fits = weights.shape == (holdings.model_arguments.get("num_classes"),)
    if not (fits and np.isfinite(weights).all() and (weights >= 0).all()):
        raise Refused("the class weights do not fit the model.")
    return weights.tolist()


def rows_asked_for(holdings: Holdings, asked: Instructions) -> list[int]:
    """Return the site's own numbers for the clients in a request."""
    rows = [user - asked.first_user for user in asked.users]
    if asked.hosted != len(holdings.hosted):
        raise Refused("its users have changed since the run began. Start a new run.")
    if len(set(rows)) < len(rows) or not all(0 <= row < asked.hosted for row in rows):
        raise Refused("asked to train a user twice, or one whom this site does not host.")
    return rows


def people_in(holdings: Holdings, rows: Sequence[int]) -> list[str]:
    """Return the ids of the people behind these clients."""
    return [person for row in rows for person in holdings.hosted[row]]


def round_charge(
    holdings: Holdings, asked: Instructions, clients: int, quorum: Quorum | None
) -> Any:
    """None where training sees only drawn respondents, who have been paid for."""
    people = clients
    if holdings.study.site_is_client:
        if asked.clip_norm is not None:
            raise Refused("a whole site's update cannot be clipped as one person's.")
        people *= len(holdings.hosted[0])
    charge = charge_for(holdings.site, asked, asked.size, people, quorum)
    return None if holdings.is_drawn else charge


def reply_keys(
    holdings: Holdings,
    recipe: str,
    what: Instructions | str,
    arrays: NDArrays,
    people: list[str],
    charge: Any,
) -> list[str]:
    """The same for a request that is made again. `what` is a round, or a side to score."""
    named = _identity(what) if isinstance(what, Instructions) else what
    weights = b"".join(array.tobytes() for array in arrays)
    texts = [(named, people, charge, one + holdings.variant) for one in stored_spellings(recipe)]
    return [hashlib.sha256(repr(text).encode() + weights).hexdigest() for text in texts]


def _identity(asked: Instructions) -> dict[str, Any]:
    """`rounds` and `validated` only steer a scheduler, and the weights already follow from them."""
    left_out = ["rounds", "validated", "masks_loss"]
    if not asked.class_weights:
        left_out.append("class_weights")
    if not asked.rule:
        left_out += ["rule", "size", "extras", "run"]
    return {name: value for name, value in asdict(asked).items() if name not in left_out}


def check_plan(holdings: Holdings, recipe: str, plan: Plan, arrays: NDArrays) -> Verdict:
    """`arrays` are those of the next round. Raises `Refused` with the rule and a remedy."""
    site = holdings.site
    ledger = read_ledger(site)
    paid_round = ledger["runs"].get(holdings.study.run.id, {}).get("last_round", 0)
    quorum = Quorum(*plan.quorum) if plan.quorum else None
    coming = checked_request(site, _instructions(plan.rounds[0]), arrays)
    weights = arrays[: len(arrays) - coming.extras]
    holdings.check_weights(weights)

    further: dict[str, Counter[str]] = {one: Counter() for own in holdings.hosted for one in own}
    for rounds in plan.rounds:
        asked = _instructions(rounds)
        asked = checked_request(site, asked, [*weights, *[np.zeros(1)] * asked.extras])
        rows = rows_asked_for(holdings, asked)
        round_charge(holdings, asked, rounds.fewest, quorum)
        charge = round_charge(holdings, asked, rounds.most, quorum)
        if charge is None:
            continue
        if rounds is plan.rounds[0]:
            keys = reply_keys(holdings, recipe, asked, arrays, people_in(holdings, rows), charge)
            is_skipped = plan.skips_if_paid and paid_round >= asked.round_number
            if is_skipped or ledger["replies"].keys() & keys:
                continue
        name = json.dumps(charge)
        for row in rows:
            for person in holdings.hosted[row]:
                further[person][name] += rounds.times[row]
    charges = once_each(further, holdings.draw_charge()) if holdings.is_drawn else further
    check_cap(site.policy, ledger, charges, holdings.config.privacy.epsilon)

    if not holdings.is_drawn:
        _ = holdings.trainees  # Featurising may fail, and must do so before any charge.
        try_made_up_person(holdings, arrays, coming)
    return Verdict(paid_round=paid_round, unscored=_why_unscored(holdings, ledger))


def _instructions(rounds: Rounds) -> Instructions:
    """With everybody who takes part in any of the rounds."""
    asked = Instructions.from_config({**rounds.instructions, "users": b""})
    users = np.flatnonzero(rounds.times) + asked.first_user
    return replace(asked, users=tuple(users.tolist()))


def _why_unscored(holdings: Holdings, ledger: dict[str, Any]) -> str:
    policy = holdings.site.policy
    if policy.exact_evaluation:
        return ""
    people = [*holdings.scored("validation"), *holdings.scored("test")]
    further = once_each(people, asdict(evaluation_release(policy)))
    option = "the policy's `evaluation_epsilon`"
    try:
        check_cap(policy, ledger, further, policy.evaluation_epsilon, option)
    except Refused as error:
        return f"{error} With `exact_evaluation`, scoring is not charged."
    return ""
