"""Which Flower node hosts which users."""

import time
from concurrent.futures import ThreadPoolExecutor

from flwr.common import GetPropertiesIns
from flwr.server import ClientManager
from flwr.server.client_proxy import ClientProxy

from strategies.messages import FIRST_USER, SITE, USER_COUNT

_WAIT_SECONDS = 60


def find_hosts(client_manager: ClientManager, users: int) -> list[tuple[ClientProxy, range]]:
    """Ask nodes what they host until every user has one host. Ordered by user."""
    names: dict[str, str] = {}
    hosts: dict[str, tuple[ClientProxy, range]] = {}
    deadline = time.monotonic() + _WAIT_SECONDS
    while sum(len(hosted) for _, hosted in hosts.values()) < users and time.monotonic() < deadline:
        if new := [node for cid, node in list(client_manager.all().items()) if cid not in hosts]:
            with ThreadPoolExecutor() as pool:
                for node, (name, hosted) in zip(new, pool.map(_hosted_users, new), strict=True):
                    hosts[node.cid], names[node.cid] = (node, hosted), name
            deadline = time.monotonic() + _WAIT_SECONDS
        else:
            time.sleep(0.05)
    first = 0
    for cid in sorted(filter(names.get, names), key=names.__getitem__):
        node, hosted = hosts[cid]
        hosts[cid], first = (node, range(first, first + len(hosted))), first + len(hosted)
    ordered = sorted(hosts.values(), key=lambda host: (host[1].start, host[1].stop))
    if [user for _, hosted in ordered for user in hosted] != list(range(users)):
        raise ValueError(f"the nodes do not host each of the {users} users exactly once")
    return ordered


def _hosted_users(node: ClientProxy) -> tuple[str, range]:
    properties = node.get_properties(GetPropertiesIns({}), timeout=None, group_id=0).properties
    first = int(properties[FIRST_USER])
    return str(properties.get(SITE, "")), range(first, first + int(properties[USER_COUNT]))
