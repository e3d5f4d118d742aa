"""An institution's part of the split model: it turns token ids into the cut activation."""

from collections.abc import Collection
from pkgutil import resolve_name
from typing import Any, Literal

import torch

from lightning_modules.adapters import add_adapters
from lightning_modules.boundary import Boundary
from lightning_modules.checkpoints import WeightType, load_embedding, load_first_layers
from lightning_modules.decoding import greedy
from lightning_modules.segments import PROMPT, answer_loss, by_answer
from lightning_modules.trunk import Layers

LabelHolder = Literal["server", "client"]
Head = str | dict[str, Any] | None
"""A module's class path, or its `class_path` and `init_args`."""


def load_client(
    checkpoint: str,
    lora_rank: int = 16,
    lora_alpha: int = 32,
    head_width: int = 256,
    client_layers: int = 0,
    head: Head = None,
    weights: WeightType = "float32",
) -> "SplitClient":
    """Build a client, and load only its own weights. The arguments are `SplitLanguageModel`'s."""
    embedding, layers = load_embedding(checkpoint, weights), None
    if client_layers:
        layers = Layers(
            load_first_layers(checkpoint, client_layers, weights), lora_rank, lora_alpha
        )
    own = None if head is None else _build_head(head, embedding.embedding_dim)
    return SplitClient(embedding, lora_rank, lora_alpha, head_width, layers, own)


def _build_head(head: Any, width: int) -> torch.nn.Module:
    named = head if isinstance(head, dict) else {"class_path": head}
    path = named.get("class_path")
    try:
        head_class = path if isinstance(path, type) else resolve_name(str(path))
    except (ImportError, AttributeError) as error:
        raise ValueError(f"its head {path} cannot be imported ({error})") from error
    # From the seed alone, so that a site and the server draw the same constants.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(torch.initial_seed())
        built = head_class(width=width, **named.get("init_args", {}))
        if not isinstance(built, torch.nn.Module):
            raise TypeError(f"its head {path} is no torch.nn.Module")
        with torch.no_grad():
            shape = built.eval()(torch.ones(2, 3, width)).shape
    if shape != (2, 3, width):
        raise ValueError(f"its head {path} turns the shape (2, 3, {width}) into {tuple(shape)}")
    return built.train()


class SplitClient(torch.nn.Module):
    """A LoRA embedding, any of the first `layers`, and a head.

    Without a `head` of your own, it is a residual MLP that starts as the identity.
    """

    def __init__(
        self,
        embedding: torch.nn.Embedding,
        rank: int = 16,
        alpha: int = 32,
        head_width: int = 256,
        layers: Layers | None = None,
        head: torch.nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.embedding = embedding
        add_adapters(self, ["embedding"], rank, alpha)
        self.layers = layers
        self.has_own_head = head is not None
        if head is None:
            hidden = embedding.embedding_dim
            last = torch.nn.Linear(head_width, hidden)
            torch.nn.init.zeros_(last.weight)
            torch.nn.init.zeros_(last.bias)
            head = torch.nn.Sequential(torch.nn.Linear(hidden, head_width), torch.nn.GELU(), last)
        self.head = head

    def forward(
        self, input_ids: torch.Tensor, segments: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Return the cut activations of these rows. Without `segments`, each row is one prompt."""
        states = self.embedding(input_ids).float()
        segments = torch.full_like(input_ids, PROMPT) if segments is None else segments
        if self.layers:
            states = self.layers(states, segments)
        if self.has_own_head:
            return by_answer(self.head, states, segments)
        return states + self.head(states)

    def arguments(self, inputs: dict[str, torch.Tensor]) -> tuple[torch.Tensor, ...]:
        """Return what `forward` needs of a batch. The paper's client needs only the tokens."""
        needs_segments = self.layers or self.has_own_head
        return (inputs["input_ids"], inputs["segments"])[: 2 if needs_segments else 1]

    def shared_tensors(self) -> list[torch.Tensor]:
        """Return what clients average: the trainable weights, and the rest of the head's state."""
        trained = [weight for weight in self.parameters() if weight.requires_grad]
        state = self.head.state_dict(keep_vars=True).values()
        return trained + [tensor for tensor in state if not tensor.requires_grad]

    def optimizer(self, rate: float, layers_rate: float) -> torch.optim.Adam:
        """Return the client's Adam. Its layers learn as fast as they would at the server."""
        trained = {name: one for name, one in self.named_parameters() if one.requires_grad}
        deep = [trained.pop(name) for name in list(trained) if name.startswith("layers.")]
        groups: list[dict[str, Any]] = [{"params": list(trained.values())}]
        groups += [{"params": deep, "lr": layers_rate, "scale": layers_rate / rate}] * bool(deep)
        return torch.optim.Adam(groups, rate)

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
        activations, segments = self(*self.arguments(inputs)), inputs["segments"]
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
        ids, rows = inputs["input_ids"], list(range(len(inputs["input_ids"])))
        places = (inputs["segments"] == PROMPT).sum(dim=1) - 1
        reads_context = len(self.arguments(inputs)) > 1 or type(self) is not SplitClient

        def following(last: torch.Tensor) -> torch.Tensor:
            nonlocal ids, places
            if not reads_context:
                return boundary.ask("advance", activations=self(last))["tokens"]
            # Answers are short, so the client reads each row again and keeps no cache.
            places = places + 1
            ids = torch.nn.functional.pad(ids, (0, 1)).scatter(1, places[:, None], last)
            return boundary.ask("advance", activations=self(ids)[rows, places, None])["tokens"]

        activations = self(*self.arguments(inputs))
        first = boundary.ask("start", activations=activations, segments=inputs["segments"])
        return greedy(first["tokens"], following, stop_ids, max_tokens)


def set_rate(optimizer: torch.optim.Optimizer, rate: float) -> None:
    """Set a part's learning rate. A client's layers keep theirs in proportion."""
    for group in optimizer.param_groups:
        group["lr"] = rate * group.get("scale", 1)
