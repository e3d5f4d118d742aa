"""The server's part of the split model. It knows of clients only what their messages hold."""

from collections.abc import Callable

import torch

from lightning_modules.boundary import Message
from lightning_modules.decoding import Decoding
from lightning_modules.segments import answer_loss
from lightning_modules.trunk import Trunk


class SplitServer:
    """Answers one client at a time. `step` updates the trunk once a batch's gradient is in."""

    def __init__(self, trunk: Trunk, step: Callable[[], None]) -> None:
        self._trunk, self._step = trunk, step

    def answer(self, request: str, message: Message) -> Message:
        """Handle one named request from a client, and return the reply."""
        handlers: dict[str, Callable[..., Message]] = {
            "learn": self._learn,
            "forward": self._forward,
            "backward": self._backward,
            "score": self._score,
            "start": self._start,
            "advance": self._advance,
        }
        return handlers[request](**message)

    def _learn(
        self, activations: torch.Tensor, segments: torch.Tensor, labels: torch.Tensor
    ) -> Message:
        loss = answer_loss(self._trunk(activations.requires_grad_(), segments), segments, labels)
        loss.backward()
        return {"loss": loss, **self._finish(activations)}

    def _forward(self, activations: torch.Tensor, segments: torch.Tensor) -> Message:
        logits = self._trunk(activations.requires_grad_(), segments)
        self._pending = activations, logits
        return {"logits": logits}

    def _backward(self, gradient: torch.Tensor) -> Message:
        activations, logits = self._pending
        del self._pending
        logits.backward(gradient)
        return self._finish(activations)

    def _finish(self, activations: torch.Tensor) -> Message:
        self._step()
        assert activations.grad is not None
        return {"gradient": activations.grad}

    @torch.no_grad()
    def _score(self, activations: torch.Tensor, segments: torch.Tensor) -> Message:
        return {"logits": self._trunk(activations, segments)}

    @torch.no_grad()
    def _start(self, activations: torch.Tensor, segments: torch.Tensor) -> Message:
        self._decoding = Decoding(self._trunk)
        return {"tokens": self._decoding.start(activations, segments)}

    @torch.no_grad()
    def _advance(self, activations: torch.Tensor) -> Message:
        return {"tokens": self._decoding.advance(activations)}
