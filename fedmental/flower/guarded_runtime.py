"""Start Flower's SuperLink and SuperNode, each with a guard that Flower itself lacks.

The SuperLink serves its unauthenticated control routes on the port that sites use, so here they
answer loopback only. A SuperNode runs whatever bundle it is sent, and Flower verifies only those
from its own hub, so here its check accepts one bundle, which holds no code.
"""

import hashlib
import importlib
import logging
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Any

RECIPE_ROUTE = "/split/1/recipe"
"""What a joining site asks for first. A split server answers it, and a SuperLink does not."""

BUNDLE = {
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
OPENED = "opened"
MAX_REQUEST_BYTES = 64 * 2**20  # Flower sends weights in pieces of a few MB.


def guarded(app: Any, opened: Path) -> Any:
    """Until the file `opened` exists, sites are told to wait: they are not all listed yet."""

    async def guard(scope: Any, receive: Any, send: Any) -> None:
        from starlette.responses import PlainTextResponse

        answer = app
        if scope["type"] != "lifespan":
            headers = dict(scope["headers"])
            unsized = b"transfer-encoding" in headers
            if scope["path"] == RECIPE_ROUTE and not opened.exists():
                answer = PlainTextResponse("The coordinator is starting.", 503)
            elif not (scope["path"].startswith("/v1/fleet/") or scope["client"][0] == "127.0.0.1"):
                answer = PlainTextResponse("This route is the coordinator's own.", 403)
            elif unsized or int(headers.get(b"content-length", 0)) > MAX_REQUEST_BYTES:
                answer = PlainTextResponse("The message is over the limit of 64 MiB.", 413)
        await answer(scope, receive, send)

    return guard


def is_our_bundle(content: bytes) -> bool:
    from flwr.cli.build import build_fab_from_files

    return (
        hashlib.sha256(content).digest() == hashlib.sha256(build_fab_from_files(BUNDLE)[0]).digest()
    )


def _superlink() -> None:
    import uvicorn
    from flwr.superlink.cli import flower_superlink

    serve, opened = uvicorn.run, Path(os.environ["FLWR_HOME"], OPENED)

    def serve_guarded(app: Any, **options: Any) -> None:
        options["proxy_headers"] = False
        serve(guarded(app, opened), **options)

    uvicorn.run = serve_guarded
    flower_superlink()


def _supernode() -> None:
    from flwr.supernode.cli import flower_supernode

    logging.getLogger("uvicorn.error").addFilter(lambda record: record.levelno > logging.INFO)
    node: Any = importlib.import_module("flwr.supernode.start_client_internal")
    pull = node._pull_and_store_message

    def pull_verified(get_fab: Any, **others: Any) -> Any:
        def verifiable(*arguments: Any) -> Any:
            (bundle := get_fab(*arguments)).verifications["valid_license"] = "pinned"
            return bundle

        return pull(get_fab=verifiable, **others | {"trusted_entities": {"pinned": ""}})

    node._pull_and_store_message = pull_verified
    node._verify_fab = lambda bundle, _: is_our_bundle(bundle.content)
    flower_supernode()


def _end_with_parent() -> None:
    """The pipe closes when the command that started this dies, even by `kill -9`."""
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    {"superlink": _superlink, "supernode": _supernode}[sys.argv.pop(1)]()
