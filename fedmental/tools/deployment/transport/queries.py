"""Ask nodes for their properties, an evaluation or a query, outside Flower's own workflow."""

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from flwr.app import Message, RecordDict
from flwr.common import (
    Code,
    EvaluateIns,
    EvaluateRes,
    GetPropertiesIns,
    NDArrays,
    Scalar,
    Status,
    ndarrays_to_parameters,
    parameters_to_ndarrays,
)
from flwr.serverapp import Grid

from fedmental.system.flower.deployment import MessageTypeLegacy
from fedmental.system.flower.deployment import recorddict_compat as compat
from fedmental.system.patching import overriding
from fedmental.training.federated.grids import SiteGrid, is_absence

Values = dict[str, Scalar]

_FIT_CONFIG = "fitins.config"


@dataclass(frozen=True)
class Replies:
    """Each site's answer, or why it refused. The `missing` did neither."""

    answers: dict[str, dict[str, Any]]
    refusals: dict[str, str]
    missing: list[str]

    @property
    def faults(self) -> list[str]:
        """A message for each refusal, and one that names the missing sites."""
        absent = [f"No answer from {', '.join(self.missing)}."] if self.missing else []
        return [*self.refusals.values(), *absent]


def ask_properties(grid: SiteGrid, config: Values) -> Replies:
    """Ask every site for its properties."""
    content = compat.getpropertiesins_to_recorddict(GetPropertiesIns(config))
    messages = [Message(content, node, MessageTypeLegacy.GET_PROPERTIES) for node in grid.names]
    return _ask(grid, messages, lambda one: compat.recorddict_to_getpropertiesres(one).properties)


def ask(
    grid: SiteGrid,
    kind: str,
    arrays: NDArrays,
    config_of: Callable[[str], Values],
    timeout: float | None = None,
) -> Replies:
    """Send every site a query with these arrays, and return their replies.

    `kind` is `evaluate`, or `query.` and a word. `config_of` takes a site's name.
    """
    parameters = ndarrays_to_parameters(arrays)
    messages = []
    for node, name in grid.names.items():
        content = compat.evaluateins_to_recorddict(EvaluateIns(parameters, config_of(name)), True)
        messages.append(Message(content, node, kind))
    return _ask(grid, messages, lambda one: compat.recorddict_to_evaluateres(one).metrics, timeout)


def answered(message: Message, answer: Callable[[NDArrays, Values], Mapping[str, Any]]) -> Message:
    """Return a node's reply to a query from `ask`, with the values that `answer` gives."""
    asked = compat.recorddict_to_evaluateins(message.content, keep_input=True)
    values = dict(answer(parameters_to_ndarrays(asked.parameters), asked.config))
    reply = EvaluateRes(Status(Code.OK, ""), 0.0, 0, values)
    return Message(compat.evaluateres_to_recorddict(reply), reply_to=message)


def _ask(
    grid: SiteGrid,
    messages: Sequence[Message],
    read: Callable[[RecordDict], Values],
    timeout: float | None = None,
) -> Replies:
    found = Replies({}, {}, [])
    received = grid.send_and_receive(messages, timeout=timeout)
    by_name = {grid.names[reply.metadata.src_node_id]: reply for reply in received}
    for name, reply in sorted(by_name.items()):
        if is_absence(reply):
            found.missing.append(name)
        elif reply.has_error():
            found.refusals[name] = str(reply.error.reason)
        else:
            found.answers[name] = read(reply.content)
    return found


@contextmanager
def intercepting(
    grid: Grid, edit: Callable[[MutableMapping[str, Any]], None], see: Callable[[Message], None]
) -> Iterator[None]:
    """Within a block, pass each outgoing `fit` config through `edit`, and show `see` each reply."""
    send = grid.send_and_receive

    def send_edited(messages: Iterable[Message], timeout: float | None = None) -> Any:
        messages = list(messages)
        for message in messages:
            if _FIT_CONFIG in message.content.config_records:
                edit(message.content.config_records[_FIT_CONFIG])
        replies = list(send(messages, timeout=timeout))
        for reply in replies:
            see(reply)
        return replies

    with overriding(grid, send_and_receive=send_edited):
        yield
