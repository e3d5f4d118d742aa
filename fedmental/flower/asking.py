"""Ask every node for its properties or an evaluation, outside Flower's own workflow."""

from collections.abc import Callable, Iterable, Iterator, MutableMapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

from flwr.app import Message, MessageType, RecordDict
from flwr.common import EvaluateIns, GetPropertiesIns, NDArrays, Scalar, ndarrays_to_parameters
from flwr.common.constant import MessageTypeLegacy
from flwr.compat.common import recorddict_compat as compat
from flwr.serverapp import Grid

_FIT_CONFIG = "fitins.config"


@dataclass(frozen=True)
class Replies:
    """What nodes answered, why others refused, and how many said nothing."""

    answers: list[dict[str, Any]]
    refusals: list[str]
    silent: int


def ask_properties(grid: Grid, config: dict[str, Scalar]) -> Replies:
    content = compat.getpropertiesins_to_recorddict(GetPropertiesIns(config))
    kind = MessageTypeLegacy.GET_PROPERTIES
    return _ask(grid, content, kind, lambda r: compat.recorddict_to_getpropertiesres(r).properties)


def ask_evaluation(grid: Grid, weights: NDArrays, config: dict[str, Scalar]) -> Replies:
    asked = EvaluateIns(ndarrays_to_parameters(weights), config)
    content = compat.evaluateins_to_recorddict(asked, keep_input=True)
    kind = MessageType.EVALUATE
    return _ask(grid, content, kind, lambda reply: compat.recorddict_to_evaluateres(reply).metrics)


def _ask(
    grid: Grid, content: RecordDict, kind: str, read: Callable[[RecordDict], dict[str, Scalar]]
) -> Replies:
    messages = [Message(content, node, kind) for node in grid.get_node_ids()]
    replies = list(grid.send_and_receive(messages))
    return Replies(
        [read(reply.content) for reply in replies if not reply.has_error()],
        [str(reply.error.reason) for reply in replies if reply.has_error()],
        len(messages) - len(replies),
    )


@contextmanager
def editing_fit_configs(
    grid: Grid, edit: Callable[[MutableMapping[str, Any]], None]
) -> Iterator[None]:
    """Each config for a node's `fit` passes through `edit` before it leaves."""
    send = grid.send_and_receive

    def send_edited(messages: Iterable[Message], timeout: float | None = None) -> Any:
        messages = list(messages)
        for message in messages:
            if _FIT_CONFIG in message.content.config_records:
                edit(message.content.config_records[_FIT_CONFIG])
        return send(messages, timeout=timeout)

    with mock.patch.object(grid, "send_and_receive", send_edited):
        yield
