"""Coordinate-wise median and trimmed mean (Yin et al. 2018), against a node with broken data.

A node that leaves a coordinate at exactly zero has no say in it. Otherwise an item that under half
of the sites ask, or a word that few people use, would never be learnt.
"""

from collections.abc import Callable

import numpy as np

from strategies.randomness import Vector

Robust = Callable[[Vector, Vector], Vector]
"""From the nodes' mean updates, a row each, and their weights, to one mean update."""

_TRIMMED_SHARE = 0.2  # At each end, and at least one node of three or more.


def median(updates: Vector, weights: Vector) -> Vector:
    """Return each coordinate's median over the nodes that moved it."""
    return _middle(updates, weights, lambda nodes: (nodes - 1) // 2)


def trimmed_mean(updates: Vector, weights: Vector) -> Vector:
    """Return each coordinate's mean without the highest and lowest fifth of the nodes."""

    def cut(nodes: Vector) -> Vector:
        return np.where(nodes < 3, 0, np.maximum(np.floor(_TRIMMED_SHARE * nodes), 1))

    return _middle(updates, weights, cut)


def _middle(updates: Vector, weights: Vector, cut: Callable[[Vector], Vector]) -> Vector:
    has_a_say = updates != 0
    nodes = has_a_say.sum(axis=0)
    ordered = np.sort(np.where(has_a_say, updates, np.inf), axis=0)
    rank = np.arange(len(updates))[:, None]
    kept = (rank >= cut(nodes)) & (rank < nodes - cut(nodes)) & (nodes > 0)
    middle = np.where(kept, ordered, 0).sum(axis=0) / np.maximum(kept.sum(axis=0), 1)
    # As in a plain mean, a coordinate moves less if fewer people bear on it.
    return middle * (weights @ has_a_say) / weights.sum()


ROBUST: dict[str, Robust] = {"median": median, "trimmed-mean": trimmed_mean}
