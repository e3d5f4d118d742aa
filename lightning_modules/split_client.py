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
        """Return the cut activations of these tokens."""
        states = self.embedding(input_ids).float()
        return states + self.head(states)

    def begin_epoch(self, epoch: int) -> None:
        """Do nothing here. A remote client fetches the averaged weights at this point."""

    def end_epoch(self, epoch: int) -> bool:
        """Return whether this client's weights count in the average that follows."""
        return True

    def backpropagate(
        self,
        boundary: Boundary,
        inputs: dict[str, torch.Tensor],
        labels: torch.Tensor,
        holder: LabelHolder,
    ) -> torch.Tensor:
        """Send a batch through the server, fill the gradients, and return the loss.

        The server takes its own step.
        """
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
        """Return each prompt's greedy answer, asking the server for one token at a time."""

        def following(last: torch.Tensor) -> torch.Tensor:
            return boundary.ask("advance", activations=self(last))["tokens"]

        activations = self(inputs["input_ids"])
        first = boundary.ask("start", activations=activations, segments=inputs["segments"])
        return greedy(first["tokens"], following, stop_ids, max_tokens)
