"""Greedy answers to a batch of prompts, with cached keys and values."""

from collections.abc import Callable, Collection

import torch

from lightning_modules.segments import PROMPT
from lightning_modules.trunk import Trunk


class Decoding:
    """Decodes on the trunk with a cache. Each call gives every row's likeliest next token."""

    def __init__(self, trunk: Trunk) -> None:
        self._trunk, self._cache = trunk, trunk.new_cache()

    def start(self, states: torch.Tensor, segments: torch.Tensor) -> torch.Tensor:
        """Read the prompts, and return each answer's first token."""
        self._seen = segments == PROMPT
        return self._trunk.read(states, segments, self._cache).argmax(dim=-1)

    def advance(self, states: torch.Tensor) -> torch.Tensor:
        """Read the states of the last tokens, and return the next tokens."""
        positions = self._seen.sum(dim=1, keepdim=True)
        self._seen = torch.nn.functional.pad(self._seen, (0, 1), value=True)
        hidden = self._trunk.run(states, self._seen[:, None], positions, self._cache)
        return self._trunk.head(hidden[:, 0]).argmax(dim=-1)


def greedy(
    first: torch.Tensor,
    following: Callable[[torch.Tensor], torch.Tensor],
    stop_ids: Collection[int],
    max_tokens: int,
) -> list[list[int]]:
    """Return each row's tokens before its first stop. `following` maps last tokens to next ones."""
    stops = torch.tensor(list(stop_ids), dtype=first.dtype, device=first.device)
    tokens = first[:, None]
    while tokens.shape[1] < max_tokens and not torch.isin(tokens, stops).any(dim=1).all():
        tokens = torch.cat([tokens, following(tokens[:, -1:])[:, None]], dim=1)
    kept = torch.isin(tokens, stops).cumsum(dim=1) == 0
    return [row[keep].tolist() for row, keep in zip(tokens, kept, strict=True)]
