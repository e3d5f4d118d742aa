"""A message as Flower sends it: a tree of chunks, each named by its hash."""

from typing import Any

from flwr.app import Message

from fedmental.system.flower.deployment import (
    get_all_nested_objects,
    get_object_tree,
    no_object_id_recompute,
)


def to_chunks(message: Message) -> tuple[Any, dict[str, bytes]]:
    """Give a message its id, and return its tree and its chunks by name."""
    with no_object_id_recompute():
        message.metadata.__dict__["_message_id"] = message.object_id
        parts = get_all_nested_objects(message)
        return get_object_tree(message), {name: part.deflate() for name, part in parts.items()}
