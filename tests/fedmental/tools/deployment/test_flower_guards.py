"""Flower's own SuperLink behind our guard, and our node against it, on loopback."""

import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from starlette.responses import Response
from starlette.testclient import TestClient

import fedmental
from fedmental import InputError, TrainingError
from fedmental.tools.deployment.credentials import read_roster
from fedmental.tools.deployment.site import join as joining
from fedmental.tools.deployment.transport.superlink import SuperLink
from fedmental.tools.deployment.transport.supernode import SuperNode
from tests.fedmental.tools.deployment.made_up_sites import charges
from tests.support import is_listening, made_up_posts, write_csv

OPTIONS = {"features.buckets": 8, "federation.rounds": 2}


@pytest.fixture
def net(deployed):
    folder = deployed(north={"compare_with_alone": False})
    write_csv(folder / "north" / "data.csv", made_up_posts(40))
    return folder


def test_only_the_fleets_routes_answer_and_only_to_a_signature(net):
    keys = {"north": read_roster(net / "coordinator")["sites"]["north"]["public_key"]}
    link = SuperLink(keys, "", 1, lambda request: Response(status_code=418))
    routes = TestClient(link._app).get("/openapi.json").json()["paths"]
    assert {"/v1/control/start-run", "/v1/fleet/push-object"} <= routes.keys()

    client = TestClient(link, client=("127.0.0.1", 1))
    for route in routes:
        reply = client.post(route, headers={"content-type": "application/protobuf"})
        assert reply.status_code == (401 if route.startswith("/v1/fleet/") else 418), route
    assert client.post("/v1/fleet/push-object", content=bytes(2**26 + 1)).status_code == 413


def across(net, port, out, **more):
    with ThreadPoolExecutor() as pool:
        arguments = net / "coordinator", "posts/fedavg", OPTIONS
        coordinator = pool.submit(fedmental.coordinate, *arguments, out=out, timeout=30, **more)
        while not (coordinator.done() or is_listening(port)):
            time.sleep(0.05)
        site = pool.submit(fedmental.join, net / "north", timeout=5)
    return coordinator, site


def test_a_node_fetches_no_bundle_and_is_asked_again_for_a_half_sent_reply(
    net, port, tmp_path, monkeypatch
):
    routes = []
    send, each = httpx.Client.send, SuperNode._each
    lost = []

    def noting(client, request, **more):
        routes.append(request.url.path)
        return send(client, request, **more)

    def losing_once(node, call, requests):
        if call == node._fleet.PushObject and charges(net / "north") == {1} and not lost:
            lost.append(call)
            return []
        return each(node, call, requests)

    monkeypatch.setattr(httpx.Client, "send", noting)
    monkeypatch.setattr(SuperNode, "_each", losing_once)
    coordinator, site = across(net, port, tmp_path / "run")
    assert coordinator.result()["steps"]["done"] == 2
    assert (site.result() / "joint" / "export.json").exists()
    assert lost
    assert charges(net / "north") == {1}
    assert "/v1/fleet/pull-messages" in routes
    assert not [route for route in routes if "fab" in route]


def test_both_ends_name_another_version(net, port, monkeypatch):
    monkeypatch.setattr(joining, "VERSION", "FedMental 0")
    coordinator, site = across(net, port, None, dry_run=True)
    with pytest.raises(TrainingError, match="The site north runs FedMental 0"):
        coordinator.result()
    with pytest.raises(InputError, match="The site north runs FedMental 0"):
        site.result()
