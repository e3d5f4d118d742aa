"""Bound what one user can contribute."""

import numpy as np

from strategies.randomness import Vector


def clip(update: Vector, clip_norm: float) -> Vector:
    """The update, scaled down to `clip_norm` if longer. One with no finite length becomes zero."""
    with np.errstate(over="ignore"):
        norm = np.sqrt(np.square(update).sum())
    if not np.isfinite(norm):
        return np.zeros_like(update)
    return update if norm <= clip_norm else update * (clip_norm / norm)
