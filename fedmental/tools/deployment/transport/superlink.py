"""Flower's SuperLink, in the coordinator's own process, behind a guard.

Flower would serve its unauthenticated control routes on the port that sites use. Here only the
Fleet routes answer, each of which checks a node's signature.
"""

import asyncio
import base64
import time
from collections.abc import Callable, Mapping
from typing import Any

from cryptography.hazmat.primitives.serialization import load_ssh_public_key
from starlette.requests import Request
from starlette.responses import PlainTextResponse

from fedmental.system.flower.deployment import (
    FLEET_HTTP_PUBLIC_KEY_HEADER,
    NOOP_ACCOUNT_NAME,
    NOOP_FEDERATION_ID,
    NOOP_FLWR_AID,
    Fab,
    TaskType,
    build_fab_from_files,
    create_app,
    public_key_to_bytes,
)
from fedmental.system.flower.rounds import SUPERLINK_NODE_ID, TaskIdentity
from fedmental.tools.deployment.transport.link_grid import LinkGrid

MAX_REQUEST_BYTES = 64 * 2**20  # Flower sends weights in chunks of a few MB.
HELD_SECONDS = 2

_PULL_ROUTE = "/v1/fleet/pull-messages"
# Only the first release's sites fetch this. They can then answer, and be told to upgrade.
# The module paths are those of that release, since its own code imports them.
_BUNDLE = {
    "pyproject.toml": b"""\
[project]
name = "fedmental-sites"
version = "1.0.0"
dependencies = []

[tool.flwr.app]
publisher = "fedmental"

[tool.flwr.app.components]
serverapp = "fedmental.deployment.sites_task:app"
clientapp = "fedmental.deployment.site_client:app"

[tool.flwr.app.config]
recipe = ""
"""
}


class SuperLink:
    """An ASGI app that serves Flower's Fleet routes to the known sites.

    `public_keys` are the sites', by name, and `others` answers any other route.
    """

    def __init__(
        self,
        public_keys: Mapping[str, str],
        recipe: str,
        timeout: float,
        others: Callable[[Request], Any],
    ) -> None:
        self._others = others
        self._app = create_app()
        self._app.state.enable_supernode_auth = True
        state = self._app.state.linkstate_factory.state()
        self._node_of_key: dict[str, int] = {}
        names = {}
        for name, text in public_keys.items():
            public: Any = load_ssh_public_key(text.encode())
            key = public_key_to_bytes(public)
            node = state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, 0)
            self._node_of_key[base64.b64encode(key).decode()] = node
            names[node] = name
        self.grid = LinkGrid(state, _start_run(state, recipe), names, timeout)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        request = Request(scope)
        size = int(request.headers.get("content-length", 0))
        if not scope["path"].startswith("/v1/fleet/"):
            await self._others(request)(scope, receive, send)
        elif "transfer-encoding" in request.headers or size > MAX_REQUEST_BYTES:
            refusal = PlainTextResponse("The message is over the limit of 64 MiB.", 413)
            await refusal(scope, receive, send)
        elif scope["path"] == _PULL_ROUTE:
            await self._pull(request, receive, send)
        else:
            await self._app(scope, receive, send)
            self.grid.look_again()

    async def _pull(self, request: Request, receive: Any, send: Any) -> None:
        """Hold a node's pull until it has a message, so it need not sleep between requests."""
        node = self._node_of_key.get(request.headers.get(FLEET_HTTP_PUBLIC_KEY_HEADER, ""), 0)
        deadline = time.monotonic() + HELD_SECONDS
        while node and not self.grid.has_mail(node) and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        note_pull = self.grid.pulling(node)

        async def send_and_note(event: Any) -> None:
            if event.get("status") == 200:  # So Flower has checked the signature.
                note_pull()
            await send(event)

        await self._app(request.scope, receive, send_and_note)


def _start_run(state: Any, recipe: str) -> Any:
    bundle = state.store_fab(Fab("", build_fab_from_files(_BUNDLE)[0], {}))
    run_id = state.create_run(
        fab_id="fedmental/fedmental-sites",
        fab_version="1.0.0",
        fab_hash=bundle,
        override_config={"recipe": recipe},
        federation_id=NOOP_FEDERATION_ID,
        federation_config=None,
        flwr_aid=NOOP_FLWR_AID,
        primary_task_type=TaskType.SERVER_APP,
    )
    (run,) = state.get_run_info(run_ids=[run_id])
    state.claim_task(run.primary_task_id)
    state.activate_task(run.primary_task_id)
    state.task_token_store.clear()  # The task is this process, so it needs no heartbeat.
    TaskIdentity.task_id = run.primary_task_id
    TaskIdentity.run_id = run_id
    TaskIdentity.node_id = SUPERLINK_NODE_ID
    return run
