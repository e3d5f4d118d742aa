"""Nodes' sums as integers that Flower's SecAgg+ adds without changing them.

SecAgg+ clips, rescales and rounds what it is given, and overflows silently. So nodes round and
noise for themselves, and `flower_options` makes each of those steps the identity.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from strategies.randomness import Vector

MODULUS = 2**32
MOST_NODES = 100  # Every node shares keys with every other.
_COUNTS = 3  # Weight, failed users and overflows travel masked too, after the sum.


@dataclass(frozen=True)
class Quorum:
    """A round is unmasked only if `survivors` of the `nodes` finish it."""

    nodes: int
    survivors: int

    def __post_init__(self) -> None:
        if not (3 <= self.nodes <= MOST_NODES and 2 <= self.survivors <= self.nodes):
            raise ValueError(
                f"secure aggregation needs 3 to {MOST_NODES} nodes, of which 2 must survive"
            )

    @property
    def limit(self) -> int:
        """The largest integer that a node may send, so that no sum wraps round."""
        return MODULUS // (2 * (self.nodes + 1))

    def flower_options(self) -> dict[str, Any]:
        """Return the arguments under which `SecAggPlusWorkflow` adds integers exactly."""
        return {
            "num_shares": 1.0,
            "reconstruction_threshold": self.survivors / self.nodes,
            "max_weight": 1.0,
            "clipping_range": float(self.limit),
            "quantization_range": 2 * self.limit,
            "modulus_range": MODULUS,
        }


@dataclass(frozen=True)
class SecureSum:
    """A node sends its sum times `scale`, rounded."""

    quorum: Quorum
    scale: float

    @classmethod
    def sized_for(cls, quorum: Quorum, total_weight: int, bound: float) -> "SecureSum":
        """Choose the finest scale that cannot overflow if no coordinate passes `bound`."""
        steps = math.floor(quorum.limit / total_weight)
        if steps < 100:
            raise ValueError(
                f"a total weight of {total_weight:,} on {quorum.nodes} nodes would overflow"
            )
        return cls(quorum, steps / bound)


def to_integers(
    total: Vector, weight: int, failed: int, *, scale: float, limit: int, noise: Vector
) -> Vector:
    """Scale, round and noise a node's sum, and append its counts.

    The whole numbers are held as floats, because Flower multiplies them by 1.0.
    """
    integers = np.rint(total * scale) + noise
    if overflows := not np.abs(integers).max() <= limit:
        integers = np.zeros_like(total)
    return np.append(integers, [weight, failed, overflows])


def unmasked_sum(mean: Vector, survivors: int) -> tuple[Vector, int, int, int]:
    """Return the integers' sum, weight, failed users and overflows, from Flower's mean."""
    integers = np.rint(mean * survivors)
    weight, failed, overflows = map(int, integers[-_COUNTS:])
    return integers[:-_COUNTS], weight, failed, overflows
