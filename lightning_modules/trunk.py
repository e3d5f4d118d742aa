"""A LLaMA without its embedding: LoRA layers, and above the last the language-model head."""

from typing import Any

import torch

from lightning_modules.adapters import add_adapters
from lightning_modules.segments import PADDING, PROMPT, position_ids, predicting, visible

PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
_MOST_PADDED = 1.35


class Layers(torch.nn.Module):
    """The layers of a model's `body`, which loses its embedding. Rank 0 adds no LoRA."""

    def __init__(self, body: Any, rank: int = 16, alpha: int = 32, freeze_a: bool = False) -> None:
        super().__init__()
        self.body = body
        if rank:
            add_adapters(body, list(PROJECTIONS), rank, alpha, freeze_a)
        body.embed_tokens = None

    def forward(self, states: torch.Tensor, segments: torch.Tensor) -> torch.Tensor:
        """(rows, positions, hidden) -> the same, after the layers."""
        shared, own = self._shared_and_own(states, segments, self.new_cache())
        return torch.cat([shared.expand(len(own), -1, -1), own], dim=1).float()

    def new_cache(self) -> Any:
        """Return an empty cache of keys and values."""
        from transformers import DynamicCache

        return DynamicCache()

    def run(
        self, states: torch.Tensor, sees: torch.Tensor, positions: torch.Tensor, cache: Any
    ) -> torch.Tensor:
        """Run the layers under the attention mask `sees`, and return the last hidden states."""
        return self.body(
            inputs_embeds=states.to(self._dtype),
            attention_mask=self._masks(sees),
            position_ids=positions,
            cache=cache,
            use_cache=cache is not None,
        )[0]

    @property
    def _dtype(self) -> torch.dtype:
        return self.body.layers[0].input_layernorm.weight.dtype

    def _shared_and_own(
        self, states: torch.Tensor, segments: torch.Tensor, cache: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the hidden states of the prefix that all rows share, and of the rest.

        The prefix is computed once. Without a cache to fill, it is empty.
        """
        sees, positions = visible(segments), position_ids(segments)
        length = 0 if cache is None else _shared_prefix(states, segments)
        shared = states[:1, :length]
        if length:
            shared = self.run(shared, sees[:1, :length, :length], positions[:1, :length], cache)
            cache.batch_repeat_interleave(len(states))
        return shared, self.run(states[:, length:], sees[:, length:], positions[:, length:], cache)

    def _masks(self, sees: torch.Tensor) -> Any:
        """Return the attention mask, or one for each kind of layer if only some have a window."""
        dtype, config = self._dtype, self.body.config

        def additive(seen: torch.Tensor) -> torch.Tensor:
            mask = torch.zeros_like(seen, dtype=dtype).masked_fill(~seen, torch.finfo(dtype).min)
            return mask[:, None]

        window = getattr(config, "sliding_window", None)
        if not window:
            return additive(sees)
        is_recent = sees.flip(-1).cumsum(-1).flip(-1) <= window
        if config.model_type == "mistral":
            return additive(sees & is_recent)
        return {"full_attention": additive(sees), "sliding_attention": additive(sees & is_recent)}


class Trunk(Layers):
    """The layers and head of `language_model`."""

    def __init__(
        self,
        language_model: Any,
        rank: int = 16,
        alpha: int = 32,
        freeze_a: bool = False,
        gradient_checkpointing: bool = False,
    ) -> None:
        language_model.requires_grad_(False)
        if gradient_checkpointing:
            language_model.gradient_checkpointing_enable({"use_reentrant": False})
            language_model.disable_input_require_grads()
        super().__init__(language_model.model, rank, alpha, freeze_a)
        self.head = language_model.lm_head
        self._checkpointing = gradient_checkpointing

    def forward(self, states: torch.Tensor, segments: torch.Tensor) -> torch.Tensor:
        """(rows, positions, hidden) -> logits at the positions that predict an answer."""
        lengths, logits = (segments != PADDING).sum(dim=1), dict[int, torch.Tensor]()
        for rows in _similar_lengths(lengths.tolist()):
            part = segments[rows, : int(lengths[rows].max())]
            # Checkpointed layers run twice, and would fill a cache twice.
            cache = None if self._checkpointing else self.new_cache()
            found = self.read(states[rows, : part.shape[1]], part, cache)
            logits.update(zip(rows, found.split(predicting(part).sum(dim=1).tolist()), strict=True))
        return torch.cat([logits[row] for row in range(len(states))])

    def read(self, states: torch.Tensor, segments: torch.Tensor, cache: Any) -> torch.Tensor:
        """Return the logits at the positions that predict an answer, and fill any `cache`."""
        shared, own = self._shared_and_own(states, segments, cache)
        return self.head(own[predicting(segments)[:, shared.shape[1] :]]).float()


def _similar_lengths(lengths: list[int]) -> list[list[int]]:
    """A batch's rows in groups that need little padding. It changes no result."""
    groups: list[list[int]] = []
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        if not groups or lengths[row] > _MOST_PADDED * lengths[groups[-1][0]]:
            groups.append([])
        groups[-1].append(row)
    return [sorted(rows) for rows in groups]


def _shared_prefix(states: torch.Tensor, segments: torch.Tensor) -> int:
    if len(states) == 1:
        return 0
    alike = (states == states[:1]).all(dim=2) & (segments == PROMPT) & ~predicting(segments)
    return int(alike.all(dim=0).cumprod(dim=0).sum())
