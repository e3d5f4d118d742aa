"""The split server's HTTPS side: who is calling, whether a message is sound, and whose turn it is.

A site numbers its messages, and sends one again until it has the reply. The same number gets the
same reply, so a step that is sent twice is applied once.
"""

import queue
import socket
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import torch
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from safetensors import SafetensorError

from fedmental.tools.deployment.credentials import CERTIFICATE, SERVER_KEY, read_roster
from fedmental.tools.deployment.gate import Gate
from fedmental.tools.deployment.protocol import (
    RECIPE_ROUTE,
    VERSION,
    VERSION_HEADER,
    RunName,
)
from fedmental.tools.deployment.split_protocol import STEP_ROUTE
from fedmental.tools.deployment.transport.https import serving_https
from lightning_modules.boundary import Message, unpack
from lightning_modules.segments import IGNORED, PROMPT

_HELD_SECONDS = 10
_TENSORS = {
    "learn": {"activations", "segments", "labels"},
    "forward": {"activations", "segments"},
    "backward": {"gradient"},
    "start": {"activations", "segments"},
    "advance": {"activations"},
}


class SiteLeft(Exception):
    """The site is out of the run. The message says why."""


@dataclass(frozen=True)
class Shapes:
    """The most that a message may hold."""

    rows: int
    tokens: int
    width: int
    vocabulary: int
    part_bytes: int

    @property
    def most_bytes(self) -> int:
        """The size of the largest message that a site may send."""
        logits = self.vocabulary * min(self.tokens, 256)
        return 2**16 + max(
            self.part_bytes, 4 * self.rows * max(self.tokens * (self.width + 4), logits)
        )

    def fault(self, request: str, message: Message) -> str | None:
        """Say what is wrong with a site's message, or return None."""
        if not all(tensor.isfinite().all() for tensor in message.values()):
            return "holds a number that is not finite"
        if request == "ready":
            return None
        if message.keys() != _TENSORS.get(request):
            return "is not a known request with its tensors"
        if request == "backward":
            return None
        states, sizes = message["activations"], (self.rows, self.tokens, self.width)
        fits = states.dim() == 3 and all(
            0 < a <= b for a, b in zip(states.shape, sizes, strict=True)
        )
        if not (fits and states.shape[2] == self.width and states.is_floating_point()):
            return f"has activations that do not fit {sizes}"
        whole = [message[name] for name in ("segments", "labels") if name in message]
        if any(one.shape != states.shape[:2] or one.dtype != torch.int64 for one in whole):
            return "has segments or labels of another shape than its activations"
        if whole and not (whole[0][:, 0] == PROMPT).all():
            return "has a row with no prompt"
        labels = message.get("labels", torch.zeros(1))
        known = (labels == IGNORED) | ((labels >= 0) & (labels < self.vocabulary))
        return None if known.all() else "has a label outside the vocabulary"


@dataclass(eq=False)
class Line:
    """One site's messages, which the training loop takes in its own time."""

    name: str
    inbox: queue.Queue[tuple[str, bytes, Future[tuple[str, bytes]]]] = field(
        default_factory=queue.Queue
    )
    latest: tuple[str, Future[tuple[str, bytes]]] | None = None
    left: str = ""
    bytes_up: int = 0
    bytes_down: int = 0

    def receive(self, timeout: float) -> tuple[str, bytes]:
        """Wait for the site's next request."""
        try:
            request, data, self._waiting = self.inbox.get(timeout=timeout)
        except queue.Empty:
            raise SiteLeft(f"it did not answer in {timeout:g} s") from None
        self.bytes_up += len(data)
        return request, data

    def reply(self, command: str, data: bytes) -> None:
        """Answer the request that was received last."""
        self.bytes_down += len(data)
        self._waiting.set_result((command, data))


def hub(lines: dict[str, Line], gate: Gate, recipe: str, run: RunName, shapes: Shapes) -> FastAPI:
    """Build the web application that passes sites' messages to their lines."""
    app = FastAPI(openapi_url=None)

    @app.get(RECIPE_ROUTE)
    def get_recipe(request: Request) -> Response:
        admitted = gate.admit(request)
        if isinstance(admitted, Response):
            return admitted
        return Response(recipe, headers={VERSION_HEADER: VERSION, "run": quote(run.text())})

    @app.post(STEP_ROUTE)
    async def step(request: Request) -> Response:
        admitted = gate.admit(request)
        if isinstance(admitted, Response):
            return admitted
        line = lines[admitted]
        length = request.headers.get("content-length", "")
        if not length.isdigit() or int(length) > shapes.most_bytes:
            return Response(f"The message is over the limit of {shapes.most_bytes:,} bytes.", 413)
        data, name, number = (
            await request.body(),
            request.headers.get("request", ""),
            request.headers.get("step", ""),
        )
        if line.left:
            return Response(f"This site is out of the run: {line.left}.", 410)
        if not (line.latest and line.latest[0] == number):
            if line.latest and number.partition(".")[0] != line.latest[0].partition(".")[0]:
                return Response("This site has already joined this run once.", 409)
            try:
                fault = shapes.fault(name, unpack(data, torch.device("cpu")))
            except (SafetensorError, KeyError, RuntimeError, ValueError):
                fault = "is not safetensors"
            if fault or (line.latest and not line.latest[1].done()):
                return Response(f"The message {fault or 'came before the last was answered'}.", 400)
            line.latest = number, Future()
            line.inbox.put((name, data, line.latest[1]))
        try:
            command, reply = await run_in_threadpool(line.latest[1].result, _HELD_SECONDS)
        except TimeoutError:
            return Response(status_code=202)
        return Response(reply, headers={"command": command})

    return app


@contextmanager
def serving(
    folder: Path, listener: socket.socket, gate: Gate, recipe: str, run: RunName, shapes: Shapes
) -> Iterator[list[Line]]:
    """Gives the sites' lines, in the order of their names. At the end, each site is let go."""
    lines = {name: Line(name) for name in sorted(read_roster(folder)["sites"])}
    app = hub(lines, gate, recipe, run, shapes)
    with serving_https(app, listener, folder / CERTIFICATE, folder / SERVER_KEY, _HELD_SECONDS + 1):
        try:
            yield list(lines.values())
        finally:
            for line in lines.values():
                if line.latest and not line.latest[1].done():
                    line.latest[1].set_result(("done", b""))
