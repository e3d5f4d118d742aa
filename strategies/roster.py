"""Which Flower node hosts which users."""

import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate

from flwr.common import GetPropertiesIns
from flwr.server import ClientManager
from flwr.server.client_proxy import ClientProxy

from strategies.messages import FIRST_USER, USER_COUNT

_WAIT_SECONDS = 60


def find_hosts(client_manager: ClientManager, users: int) -> list[tuple[ClientProxy, range]]:
    """Ask nodes what they host until every user has one host. Ordered by user.

    Nodes that do not say are one user each, numbered in the order in which they are found.
    """
    hosts: dict[str, tuple[ClientProxy, range]] = {}
    deadline = time.monotonic() + _WAIT_SECONDS
    while sum(len(hosted) for _, hosted in hosts.values()) < users and time.monotonic() < deadline:
        if new := [node for cid, node in list(client_manager.all().items()) if cid not in hosts]:
            with ThreadPoolExecutor() as pool:
                for node, hosted in zip(new, pool.map(_hosted_users, new), strict=True):
                    hosts[node.cid] = (
                        node,
                        range(len(hosts), len(hosts) + 1) if hosted is None else hosted,
                    )
            deadline = time.monotonic() + _WAIT_SECONDS
        else:
            time.sleep(0.05)
    ordered = sorted(hosts.values(), key=lambda host: (host[1].start, host[1].stop))
    if [user for _, hosted in ordered for user in hosted] != list(range(users)):
        raise ValueError(f"the nodes do not host each of the {users} users exactly once")
    return ordered


def _hosted_users(node: ClientProxy) -> range | None:
    properties = node.get_properties(GetPropertiesIns({}), timeout=None, group_id=0).properties
    if FIRST_USER not in properties:
        return None
    first = int(properties[FIRST_USER])
    return range(first, first + int(properties[USER_COUNT]))


def known_hosts(
    client_manager: ClientManager, roster: Mapping[str, int]
) -> list[tuple[ClientProxy, range]]:
    """Return each node and its users, from a roster of node ids and numbers of users."""
    nodes = client_manager.all()
    pairs = zip(roster.items(), accumulate(roster.values()), strict=True)
    return [(nodes[cid], range(stop - count, stop)) for (cid, count), stop in pairs]
