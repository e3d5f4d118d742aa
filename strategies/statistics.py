"""What a user sends to `ClosedForm`, in place of a training update. None is longer than 1.

The weights are gains, centre, weight and bias. Between the rounds, the bias holds the logarithms
of the classes' shares.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from strategies.client_rules import Client
from strategies.clipping import clip
from strategies.randomness import Vector

MEANS, CONTRASTS, MOMENTS = "means", "contrasts", "moments"

# How a statistic's two parts share its length: each pair's squares add up to 1.
FEATURES_PART, LABEL_PART = 0.91**0.5, 0.3
CONTRAST_PART, MOMENT_PART = 0.8, 0.6


def label_codes(shares: Vector) -> tuple[Vector, float]:
    """Return each class's one-hot row less `shares`, scaled to at most 1, and the divisor."""
    codes = np.eye(len(shares)) - shares
    longest = float(np.linalg.norm(codes, axis=1).max())
    return codes / longest, longest


def class_shares(bias: NDArray[Any]) -> Vector:
    """Return the classes' shares, from a bias that holds their logarithms."""
    shares = np.exp(bias.astype(np.float64))
    return shares / shares.sum()


def statistic_size(name: str, classes: int, features: int) -> int:
    """Return how many numbers the named statistic has."""
    contrasts = classes * features
    return {MEANS: features + classes, CONTRASTS: contrasts, MOMENTS: contrasts + features**2}[name]


@dataclass(frozen=True)
class SendStatistic:
    """The client rule of `ClosedForm`."""

    name: str

    def update(self, client: Client) -> Vector:
        """Return the named statistic of this user's features and label."""
        ((features, labels),) = client.batches()
        row = features[0].astype(np.float64)
        gains, centre, _, bias = client.weights
        code = label_codes(class_shares(bias))[0][labels[0]]
        if self.name == MEANS:
            return np.append(FEATURES_PART * clip(gains * row, 1), LABEL_PART * code)
        offset = gains * row - centre
        direction = offset / max(float(np.linalg.norm(offset)), 1e-12)
        contrast = np.outer(code, direction)
        if self.name == CONTRASTS:
            return contrast.ravel()
        return np.append(CONTRAST_PART * contrast, MOMENT_PART * np.outer(direction, direction))
