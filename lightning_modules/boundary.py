"""The one place where anything passes between a split client and the server."""

import json
import math
from collections.abc import Callable

import torch
from safetensors.torch import load, save

Message = dict[str, torch.Tensor]


def pack(message: Message) -> bytes:
    """Serialise a message as safetensors bytes."""
    return save({name: tensor.detach().cpu().contiguous() for name, tensor in message.items()})


def unpack(data: bytes, device: torch.device) -> Message:
    """Read a packed message onto a device."""
    return {name: tensor.to(device) for name, tensor in load(data).items()}


def packed_size(message: Message) -> int:
    """Return how long `pack` would make a message, without copying it from its device."""
    header, start = {}, 0
    for name, tensor in sorted(message.items(), key=lambda one: (-one[1].itemsize, one[0])):
        kind = "BF16" if tensor.dtype == torch.bfloat16 else f"F{8 * tensor.itemsize}"
        end = start + tensor.nbytes
        header[name] = {"dtype": kind, "shape": tensor.shape, "data_offsets": [start, end]}
        start = end
    return 8 + 8 * math.ceil(len(json.dumps(header, separators=(",", ":"))) / 8) + start


class Boundary:
    """Carries requests as detached tensors, so that no graph crosses, and counts their bytes."""

    def __init__(self, deliver: Callable[[str, Message], Message]) -> None:
        self.deliver = deliver
        self.bytes_up = self.bytes_down = 0

    def ask(self, request: str, **message: torch.Tensor) -> Message:
        """Send a named request with these tensors, and return the server's reply."""
        reply = self.deliver(request, {name: one.detach() for name, one in message.items()})
        self.bytes_up += packed_size(message)
        self.bytes_down += packed_size(reply)
        return {name: one.detach() for name, one in reply.items()}
