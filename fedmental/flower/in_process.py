"""Run a server and its nodes in this process, with Flower's messages and no Ray.

This uses Flower's internals, as secure aggregation and deployment do, so its version is capped.
"""

import uuid
from collections.abc import Callable, Iterable

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.serverapp import Grid
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

ServerMain = Callable[[Grid, Context], None]

_RUN_ID = 1


class InProcessGrid(Grid):
    """Delivers each message by calling the ClientApp."""

    def __init__(self, client_app: ClientApp, nodes: int) -> None:
        self._client_app = client_app
        self._run = Run.create_empty(_RUN_ID)
        self._replies: dict[str, Message] = {}
        self._contexts = {
            node_id: Context(
                _RUN_ID, node_id, {"partition-id": node, "num-partitions": nodes}, RecordDict(), {}
            )
            for node, node_id in enumerate(
                range(SUPERLINK_NODE_ID + 1, SUPERLINK_NODE_ID + 1 + nodes)
            )
        }

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> Iterable[int]:
        return list(self._contexts)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        message_ids = []
        for message in messages:
            message_id = message.metadata.__dict__["_message_id"] = uuid.uuid4().hex
            try:
                reply = self._client_app(message, self._contexts[message.metadata.dst_node_id])
            except Exception as error:  # As on any grid, a node's crash is a reply.
                reason = f"{type(error).__name__}: {error}"
                reply = Message(
                    Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=message
                )
            self._replies[message_id] = reply
            message_ids.append(message_id)
        return message_ids

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return [self._replies.pop(message_id) for message_id in message_ids]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        return self.pull_messages(self.push_messages(messages))


def run_in_process(server_main: ServerMain, client_app: ClientApp, nodes: int) -> None:
    TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = 1, _RUN_ID, SUPERLINK_NODE_ID
    context = Context(_RUN_ID, SUPERLINK_NODE_ID, {}, RecordDict(), {})
    server_main(InProcessGrid(client_app, nodes), context)
