"""A round's request, as a site will serve it: whose it is, what it costs, and whether it is new."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from flwr.common import NDArrays

from fedmental.deployment.holdings import Holdings
from fedmental.deployment.policy import Refused
from fedmental.deployment.spending import charge_for
from strategies import Instructions, Quorum


def rows_asked_for(holdings: Holdings, asked: Instructions) -> list[int]:
    rows = [user - asked.first_user for user in asked.users]
    if asked.hosted != len(holdings.hosted):
        raise Refused("its users have changed since the run began. Start a new run.")
    if len(set(rows)) < len(rows) or not all(0 <= row < asked.hosted for row in rows):
        raise Refused("asked to train a user twice, or one whom this site does not host.")
    return rows


def people_in(holdings: Holdings, rows: Sequence[int]) -> list[str]:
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


def reply_key(
    holdings: Holdings,
    recipe: str,
    what: Instructions | str,
    arrays: NDArrays,
    people: list[str],
    charge: Any,
) -> str:
    """The same for a request that is made again. `what` is a round, or a side to score."""
    named = _identity(what) if isinstance(what, Instructions) else what
    key = hashlib.sha256(repr((named, people, charge, recipe + holdings.variant)).encode())
    for array in arrays:
        key.update(array.tobytes())
    return key.hexdigest()


def _identity(asked: Instructions) -> dict[str, Any]:
    """`rounds` and `validated` only steer a scheduler, and the weights already follow from them."""
    left_out = ["rounds", "validated", "masks_loss"]
    if not asked.class_weights:
        left_out.append("class_weights")
    if not asked.rule:
        left_out += ["rule", "size", "extras", "run"]
    return {name: value for name, value in asdict(asked).items() if name not in left_out}
