"""A Flower node that keeps its ClientApp in memory, and outlasts a broken connection.

Flower's own starts a process for each message, from a bundle that the server sends. This one speaks
the same Fleet API, and never fetches a bundle, so it runs nothing but the app that it is given.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import httpx
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from flwr.app import Context, Message, RecordDict

from fedmental.errors import InputError, TrainingError
from fedmental.system.flower.deployment import (
    HEARTBEAT_MIN_INTERVAL,
    FleetHttpClient,
    NodeAuthHttpInterceptor,
    fleet_pb2,
    heartbeat_pb2,
    inflate_object_from_contents,
    iterate_object_tree,
    message_pb2,
    message_to_proto,
    node_pb2,
    public_key_to_bytes,
    remove_content_from_message,
    run_from_proto,
    run_pb2,
)
from fedmental.system.flower.rounds import ClientAppCallable
from fedmental.tools.deployment.transport.chunks import to_chunks

log = logging.getLogger(__name__)

_BEAT_SECONDS = 3
# The SuperLink takes a node that died for online until two of its heartbeats are overdue.
_STALE_SECONDS = 2 * HEARTBEAT_MIN_INTERVAL + 10
_CHUNKS_AT_ONCE = 8


class SuperNode:
    """A site's connection to the SuperLink, which may be out of reach for `timeout` seconds."""

    def __init__(self, client: httpx.Client, private_key: bytes, timeout: float) -> None:
        key: Any = load_ssh_private_key(private_key, None)
        self._public_key = public_key_to_bytes(key.public_key())
        self._address = client.base_url.netloc.decode()
        signing = NodeAuthHttpInterceptor(key, key.public_key())
        self._fleet = FleetHttpClient(str(client.base_url), interceptors=[signing])
        self._fleet._client = client  # Ours trusts one authority, and no proxy.
        self._timeout = timeout
        self._node = node_pb2.Node()
        self._context: Context | None = None
        self._ended = threading.Event()
        self._pool = ThreadPoolExecutor(_CHUNKS_AT_ONCE)

    def serve(self, app: ClientAppCallable, is_over: Callable[[], bool]) -> None:
        """Join the SuperLink, and answer its messages with `app` until `is_over()`."""
        threading.Thread(target=self._beat, daemon=True).start()
        try:
            while not is_over():
                if not self._node.node_id:
                    self._activate()
                try:
                    self._serve_one(app)
                except httpx.HTTPStatusError as error:
                    # A coordinator that has started again does not know the node's old number.
                    if error.response.status_code == httpx.codes.UNAUTHORIZED:
                        self._node = node_pb2.Node()
                    else:
                        log.warning("The coordinator answered %d.", error.response.status_code)
                        time.sleep(1)
        finally:
            self._ended.set()
            self._pool.shutdown(wait=False, cancel_futures=True)
            with suppress(httpx.HTTPError):
                leaving = fleet_pb2.DeactivateNodeRequest(node_id=self._node.node_id)
                self._fleet.DeactivateNode(leaving)

    def _activate(self) -> None:
        request = fleet_pb2.ActivateNodeRequest(
            public_key=self._public_key, heartbeat_interval=HEARTBEAT_MIN_INTERVAL
        )
        for _ in range(_STALE_SECONDS):
            with suppress(httpx.HTTPStatusError):
                node = self._patiently(self._fleet.ActivateNode, request).node_id
                self._node = node_pb2.Node(node_id=node)
                log.info("Joined %s.", self._address)
                return
            time.sleep(1)
        raise InputError(
            f"{self._address}: does not accept this site. Check that both folders are of one "
            "`deploy`, that the site is not running twice, and that both clocks are right."
        )

    def _beat(self) -> None:
        while not self._ended.wait(_BEAT_SECONDS):
            request = heartbeat_pb2.SendNodeHeartbeatRequest(
                node=self._node, heartbeat_interval=HEARTBEAT_MIN_INTERVAL
            )
            with suppress(httpx.HTTPError, RuntimeError):  # The latter once the client is closed.
                self._fleet.SendNodeHeartbeat(request)

    def _serve_one(self, app: ClientAppCallable) -> None:
        request = fleet_pb2.PullMessagesRequest(node=self._node)
        pulled = self._patiently(self._fleet.PullMessages, request)
        for head, tree in zip(pulled.messages_list, pulled.message_object_trees, strict=True):
            message = self._download(head.metadata.run_id, tree)
            if message is not None:
                self._upload(app(message, self._context_of(head.metadata.run_id)))

    def _download(self, run_id: int, tree: Any) -> Message | None:
        """Fetch a message's chunks. Returns None if the coordinator has withdrawn it."""
        names = list({part.object_id for part in iterate_object_tree(tree)})
        requests = (
            message_pb2.PullObjectRequest(node=self._node, run_id=run_id, object_id=name)
            for name in names
        )
        chunks = [one.object_content for one in self._each(self._fleet.PullObject, requests)]
        if not all(chunks):
            return None
        by_name = dict(zip(names, chunks, strict=True))
        message: Any = inflate_object_from_contents(tree.object_id, by_name)
        message.metadata.__dict__["_message_id"] = tree.object_id
        return message

    def _upload(self, reply: Message) -> None:
        tree, chunks = to_chunks(reply)
        request = fleet_pb2.PushMessagesRequest(
            node=self._node,
            messages_list=[message_to_proto(remove_content_from_message(reply))],
            message_object_trees=[tree],
        )
        wanted = self._patiently(self._fleet.PushMessages, request)
        requests = (
            message_pb2.PushObjectRequest(
                node=self._node,
                run_id=reply.metadata.run_id,
                session_id=wanted.session_id,
                object_id=name,
                object_content=chunks[name],
            )
            for name in set(wanted.objects_to_push)
        )
        self._each(self._fleet.PushObject, requests)

    def _each(self, call: Callable[[Any], Any], requests: Iterable[Any]) -> list[Any]:
        return list(self._pool.map(lambda request: self._patiently(call, request), requests))

    def _context_of(self, run_id: int) -> Context:
        if self._context is None or self._context.run_id != run_id:
            request = run_pb2.GetRunRequest(node=self._node, run_id=run_id)
            run = run_from_proto(self._patiently(self._fleet.GetRun, request).run)
            config = run.override_config
            self._context = Context(run_id, self._node.node_id, {}, RecordDict(), config)
        return self._context

    def _patiently(self, call: Callable[[Any], Any], request: Any) -> Any:
        """Retry a call while the coordinator is out of reach, up to the timeout."""
        lost_at = None
        while not self._ended.is_set():
            try:
                return call(request)
            except httpx.TransportError:
                if lost_at is None:
                    lost_at = time.monotonic()
                    log.warning("The coordinator is out of reach. Trying for %g s.", self._timeout)
                if time.monotonic() - lost_at > self._timeout:
                    break
                time.sleep(1)
        raise TrainingError(f"{self._address}: the coordinator has gone. Join when it is back.")
