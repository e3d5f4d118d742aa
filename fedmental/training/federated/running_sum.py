"""Add up users' updates where they were made. Only their lengths, and one sum, leave a GPU."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedmental.training.federated.factored_updates import FactoredUpdates
from strategies.clipping import clip_scales
from strategies.randomness import Vector

Updates = torch.Tensor | FactoredUpdates
"""A block of users' updates. A tensor has a row a user, and the next block may overwrite it."""

# How many numbers are widened to float64 at once: they fit a CPU's cache, or fill a GPU.
_AT_ONCE_ON_A_CPU, _AT_ONCE_ON_A_GPU = 2**16, 2**24


class RunningSum:
    """The sum of one node's updates in one round. It is float64, so their order leaves no trace."""

    def __init__(self, size: int) -> None:
        self._on_host = np.zeros(size)
        self._on_device: torch.Tensor | None = None

    def add_clipped(self, updates: Updates, clip_norm: float) -> None:
        """Add each update, shortened to at most `clip_norm`.

        One that is not finite counts as zero and is not reported, since that would leak.
        """
        if not isinstance(updates, torch.Tensor):
            self._on_host += updates.total(clip_scales(updates.lengths(), clip_norm))
            return
        squares = [torch.linalg.vecdot(piece, piece) for _, piece in _in_float64(updates)]
        lengths = torch.stack(squares).sum(dim=0).sqrt().cpu().numpy()
        self._add_rows(updates, clip_scales(lengths, clip_norm))

    def add_weighted(self, updates: Updates, shares: Vector) -> NDArray[Any]:
        """Add each finite update times its share, and return a mask of which those are."""
        if not isinstance(updates, torch.Tensor):
            finite = np.isfinite(updates.lengths())
            self._on_host += updates.total(shares * finite)
            return finite
        finite = updates.sum(dim=1).isfinite().cpu().numpy()
        if len(updates) > 1 and finite.all():  # With no bound to keep, float32 will do for a block.
            self._add_rows((updates.new_tensor(shares) @ updates)[None], np.ones(1))
        else:
            self._add_rows(updates, shares * finite)
        return finite

    def vector(self) -> Vector:
        """Return the sum so far."""
        if self._on_device is None:
            return self._on_host
        return self._on_host + self._on_device.cpu().numpy()

    def _add_rows(self, rows: torch.Tensor, scales: Vector) -> None:
        if not scales.all():  # Zero times NaN is NaN.
            rows, scales = rows[np.flatnonzero(scales).tolist()], scales[scales != 0]
        if not len(scales):
            return
        total = torch.from_numpy(self._on_host)
        if not rows.is_cpu:
            if self._on_device is None:
                self._on_device = rows.new_zeros(len(total), dtype=torch.float64)
            total = self._on_device
        placed = total.new_tensor(scales)
        for columns, piece in _in_float64(rows):
            total[columns].addmv_(piece.T, placed)


def _in_float64(rows: torch.Tensor) -> Iterator[tuple[slice, torch.Tensor]]:
    """Yield the rows a few columns at a time, since a whole copy would be twice their size."""
    width = max((_AT_ONCE_ON_A_CPU if rows.is_cpu else _AT_ONCE_ON_A_GPU) // len(rows), 64)
    for first in range(0, rows.shape[1], width):
        columns = slice(first, first + width)
        yield columns, rows[:, columns].double()
