"""Run a server and its nodes in this process, with Flower's messages and no Ray.

This uses Flower's internals, as secure aggregation and deployment do, so its version is capped.
"""

import uuid
from collections.abc import Callable, Iterable, Sequence

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.serverapp import Grid
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

from fedmental.flower.site_grid import SiteGrid

ServerMain = Callable[[Grid, Context], None]

_RUN_ID = 1


class InProcessGrid(SiteGrid):
    """Delivers each message by calling the ClientApp. `nodes` is their number, or their names."""

    def __init__(self, client_app: ClientAppCallable, nodes: int | Sequence[str]) -> None:
        names = [f"node {at}" for at in range(nodes)] if isinstance(nodes, int) else nodes
        super().__init__(Run.create_empty(_RUN_ID), dict(enumerate(names, SUPERLINK_NODE_ID + 1)))
        TaskIdentity.task_id = 1
        TaskIdentity.run_id = _RUN_ID
        TaskIdentity.node_id = SUPERLINK_NODE_ID
        self._client_app = client_app
        self._contexts = {
            node: Context(
                _RUN_ID, node, {"partition-id": at, "num-partitions": len(names)}, RecordDict(), {}
            )
            for at, node in enumerate(self.names)
        }

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        replies = []
        unreached = []
        for message in messages:
            message.metadata.__dict__["_message_id"] = uuid.uuid4().hex
            try:
                context = self._contexts[message.metadata.dst_node_id]
                replies.append(self._client_app(message, context))
            except ConnectionError:
                unreached.append(message)
            except Exception as error:  # As on any grid, a node's crash is a reply.
                reason = f"{type(error).__name__}: {error}"
                crash = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason)
                replies.append(Message(crash, reply_to=message))
        return replies + self.no_answer(unreached)


def server_context(grid: Grid) -> Context:
    return Context(grid.run.run_id, SUPERLINK_NODE_ID, {}, RecordDict(), {})


def run_in_process(server_main: ServerMain, client_app: ClientAppCallable, nodes: int) -> None:
    grid = InProcessGrid(client_app, nodes)
    server_main(grid, server_context(grid))
