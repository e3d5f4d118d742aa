"""A Flower grid whose nodes have names, and may be away."""

from collections.abc import Callable, Collection, Iterable

from flwr.app import Error, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid
from flwr.supercore.run import Run

CanSpare = Callable[[Collection[int], Collection[int]], bool]
"""From the nodes that were asked, and those of them that are missing: whether to go on."""


class SiteGrid(Grid):
    """Every message gets a reply. For a node that is missing, it is an error that names it."""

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
        return ", ".join(sorted(self.names[node] for node in nodes))

    def no_answer(self, messages: Collection[Message]) -> list[Message]:
        missing = self.listed(message.metadata.dst_node_id for message in messages)
        error = Error(ErrorCode.NODE_UNAVAILABLE, f"No answer from {missing}.")
        return [Message(error, reply_to=message) for message in messages]


def is_absence(reply: Message) -> bool:
    return reply.has_error() and reply.error.code == ErrorCode.NODE_UNAVAILABLE
