"""A linear classifier on the direction in which a person differs from the average."""

from typing import Any

import torch
from torch.nn import functional

from lightning_modules.classifier import Batch, Classifier, OptimizerName
from lightning_modules.traits import PLAIN_CLASSIFIER

_MOMENTUM = 0.9
LARGE_BATCH = 4096
"""From this many survey samples on, a batch is worked out without being copied."""
WIDE_INPUTS = 4096
"""So is a batch of plain inputs, from this many features on."""


class CentredClassifier(Classifier):
    """Logits are `linear(unit(inputs - centre))`, and `centre` learns the inputs' mean.

    Plain inputs have the shape (people, features). Each of their blocks is clipped to length 1,
    centred and scaled on its own. A survey's inputs are one-hot `vectors`, with masks of the
    features that are `shown` and the classes that are `allowed`.

    Args:
        feature_blocks: How many features each block has. Null makes them one block.
        optimizer: SGD, with Nesterov's momentum and for large batches, or Adam.
    """

    training_traits = PLAIN_CLASSIFIER

    def __init__(
        self,
        num_features: int,
        num_classes: int,
        feature_blocks: list[int] | None = None,
        learning_rate: float = 2.0,
        optimizer: OptimizerName = "sgd",
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(num_classes, learning_rate, optimizer, weight_decay)
        self.blocks = list(feature_blocks or [num_features])
        if sum(self.blocks) != num_features:
            raise ValueError("feature_blocks must add up to num_features")
        self.centre = torch.nn.Parameter(torch.zeros(num_features))
        self.weight = torch.nn.Parameter(torch.zeros(num_classes, num_features))
        self.bias = torch.nn.Parameter(torch.zeros(num_classes))

    def forward(self, inputs: Any) -> torch.Tensor:
        """Return the logits. Classes that a survey sample does not allow get -1e4."""
        if self._is_wide(inputs):
            logits = self._wide_logits(inputs)
        elif self._is_large(inputs):
            products, squares = _expanded(inputs, self.centre.detach(), self.weight)
            logits = products / squares.clamp(min=1e-6).sqrt()[:, None] + self.bias
        else:
            logits = functional.linear(self.directions(inputs), self.weight, self.bias)
        return logits.masked_fill(~inputs["allowed"], -1e4) if isinstance(inputs, dict) else logits

    def directions(self, inputs: Any) -> torch.Tensor:
        """Return each input's unit direction from the centre, block by block."""
        offsets = self._offsets(inputs, self.centre.detach())
        blocks = [functional.normalize(block, dim=-1) for block in offsets.split(self.blocks, -1)]
        return torch.cat(blocks, dim=-1) / len(blocks) ** 0.5

    @torch.no_grad()
    def centre_on(self, inputs: Any) -> None:
        """Set `centre` to these people's mean at once."""
        total = self._offsets(inputs, torch.zeros_like(self.centre)).sum(dim=0)
        people = (
            inputs["shown"].sum(dim=0).clamp(min=1) if isinstance(inputs, dict) else len(inputs)
        )
        self.centre.copy_(total / people)

    def training_step(self, batch: Batch, batch_idx: int) -> torch.Tensor:
        """Return the cross-entropy, with a gradient that also moves the centre."""
        if self._is_wide(batch[0]):
            blocks = batch[0].split(self.blocks, dim=-1)
            mean = torch.cat([_clipped(block)[0] @ block for block in blocks]) / len(batch[0])
            spread = (self.centre.square() / 2 - mean * self.centre).sum()
        elif self._is_large(batch[0]):
            vectors, shown = batch[0]["vectors"], batch[0]["shown"]
            patterns, pattern_of = _patterns(shown)
            share = pattern_of.bincount().to(patterns.dtype) @ patterns / len(shown)
            spread = (share * self.centre.square() / 2 - vectors.mean(dim=0) * self.centre).sum()
        else:
            spread = self._offsets(batch[0], self.centre).square().sum(dim=-1).mean() / 2
        # It adds the centre's gradient, and nothing to the loss's value.
        return super().training_step(batch, batch_idx) + spread - spread.detach()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Return an optimiser with its own settings for the centre."""
        centre: dict[str, Any] = {"params": [self.centre], "weight_decay": 0.0}
        linear: dict[str, Any] = {"params": [self.weight, self.bias]}
        if self.optimizer_class is torch.optim.SGD:
            centre["lr"] = 1.0  # One such step reaches the batch's mean.
            linear |= {"momentum": _MOMENTUM, "nesterov": True}
        groups = [linear, centre]
        return self.optimizer_class(groups, lr=self.learning_rate, weight_decay=self.weight_decay)

    @property
    def _can_expand(self) -> bool:
        # A subclass may have other directions, and half precision would round the squares away.
        is_exact = not torch.is_autocast_enabled(self.centre.device.type)
        return type(self) is CentredClassifier and is_exact

    def _is_large(self, inputs: Any) -> bool:
        is_large = isinstance(inputs, dict) and len(inputs["shown"]) >= LARGE_BATCH
        return is_large and len(self.blocks) == 1 and self._can_expand

    def _is_wide(self, inputs: Any) -> bool:
        is_wide = (
            isinstance(inputs, torch.Tensor) and inputs.ndim == 2 and inputs.shape[1] >= WIDE_INPUTS
        )
        # Explanations need the inputs' gradient, which this leaves out.
        return is_wide and not inputs.requires_grad and self._can_expand

    def _wide_logits(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return the logits, by expanding each block's products and squared lengths."""
        total = torch.zeros_like(self.bias)
        parts = (
            one.split(self.blocks, dim=-1) for one in (inputs, self.centre.detach(), self.weight)
        )
        for block, centre, weight in zip(*parts, strict=True):
            factors, lengths = _clipped(block)
            own = (block @ torch.cat([weight, centre[None]]).T) * factors[:, None]
            squares = lengths.square() - 2 * own[:, -1].detach() + centre @ centre
            total = (
                total + (own[:, :-1] - weight @ centre) / squares.clamp(min=1e-6).sqrt()[:, None]
            )
        return total / len(self.blocks) ** 0.5 + self.bias

    def _offsets(self, inputs: Any, centre: torch.Tensor) -> torch.Tensor:
        if isinstance(inputs, dict):
            return (inputs["vectors"] - centre) * inputs["shown"]
        blocks = inputs.split(self.blocks, dim=-1)
        clipped = [block / block.norm(dim=-1, keepdim=True).clamp(min=1) for block in blocks]
        return torch.cat(clipped, dim=-1) - centre


def _clipped(block: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the factor that clips each row to length 1, and its length after that."""
    lengths = torch.linalg.vector_norm(block, dim=-1)
    return 1 / lengths.clamp(min=1), lengths.clamp(max=1)


def _expanded(
    inputs: dict[str, torch.Tensor], centre: torch.Tensor, weight: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the offsets' products with `weight`, and their squared lengths, by expanding both.

    A survey's `vectors` are zero wherever they are not `shown`.
    """
    vectors, (patterns, pattern_of) = inputs["vectors"], _patterns(inputs["shown"])
    own = vectors @ torch.cat([weight, centre[None]]).T
    usual = (patterns @ (torch.cat([weight, centre[None]]) * centre).T)[pattern_of]
    squares = torch.linalg.vector_norm(vectors, dim=1).square() - 2 * own[:, -1] + usual[:, -1]
    return own[:, :-1] - usual[:, :-1], squares.detach()


def _patterns(shown: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return a mask for each run of equal rows, and each row's run."""
    starts = torch.ones_like(shown[:, 0])
    starts[1:] = (shown[1:] ^ shown[:-1]).view(torch.uint8).amax(dim=1).bool()
    return shown[starts].float(), starts.cumsum(dim=0) - 1
