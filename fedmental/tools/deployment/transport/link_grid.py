"""The coordinator's grid, on the state of a SuperLink in the same process.

Flower's own sleeps three seconds between looks, and waits for one half-sent reply before it reads
the next. This one wakes as a reply arrives, and follows each node on its own.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from flwr.app import Error, Message

from fedmental.system.flower.deployment import (
    NoObjectInStoreError,
    inflate_object_from_contents,
    iterate_object_tree,
    message_from_proto,
    message_to_proto,
    remove_content_from_message,
)
from fedmental.system.flower.rounds import ErrorCode, Run
from fedmental.tools.deployment.transport.chunks import to_chunks
from fedmental.training.federated.grids import SiteGrid

log = logging.getLogger(__name__)

_MOST_SENDINGS = 3
_LOOK_SECONDS = 0.5


class _Request:
    """One message on its way. A node's first pull takes it, and its next says that it is done."""

    def __init__(self, message: Message, state: Any) -> None:
        self.message = message
        self._state = state
        self._tree, self._chunks = to_chunks(message)
        self.sendings = 0
        self.pulls = 0

    def send(self) -> None:
        self.withdraw()
        store = self._state.object_store
        for name in store.preregister(self.message.metadata.run_id, self._tree):
            store.put(name, self._chunks[name])
        # A copy, since Flower marks it as delivered.
        head = message_to_proto(remove_content_from_message(self.message))
        self._state.store_message_ins(message_from_proto(head))
        self.pulls = 0
        self.sendings += 1

    def withdraw(self) -> None:
        """Delete the message, so a returning node does not pay for a round that is over."""
        with self._state.lock:
            reply = self._state.message_ins_id_to_message_res_id.get(self._tree.object_id, "")
            self._state.delete_messages({self._tree.object_id})
        for name in (self._tree.object_id, reply):
            self._state.object_store.delete(name)

    def whole_reply(self) -> Message | None:
        store = self._state.object_store
        root = self._state.message_ins_id_to_message_res_id.get(self._tree.object_id, "")
        try:
            names = [part.object_id for part in iterate_object_tree(store.get_object_tree(root))]
        except NoObjectInStoreError:
            return None
        chunks = {name: store.get(name) for name in names}
        if not all(chunks.values()):
            return None
        try:
            reply: Any = inflate_object_from_contents(root, chunks)
            if reply.metadata.src_node_id == self.message.metadata.dst_node_id:
                return reply
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        return Message(Error(ErrorCode.UNKNOWN, "Its reply is malformed."), reply_to=self.message)


class LinkGrid(SiteGrid):
    """Sends messages to sites through the SuperLink, and collects their replies.

    It waits up to `timeout` seconds for a node that is away, unless `can_spare` lets it go on.
    """

    def __init__(self, state: Any, run: Run, names: dict[int, str], timeout: float) -> None:
        super().__init__(run, names)
        self._state = state
        self._timeout = timeout
        self._waiting: dict[int, _Request] = {}
        self._behind: set[int] = set()  # Still at work on a message that was given up.
        self._changed = threading.Event()
        self._last_said = ""

    def look_again(self) -> None:
        """Wake `send_and_receive`, since a node has just been in touch."""
        self._changed.set()

    def has_mail(self, node: int) -> bool:
        """Note that a node is asking for work, and return whether a message awaits it."""
        self._behind.discard(node)
        request = self._waiting.get(node)
        return bool(request and request.sendings and not request.pulls)

    def pulling(self, node: int) -> Callable[[], None]:
        """Return a function that counts this node's pull. Call it if Flower serves the pull."""
        request = self._waiting.get(node)
        sendings = request.sendings if request else 0

        def note() -> None:
            if request and sendings and request.sendings == sendings:
                request.pulls += 1

        return note

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        """Return a reply to every message, resending those that were lost."""
        waiting = {one.metadata.dst_node_id: _Request(one, self._state) for one in messages}
        asked = set(waiting)
        self._waiting = waiting
        replies: list[Message] = []
        deadline = time.monotonic() + (timeout or self._timeout)
        try:
            while waiting and time.monotonic() < deadline:
                self._changed.clear()
                present = self._state.get_nodes(self.run.run_id) - self._behind
                replies += self._collect(present)
                away = set(waiting) - present
                failed = {one.metadata.src_node_id for one in replies if one.has_error()}
                can_go_on = not away or self.can_spare(asked, away | failed)
                if can_go_on and away == set(waiting):
                    break
                if not can_go_on:
                    self._say_who_is_awaited(present, away)
                self._changed.wait(_LOOK_SECONDS)
        finally:
            self._waiting = {}
            self._last_said = ""
            for request in waiting.values():
                request.withdraw()
        self._behind |= {node for node, request in waiting.items() if request.pulls == 1}
        return replies + self.no_answer([request.message for request in waiting.values()])

    def _collect(self, present: set[int]) -> Iterable[Message]:
        for node, request in list(self._waiting.items()):
            is_lost = request.pulls > 1  # Read first: the reply comes before that pull.
            reply = request.whole_reply()
            if reply is None and is_lost and request.sendings == _MOST_SENDINGS:
                (reply,) = self.no_answer([request.message])
            if reply is not None:
                self._waiting.pop(node).withdraw()
                yield reply
            elif is_lost or (node in present and not request.sendings):
                request.send()

    def _say_who_is_awaited(self, present: set[int], away: set[int]) -> None:
        line = f"Waiting for {self.listed(away)}. Here: {self.listed(present) or 'nobody yet'}."
        if line != self._last_said:
            log.info("%s", line)
        self._last_said = line
