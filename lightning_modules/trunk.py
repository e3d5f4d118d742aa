"""A LLaMA without its embedding: LoRA layers and the language-model head."""

from typing import Any

import torch

from lightning_modules.adapters import add_adapters
from lightning_modules.segments import PADDING, PROMPT, position_ids, predicting, visible

PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
_MOST_PADDED = 1.35


class Trunk(torch.nn.Module):
    """The layers and head of `language_model`, which loses its embedding. Rank 0 adds no LoRA."""

    def __init__(
        self,
        language_model: Any,
        rank: int = 16,
        alpha: int = 32,
        freeze_a: bool = False,
        gradient_checkpointing: bool = False,
    ) -> None:
        super().__init__()
        language_model.requires_grad_(False)
        if gradient_checkpointing:
            language_model.gradient_checkpointing_enable({"use_reentrant": False})
            language_model.disable_input_require_grads()
        self.body, self.head = language_model.model, language_model.lm_head
        self._checkpointing = gradient_checkpointing
        if rank:
            add_adapters(self.body, list(PROJECTIONS), rank, alpha, freeze_a)
        self.body.embed_tokens = None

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

    def new_cache(self) -> Any:
        """Return an empty cache of keys and values."""
        from transformers import DynamicCache

        return DynamicCache()

    def read(self, states: torch.Tensor, segments: torch.Tensor, cache: Any) -> torch.Tensor:
        """Return the logits at the positions that predict an answer.

        With a cache to fill, the prefix that all rows share is computed once.
        """
        sees, positions = visible(segments), position_ids(segments)
        shared = 0 if cache is None else _shared_prefix(states, segments)
        if shared:
            self.run(states[:1, :shared], sees[:1, :shared, :shared], positions[:1, :shared], cache)
            cache.batch_repeat_interleave(len(states))
        hidden = self.run(states[:, shared:], sees[:, shared:], positions[:, shared:], cache)
        return self.head(hidden[predicting(segments)[:, shared:]]).float()

    def run(
        self, states: torch.Tensor, sees: torch.Tensor, positions: torch.Tensor, cache: Any
    ) -> torch.Tensor:
        """Run the layers under the attention mask `sees`, and return the last hidden states."""
        return self.body(
            inputs_embeds=states.to(self.head.weight.dtype),
            attention_mask=self._masks(sees),
            position_ids=positions,
            cache=cache,
            use_cache=cache is not None,
        )[0]

    def _masks(self, sees: torch.Tensor) -> Any:
        """Return the attention mask, or one for each kind of layer if only some have a window."""
        dtype, config = self.head.weight.dtype, self.body.config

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
