"""What a strategy will ask of each site in the rounds that are left."""

from collections.abc import Callable, Mapping, MutableMapping
from itertools import accumulate
from typing import Any

import numpy as np

from fedmental.deployment.protocol import Plan, Rounds
from fedmental.training.federated.server import can_skip
from strategies import FedAvg


def plans_of(
    strategy: FedAvg,
    last_round: int,
    clients: Mapping[str, int],
    suit: Callable[[MutableMapping[str, Any]], None],
) -> dict[str, Plan]:
    """`clients` has each site's number of them. `suit` edits a request as it would be sent."""
    coming = strategy.rounds_done + 1
    alike: dict[str, tuple[dict[str, Any], list[Any]]] = {}
    for number in range(coming, last_round + 1):
        request = strategy.as_planned(strategy.instructions(number, ()), number, ()).to_config()
        suit(request)
        del request["users"]
        kind = repr(request | {"round": number == coming})
        alike.setdefault(kind, (request, []))[1].append(strategy.cohort(number))

    quorum = strategy.secure_sum.quorum if strategy.secure_sum else None
    plans = {}
    for (name, count), stop in zip(clients.items(), accumulate(clients.values()), strict=True):
        hosted = range(stop - count, stop)
        plans[name] = Plan(
            rounds=[_at_site(request, cohorts, hosted) for request, cohorts in alike.values()],
            quorum=(quorum.nodes, quorum.survivors) if quorum else None,
            skips_if_paid=can_skip(strategy, coming),
        )
    return plans


def _at_site(request: dict[str, Any], cohorts: list[Any], hosted: range) -> Rounds:
    rows = [one[(one >= hosted.start) & (one < hosted.stop)] - hosted.start for one in cohorts]
    sizes = [len(own) for own in rows if len(own)]
    return Rounds(
        instructions=request | {"first_user": hosted.start, "hosted": len(hosted)},
        times=np.bincount(np.concatenate(rows), minlength=len(hosted)).tolist(),
        fewest=min(sizes, default=0),
        most=max(sizes, default=0),
    )
