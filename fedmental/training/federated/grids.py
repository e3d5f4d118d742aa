"""Flower's grids and its round workflow, in this process and without Ray."""

import uuid
from collections.abc import Callable, Collection, Iterable, Sequence

from flwr.app import Context, Error, Message, RecordDict
from flwr.serverapp import Grid

from fedmental.system.flower.rounds import (
    MAIN_CONFIGS_RECORD,
    SUPERLINK_NODE_ID,
    ClientAppCallable,
    DefaultWorkflow,
    ErrorCode,
    Key,
    LegacyContext,
    Run,
    ServerConfig,
    TaskIdentity,
    default_centralized_evaluation_workflow,
    default_fit_workflow,
)
from fedmental.training.federated.secure_aggregation import SecureRound
from fedmental.training.task import ServerMain
from strategies import FedAvg

CanSpare = Callable[[Collection[int], Collection[int]], bool]
"""From the nodes that were asked, and those of them that are missing: whether to go on."""


class SiteGrid(Grid):
    """A Flower grid of named nodes, in which every message gets a reply.

    For a node that is missing, the reply is an error that names it.
    """

    def __init__(self, run: Run, names: dict[int, str]) -> None:
        self._run = run
        self.names = names
        self.can_spare: CanSpare = lambda asked, missing: False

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
        return list(self.names)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        raise NotImplementedError("use send_and_receive")

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        raise NotImplementedError("use send_and_receive")

    def listed(self, nodes: Iterable[int]) -> str:
        """Return these nodes' names, sorted and joined by commas."""
        return ", ".join(sorted(self.names[node] for node in nodes))

    def no_answer(self, messages: Collection[Message]) -> list[Message]:
        """Return an error reply to each message, naming the nodes that did not answer."""
        missing = self.listed(message.metadata.dst_node_id for message in messages)
        error = Error(ErrorCode.NODE_UNAVAILABLE, f"No answer from {missing}.")
        return [Message(error, reply_to=message) for message in messages]


def is_absence(reply: Message) -> bool:
    """Return whether a reply stands for a node that did not answer."""
    return reply.has_error() and reply.error.code == ErrorCode.NODE_UNAVAILABLE


_RUN_ID = 1


class InProcessGrid(SiteGrid):
    """Delivers each message by calling the ClientApp. `nodes` is their number, or their names.

    With `raises`, a node's exception reaches the caller, and is not turned into a reply.
    """

    def __init__(
        self, client_app: ClientAppCallable, nodes: int | Sequence[str], raises: bool = False
    ) -> None:
        names = [f"node {at}" for at in range(nodes)] if isinstance(nodes, int) else nodes
        super().__init__(Run.create_empty(_RUN_ID), dict(enumerate(names, SUPERLINK_NODE_ID + 1)))
        TaskIdentity.task_id = 1
        TaskIdentity.run_id = _RUN_ID
        TaskIdentity.node_id = SUPERLINK_NODE_ID
        self._client_app = client_app
        self._raises = raises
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
            except Exception as error:  # As on any grid, a node's crash is a reply.
                if self._raises:
                    raise
                if isinstance(error, ConnectionError):
                    unreached.append(message)
                    continue
                reason = f"{type(error).__name__}: {error}"
                crash = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason)
                replies.append(Message(crash, reply_to=message))
        return replies + self.no_answer(unreached)


def server_context(grid: Grid) -> Context:
    """Return an empty Flower context for the server of this grid's run."""
    return Context(grid.run.run_id, SUPERLINK_NODE_ID, {}, RecordDict(), {})


def run_in_process(server_main: ServerMain, client_app: ClientAppCallable, nodes: int) -> None:
    """Run the server's main function against `nodes` simulated nodes in this process."""
    grid = InProcessGrid(client_app, nodes)
    server_main(grid, server_context(grid))


Serve = Callable[[Callable[[], None]], None]
"""Is given a function that runs the next round, and calls it for as long as it likes."""


def serving_rounds(strategy: FedAvg, serve: Serve) -> ServerMain:
    """Return a server main function that lets `serve` run Flower's rounds one by one."""

    def all_rounds(grid: Grid, context: Context) -> None:
        secure = strategy.secure_sum
        fit = SecureRound(strategy, secure.quorum) if secure else default_fit_workflow

        def run_round() -> None:
            record = context.state.config_records[MAIN_CONFIGS_RECORD]
            record[Key.CURRENT_ROUND] = strategy.rounds_done + 1
            fit(grid, context)
            default_centralized_evaluation_workflow(grid, context)

        serve(run_round)

    def main(grid: Grid, context: Context) -> None:
        DefaultWorkflow(all_rounds)(grid, LegacyContext(context, ServerConfig(1), strategy))

    return main
