"""The one place where anything passes between a split client and the server."""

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


class Boundary:
    """Carries requests as bytes, so that no graph or object crosses, and counts the bytes."""

    def __init__(self, deliver: Callable[[str, bytes], bytes]) -> None:
        self.deliver = deliver
        self.bytes_up = self.bytes_down = 0

    def ask(self, request: str, **message: torch.Tensor) -> Message:
        """Send a named request with these tensors, and return the server's reply."""
        sent = pack(message)
        received = self.deliver(request, sent)
        self.bytes_up += len(sent)
        self.bytes_down += len(received)
        return unpack(received, next(iter(message.values())).device)
