"""Bound what one user can contribute."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from strategies.randomness import Vector


def clip(updates: NDArray[Any], clip_norm: float) -> Vector:
    """Scale each row down to `clip_norm` if it is longer.

    A row with no finite length becomes zero.
    """
    rows = np.array(updates, dtype=np.float64, ndmin=2)
    with np.errstate(over="ignore", invalid="ignore"):
        norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        rows *= (clip_norm / np.maximum(norms, clip_norm))[:, None]
    rows[~np.isfinite(norms)] = 0
    return rows.reshape(updates.shape)


def clip_scales(lengths: Vector, clip_norm: float) -> Vector:
    """Return what `clip` would multiply updates of these lengths by."""
    return np.where(np.isfinite(lengths), clip_norm / np.fmax(lengths, clip_norm), 0.0)
