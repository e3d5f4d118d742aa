"""Serve an app over HTTPS from a thread, for as long as a block lasts."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import uvicorn

from fedmental.errors import InputError


def listening(host: str, port: int) -> socket.socket:
    """Open a listening socket. Raises InputError if the address cannot be used."""
    try:
        listener = socket.create_server((host, port))
    except OSError as error:
        raise InputError(f"{host}:{port}: {error.strerror}. Check --listen.") from error
    # Connections inherit it. Without it, each small reply waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def serving_https(
    app: Any, listener: socket.socket, certificate: Path, key: Path, grace: int
) -> Iterator[None]:
    """Serve `app` during a block. At its end, requests under way get `grace` seconds."""
    config = uvicorn.Config(
        app,
        ssl_certfile=certificate,
        ssl_keyfile=key,
        log_level="critical",
        proxy_headers=False,
        timeout_keep_alive=60,
        timeout_graceful_shutdown=grace,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
