"""Both guards, through the installed Flower's own commands. Only the sockets are left out."""

import hashlib
import importlib
import sys
from contextlib import nullcontext
from unittest import mock

import pytest
import uvicorn
from flwr.app import Metadata, RecordDict
from flwr.app.message import make_message
from flwr.cli.build import build_fab_from_files
from flwr.supercore.fab import Fab
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity
from starlette.testclient import TestClient

from fedmental.flower import guarded_runtime


def test_the_real_superlink_keeps_every_route_but_the_fleets_to_loopback(monkeypatch, tmp_path):
    served = []

    def serve(server):
        served.append(server.config)
        server.started = True

    monkeypatch.setenv("FLWR_HOME", str(tmp_path))
    monkeypatch.setattr(sys, "argv", ["flower-superlink", "--insecure", "--host=127.0.0.1"])
    monkeypatch.setattr(uvicorn, "run", uvicorn.run)  # So that the guard comes off afterwards.
    monkeypatch.setattr(uvicorn.Server, "run", serve)
    monkeypatch.setattr(uvicorn.Config, "configure_logging", lambda config: None)
    guarded_runtime._superlink()

    (config,) = served
    config.load()
    own = TestClient(config.loaded_app, client=("127.0.0.1", 1), raise_server_exceptions=False)
    other = TestClient(config.loaded_app, client=("elsewhere", 1), raise_server_exceptions=False)
    routes = own.get("/openapi.json").json()["paths"]
    fleet = {route for route in routes if route.startswith("/v1/fleet/")}
    assert "/v1/control/start-run" in routes
    assert fleet
    for route in routes:
        reply = other.post(route, headers={"X-Forwarded-For": "127.0.0.1"})
        assert ("the coordinator's own" in reply.text) == (route not in fleet), route
    # A proxy's header is not believed, so it cannot shut the coordinator out either.
    reply = own.post("/v1/control/list-runs", headers={"X-Forwarded-For": "elsewhere"})
    assert reply.status_code not in (403, 404)


class NoMoreMessages(Exception):
    pass


@pytest.mark.parametrize(("more", "tasks"), [({}, 1), ({"extra.py": b"print(1)"}, 0)])
def test_the_real_supernode_runs_only_the_pinned_bundle(monkeypatch, tmp_path, more, tasks):
    node = importlib.import_module("flwr.supernode.start_client_internal")
    command = importlib.import_module("flwr.supernode.cli.flower_supernode")
    for name in ("_pull_and_store_message", "_verify_fab"):  # So that the guard comes off.
        monkeypatch.setattr(node, name, getattr(node, name))
    monkeypatch.setenv("FLWR_HOME", str(tmp_path))
    monkeypatch.setattr(sys, "argv", ["flower-supernode", "--insecure", "--isolation=process"])
    monkeypatch.setattr(node, "register_signal_handlers", mock.Mock())
    monkeypatch.setattr(command, "add_exit_handler", mock.Mock())
    runtime = mock.Mock(return_value=(None, None))
    monkeypatch.setattr(command, "_start_supernode_http_api", runtime)
    TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = 1, 1, 1

    content, _ = build_fab_from_files(guarded_runtime.BUNDLE | more)
    run = Run.create_empty(1)
    metadata = Metadata(1, "", 1, 7, "", "", 4e9, 3600, "train")
    message = make_message(metadata, RecordDict())
    metadata.__dict__["_message_id"] = message.object_id
    objects = {key: one.deflate() for key, one in get_all_nested_objects(message).items()}
    link = mock.Mock()
    link.receive.side_effect = [(message, get_object_tree(message)), NoMoreMessages]
    link.get_run.return_value = run
    link.get_fab.return_value = Fab(hashlib.sha256(content).hexdigest(), content, {})
    link.pull_object.side_effect = lambda run_id, key: objects[key]
    calls = "receive send get_run get_fab pull_object push_object confirm".split()
    connection = (7, *(getattr(link, name) for name in calls))
    monkeypatch.setattr(node, "_init_connection", lambda **options: nullcontext(connection))
    # It would wait for ever for the ClientApp, which nothing starts here.
    monkeypatch.setattr(node, "_push_messages", mock.Mock(side_effect=NoMoreMessages))

    with pytest.raises(NoMoreMessages):
        guarded_runtime._supernode()
    state = runtime.call_args.args[1].state()
    assert len(state.get_tasks()) == tasks
    refusals = [one.error.reason for one in state.get_messages_legacy(is_reply=True)]
    assert ["verif" in reason for reason in refusals] == ([] if tasks else [True])
