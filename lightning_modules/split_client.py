"""An institution's part of the split model: it turns token ids into the cut activation."""

from collections.abc import Collection
from typing import Literal

import torch

from lightning_modules.adapters import add_adapters
from lightning_modules.boundary import Boundary
from lightning_modules.decoding import greedy
from lightning_modules.segments import answer_loss

LabelHolder = Literal["server", "client"]


class SplitClient(torch.nn.Module):
    """A LoRA embedding and a residual two-layer head, which together start as the embedding."""

    def __init__(
        self, embedding: torch.nn.Embedding, rank: int = 16, alpha: int = 32, head_width: int = 256
    ) -> None:
        super().__init__()
        self.embedding = embedding
        add_adapters(self, ["embedding"], rank, alpha)
        hidden = embedding.embedding_dim
        last = torch.nn.Linear(head_width, hidden)
        torch.nn.init.zeros_(last.weight)
        torch.nn.init.zeros_(last.bias)
        self.head = torch.nn.Sequential(torch.nn.Linear(hidden, head_width), torch.nn.GELU(), last)

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        states = self.embedding(input_ids).float()
        return states + self.head(states)

    def begin_epoch(self, epoch: int) -> None:
        """Called once it has the averaged weights. A client on another machine fetches them."""

    def end_epoch(self, epoch: int) -> bool:
        """Called before the clients are averaged. Returns whether this one's weights count."""
        return True

    def backpropagate(
        self,
        boundary: Boundary,
        inputs: dict[str, torch.Tensor],
        labels: torch.Tensor,
        holder: LabelHolder,
    ) -> torch.Tensor:
        """One batch through the server, which takes its own step. Returns the loss."""
        activations, segments = self(inputs["input_ids"]), inputs["segments"]
        if holder == "server":
            reply = boundary.ask("learn", activations=activations, segments=segments, labels=labels)
            loss = reply["loss"]
        else:
            logits = boundary.ask("forward", activations=activations, segments=segments)["logits"]
            loss = answer_loss(logits.requires_grad_(), segments, labels)
            reply = boundary.ask("backward", gradient=torch.autograd.grad(loss, logits)[0])
        activations.backward(reply["gradient"])
        return loss.detach()

    @torch.no_grad()
    def generate(
        self,
        boundary: Boundary,
        inputs: dict[str, torch.Tensor],
        stop_ids: Collection[int],
        max_tokens: int,
    ) -> list[list[int]]:
        def following(last: torch.Tensor) -> torch.Tensor:
            return boundary.ask("advance", activations=self(last))["tokens"]

        activations = self(inputs["input_ids"])
        first = boundary.ask("start", activations=activations, segments=inputs["segments"])
        return greedy(first["tokens"], following, stop_ids, max_tokens)
