"""Whether a site would serve a whole plan. Nothing is released or charged."""

import json
from collections import Counter
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from flwr.common import NDArrays

from fedmental.deployment.cap import check_cap, once_each
from fedmental.deployment.holdings import Holdings
from fedmental.deployment.ledger_file import LEDGER, read_ledger
from fedmental.deployment.policy import Refused
from fedmental.deployment.protocol import Plan, Rounds, Verdict
from fedmental.deployment.requests import people_in, reply_key, round_charge, rows_asked_for
from fedmental.deployment.rules import checked_request
from fedmental.deployment.site_sums import try_made_up_person
from fedmental.deployment.spending import evaluation_release
from strategies import Instructions, Quorum


def check_plan(holdings: Holdings, recipe: str, plan: Plan, arrays: NDArrays) -> Verdict:
    """`arrays` are those of the next round. Raises `Refused` with the rule and a remedy."""
    site = holdings.site
    ledger = read_ledger(site.folder / LEDGER)
    paid_round = ledger["runs"].get(holdings.study.run.id, {}).get("last_round", 0)
    quorum = Quorum(*plan.quorum) if plan.quorum else None
    coming = checked_request(site, _instructions(plan.rounds[0]), arrays)
    weights = arrays[: len(arrays) - coming.extras]
    holdings.check_weights(weights)

    further: dict[str, Counter[str]] = {person: Counter() for person in _trainees(holdings)}
    for rounds in plan.rounds:
        asked = _instructions(rounds)
        asked = checked_request(site, asked, [*weights, *[np.zeros(1)] * asked.extras])
        rows = rows_asked_for(holdings, asked)
        round_charge(holdings, asked, rounds.fewest, quorum)
        charge = round_charge(holdings, asked, rounds.most, quorum)
        if charge is None:
            continue
        if rounds is plan.rounds[0]:
            key = reply_key(holdings, recipe, asked, arrays, people_in(holdings, rows), charge)
            is_skipped = plan.skips_if_paid and paid_round >= asked.round_number
            if is_skipped or key in ledger["replies"]:
                continue
        name = json.dumps(charge)
        for row in rows:
            for person in holdings.hosted[row]:
                further[person][name] += rounds.times[row]
    charges = once_each(further, holdings.draw_charge()) if holdings.is_drawn else further
    check_cap(site.policy, ledger, charges, holdings.config.privacy.epsilon)

    if not holdings.is_drawn:
        holdings.trainees()
        try_made_up_person(holdings, arrays, coming)
    return Verdict(paid_round=paid_round, unscored=_why_unscored(holdings, ledger))


def _trainees(holdings: Holdings) -> list[str]:
    return people_in(holdings, range(len(holdings.hosted)))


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
