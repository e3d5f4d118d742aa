"""A block of updates that are never written out one by one."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from strategies.randomness import Vector


class FactoredUpdates(Protocol):
    """A block of users' updates that can be clipped and summed without being expanded."""

    def __len__(self) -> int: ...

    def lengths(self) -> Vector:
        """Return the L2 norm of each user's whole update."""
        ...

    def total(self, scales: Vector) -> Vector:
        """Return the sum of the updates times `scales`. A zero scale cancels even NaN."""
        ...


@dataclass(frozen=True)
class Products:
    """A user's update is the sum of `outer(left, right)` over their samples, flattened.

    `owners` gives each sample's user, and never falls. A user may have none.
    """

    left: Vector
    right: Vector
    owners: NDArray[Any]
    users: int

    def __len__(self) -> int:
        return self.users

    def lengths(self) -> Vector:
        """Return the L2 norm of each user's update, from dot products of the factors."""
        own = _dots(self.left, self.left) * _dots(self.right, self.right)
        squares = np.bincount(self.owners, own, self.users).astype(np.float64)
        for gap in range(1, np.bincount(self.owners).max(initial=0)):
            first = np.flatnonzero(self.owners[:-gap] == self.owners[gap:])
            second = first + gap
            crossed = _dots(self.left[first], self.left[second])
            if crossed.any():
                crossed *= _dots(self.right[first], self.right[second])
                squares += 2 * np.bincount(self.owners[first], crossed, self.users)
        return np.sqrt(squares.clip(min=0))

    def total(self, scales: Vector) -> Vector:
        """Return the sum of the users' updates, each times its scale."""
        own = scales[self.owners]
        kept = slice(None) if own.all() else own != 0
        return ((self.left[kept] * own[kept, None]).T @ self.right[kept]).ravel()


def _dots(one: Vector, other: Vector) -> Vector:
    return np.einsum("ij,ij->i", one, other)
