"""What a person sends to `CentredLogistic`. Nothing that they send is longer than 1.

The weights are centre, weight and bias. Inputs are plain vectors, or a survey's `vectors` with
the masks `shown`, of features, and `allowed`, of classes. A person may have many samples.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from strategies.client_rules import Client
from strategies.randomness import Vector
from strategies.weights import NDArrays

Array = NDArray[Any]

# How the first message shares its length: their squares add up to 1.
FEATURES_PART = 0.9**0.5
LABEL_PART = 0.1**0.5


@dataclass(frozen=True)
class Samples:
    """Some people's samples. `owners` numbers those people, and never falls."""

    inputs: Any
    labels: Array
    owners: Array


class SumOfProducts(ABC):
    """A client rule whose message is a sum of outer products, one for each sample.

    The factors of many people's samples can be worked out at once, which is far faster.
    """

    @abstractmethod
    def factors(
        self, weights: NDArrays, broadcast: NDArrays, samples: Samples
    ) -> tuple[Array, Array]:
        """Return the products' left and right factors, with a row a sample.

        A row depends on its own person's samples alone.
        """

    @abstractmethod
    def size(self, classes: int, features: int) -> int:
        """Return how many numbers a person sends."""

    def update(self, client: Client) -> Vector:
        """Return one person's flattened sum of products."""
        total = np.zeros(self.size(*client.weights[1].shape))
        batches = client.batches()
        for inputs, labels in batches:
            samples = Samples(inputs, labels, np.zeros(len(labels), dtype=int))
            left, right = self.factors(client.weights, client.broadcast, samples)
            total += (left.T.astype(np.float64) @ right).ravel() / len(batches)
        return total


@dataclass(frozen=True)
class SendMean(SumOfProducts):
    """Sends a person's clipped features, then their labels."""

    blocks: Sequence[int]

    def size(self, classes: int, features: int) -> int:
        """Return one number for each feature and each class."""
        return features + classes

    def factors(
        self, weights: NDArrays, broadcast: NDArrays, samples: Samples
    ) -> tuple[Array, Array]:
        """Return each sample's share of its person, and its features and label."""
        inputs = samples.inputs
        if isinstance(inputs, dict):
            vectors = inputs["vectors"]
            # Each question's columns add up to 1.
            features = vectors / np.sqrt(vectors.sum(axis=1, keepdims=True).clip(min=1))
        else:
            blocks = [_shortened(block, 1) for block in _split(inputs, self.blocks)]
            features = np.hstack(blocks) / len(blocks) ** 0.5
        repeats, outcomes = _repeats_and_outcomes(samples)
        labels = np.eye(len(weights[2]))[samples.labels] * np.sqrt(outcomes)
        return 1 / (repeats * outcomes), np.hstack([FEATURES_PART * features, LABEL_PART * labels])


@dataclass(frozen=True)
class SendGradient(SumOfProducts):
    """Sends each class's clipped residual times the person's direction, with the bias last.

    The broadcast holds each class's scales for the direction, and its weight.
    """

    blocks: Sequence[int]
    residual_bound: float

    def size(self, classes: int, features: int) -> int:
        """Return one number for each class's weights and bias."""
        return classes * (features + 1)

    def factors(
        self, weights: NDArrays, broadcast: NDArrays, samples: Samples
    ) -> tuple[Array, Array]:
        """Return each sample's clipped residuals, and its scaled unit direction."""
        centre, weight, bias = weights
        scales, class_weights = broadcast
        labels = samples.labels
        centred = directions(samples.inputs, centre, self.blocks)
        logits = centred @ weight.T + bias
        if isinstance(samples.inputs, dict):
            logits = np.where(samples.inputs["allowed"], logits, -np.inf)
        residuals = np.eye(len(bias))[labels] - softmax(logits, axis=1)
        residuals = _shortened(residuals / self.residual_bound, 1) * class_weights[labels, None]
        scaled = scales[labels]
        scaled[:, :-1] *= centred
        repeats, outcomes = _repeats_and_outcomes(samples)
        # Two outcomes share no class, so their gradients are at right angles.
        return residuals / (repeats * np.sqrt(outcomes)), _unit(scaled)


OWN_RULES = frozenset(
    [f"{__name__}.{rule.__name__}" for rule in (SendMean, SendGradient)]
    + [f"strategies.survey_sums.{name}" for name in ("SendAnswers", "SendTerms")]
)


def directions(inputs: Any, centre: Array, blocks: Sequence[int]) -> Array:
    """Return the centred unit vectors that `CentredClassifier` multiplies by its weight."""
    if isinstance(inputs, dict):
        return _unit((inputs["vectors"] - centre) * inputs["shown"])
    pairs = zip(_split(inputs, blocks), _split(centre, blocks), strict=True)
    parts = [_unit(_shortened(block, 1) - own_centre) for block, own_centre in pairs]
    return np.hstack(parts) / len(parts) ** 0.5


def _repeats_and_outcomes(samples: Samples) -> tuple[Array, Array]:
    """For each sample, as columns: its person's samples of that outcome, and their outcomes."""
    outcome = np.zeros_like(samples.owners)
    if isinstance(samples.inputs, dict):
        outcome = samples.inputs["allowed"].argmax(axis=1)
    pairs = samples.owners * (outcome.max(initial=0) + 1) + outcome
    _, first, pair_of, repeats = np.unique(pairs, True, True, True)
    outcomes = np.bincount(samples.owners[first])
    return repeats[pair_of, None], outcomes[samples.owners, None]


def _split(array: Array, blocks: Sequence[int]) -> list[Array]:
    return np.split(array, np.cumsum(blocks)[:-1], axis=-1)


def _lengths(rows: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]


def _unit(rows: Array) -> Array:
    return rows / np.maximum(_lengths(rows), 1e-12)


def _shortened(rows: Array, bound: float) -> Array:
    return rows / np.maximum(_lengths(rows) / bound, 1)
