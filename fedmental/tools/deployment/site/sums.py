"""The sum of a site's updates for a round. Its counts do not tell who is silent."""

import logging
import secrets
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedmental.tools.deployment.policy import Refused
from fedmental.tools.deployment.site.data import Holdings
from fedmental.tools.deployment.site.states import SiteStates
from fedmental.training.federated.cohort import sum_updates
from strategies import Instructions, Randomness, UpdateSum
from strategies.weights import NDArrays

log = logging.getLogger(__name__)


def site_sum(
    holdings: Holdings, arrays: NDArrays, asked: Instructions, noised: bool, recipe: str
) -> UpdateSum:
    """Of the clients at the rows `asked.users`."""
    policy = holdings.site.policy
    try_made_up_person(holdings, arrays, asked)
    speakers = holdings.trainees.speakers
    speaking = [row for row in asked.users if speakers[row]]
    if not noised and 0 < sum(speakers[row] for row in speaking) < policy.fewest_in_sum(noised):
        log.warning("The coordinator's options leave too few people, so this site sends zero.")
        speaking = []
    summed = _trained(holdings, arrays, asked, speaking, _states(holdings, asked, recipe))
    clients = len(asked.users)

    if asked.clip_norm is not None:
        # Everybody's noise, also that of those who are silent or failed.
        total = asked.noised(summed.total, Randomness(None))
        failed = 0 if policy.is_protected else summed.failed
        return UpdateSum(total, clients - failed, failed)
    if holdings.may_be_silent and summed.failed:  # How many failed would tell how many trained.
        return UpdateSum(np.zeros_like(summed.total), 0, clients)
    if not asked.weigh_by_examples:
        return replace(summed, weight=clients - summed.failed)
    if not holdings.may_be_silent:
        return summed
    if holdings.study.site_is_client:
        weight = clients * len(holdings.hosted[0])
        return UpdateSum(summed.total * weight / max(summed.weight, 1), weight)
    sizes = holdings.trainees.clients.sizes
    return UpdateSum(summed.total, sum(sizes[row] for row in asked.users))


def try_made_up_person(holdings: Holdings, arrays: NDArrays, asked: Instructions) -> None:
    """In a private round real people's failures stay secret, so a made-up one goes first."""
    holdings.check_weights(arrays[: len(arrays) - asked.extras])
    if asked.clip_norm is None:
        return
    if _trained(holdings, arrays, asked, [len(holdings.hosted)]).failed:
        raise Refused("the model cannot train on a made-up user. Check its arguments.")


def _trained(
    holdings: Holdings,
    arrays: NDArrays,
    asked: Instructions,
    rows: Sequence[int],
    states: SiteStates | None = None,
) -> UpdateSum:
    summed = sum_updates(
        arrays,
        replace(asked, users=tuple(rows), noise_std=0.0),
        examples=holdings.trainees.clients,
        trainer=holdings.trainer,
        # A known seed would let the coordinator replay a guess at somebody's training.
        seed=secrets.randbits(128),
        noise=Randomness(None),
        states=states,
    )
    if summed.failed:
        log.error("%d users failed. First cause: %s", summed.failed, summed.cause)
    return summed


def _states(holdings: Holdings, asked: Instructions, recipe: str) -> SiteStates | None:
    if not asked.rule:
        return None
    owners = [""] if holdings.study.site_is_client else [ids[0] for ids in holdings.hosted]
    states = SiteStates(holdings.site, asked.run, recipe, owners)
    states.forget_after(asked.round_number - 1)  # This round may be one that was lost.
    return states
