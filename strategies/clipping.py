"""Bound what one user can contribute."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammainccinv, gammaincinv

from strategies.randomness import Vector

_FALSE_ALARM = 1e-15
_ROUNDING = 1.001  # Clients may clip in float32.


def clip(updates: NDArray[Any], clip_norm: float) -> Vector:
    """Scale each row down to `clip_norm` if it is longer.

    A row with no finite length becomes zero.
    """
    rows = np.array(updates, dtype=np.float64, ndmin=2)
    with np.errstate(over="ignore", invalid="ignore"):
        scales = clip_scales(np.sqrt(np.einsum("ij,ij->i", rows, rows)), clip_norm)
        rows *= scales[:, None]
    rows[scales == 0] = 0
    return rows.reshape(updates.shape)


def clip_scales(lengths: Vector, clip_norm: float) -> Vector:
    """Return what to multiply updates of these lengths by: 0 where a length is not finite."""
    return np.where(np.isfinite(lengths), clip_norm / np.fmax(lengths, clip_norm), 0.0)


def plausible_lengths(size: int, clipped: float, noise_std: float) -> tuple[float, float]:
    """Return the least and most length of a sum, at most `clipped` long, plus Gaussian noise.

    The noise's squared length is chi-squared, and adding the sum makes no short length likelier.
    """
    least, most = (
        noise_std * float(2 * quantile(size / 2, _FALSE_ALARM)) ** 0.5
        for quantile in (gammaincinv, gammainccinv)
    )
    return least, most + clipped * _ROUNDING
