"""Let a site that was killed in the middle of a secure sum go on with it.

SecAgg+ takes four messages, and a node keeps secret keys between them. The site stores those keys
and its last reply before that reply leaves. After a restart it sends the same reply if the message
comes again, and otherwise takes the next step.
"""

import hashlib
from pathlib import Path

from flwr.app import ConfigRecord, Context, Message, RecordDict
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from fedmental.system.cache import replacing
from fedmental.system.flower.deployment import (
    recorddict_from_proto,
    recorddict_pb2,
    recorddict_to_proto,
)
from fedmental.system.flower.rounds import RECORD_KEY_STATE, ClientAppCallable
from fedmental.training.federated.secure_aggregation import forget_agreement, is_masked

_FILE = ".secure-sum"
_REQUEST = "request"


def answer_once(
    folder: Path, app: ClientAppCallable, message: Message, context: Context
) -> Message:
    """Answer a round's message with `app`, keeping a secure sum's state in the site's folder."""
    if not is_masked(message):
        return app(message, context)
    stored = _stored(folder / _FILE)
    if _REQUEST in stored:
        request, state = stored.pop(_REQUEST), stored.pop(RECORD_KEY_STATE)
        if request["run"] == str(context.run_id):
            context.state.setdefault(RECORD_KEY_STATE, state)
        if request["id"] == message.metadata.message_id:
            return Message(stored, reply_to=message)
    reply = app(message, context)
    request = ConfigRecord({"run": str(context.run_id), "id": message.metadata.message_id})
    records = {
        **reply.content,
        _REQUEST: request,
        RECORD_KEY_STATE: context.state[RECORD_KEY_STATE],
    }
    with replacing(folder / _FILE) as file:
        file.write(recorddict_to_proto(RecordDict(records)).SerializeToString())
    return reply


def forget_secure_sum(folder: Path, context: Context) -> None:
    """Delete the keys of the last secure sum, from memory and from the site's folder."""
    forget_agreement(context)
    (folder / _FILE).unlink(missing_ok=True)


def secure_sum_name(context: Context) -> str:
    """Return a name for the secure sum that is under way, from this node's new public key."""
    state = context.state.config_records.get(RECORD_KEY_STATE)
    return hashlib.sha256(repr(state["pk1"]).encode()).hexdigest() if state else ""


def _stored(path: Path) -> RecordDict:
    try:
        return recorddict_from_proto(recorddict_pb2.RecordDict.FromString(path.read_bytes()))
    except (FileNotFoundError, DecodeError):  # Without its keys, the site misses this one sum.
        return RecordDict()
