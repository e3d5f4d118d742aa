"""A model's weights travel as a list of arrays; its updates are one flat float64 vector.

In float64, a sum is the same to float32's precision however users are grouped into nodes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from strategies.randomness import Vector

NDArrays = list[NDArray[Any]]


def flatten(arrays: NDArrays) -> Vector:
    """Join arrays into one float64 vector."""
    return np.concatenate([array.ravel() for array in arrays], dtype=np.float64)


def unflatten(vector: Vector, like: NDArrays) -> NDArrays:
    """Cut a vector into arrays with the shapes and types of `like`."""
    pieces = np.split(vector, np.cumsum([array.size for array in like])[:-1])
    with np.errstate(over="ignore"):  # The strategy reports infinite weights itself.
        return [
            piece.reshape(array.shape).astype(array.dtype)
            for piece, array in zip(pieces, like, strict=True)
        ]
