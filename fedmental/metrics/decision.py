"""From a model's logits to calibrated probabilities, and from those to an answer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_softmax, logsumexp

Array = NDArray[Any]


@dataclass(frozen=True)
class Decision:
    """A rule that turns a model's logits into calibrated probabilities and an answer.

    The default is the model's own: its softmax, and its likeliest class.

    Probabilities are the softmax of `scale * logits + bias`. The answer is the class whose log
    probability is highest once `offsets` are added. With a `threshold`, it is the likeliest of the
    `flagged` classes if their log odds together are above it, and otherwise the likeliest other.
    """

    rule: str = "likeliest"
    scale: float = 1.0
    bias: list[float] | None = None
    offsets: list[float] | None = None
    flagged: list[int] | None = None
    threshold: float | None = None

    @property
    def moves_answers(self) -> bool:
        """Whether the answer can be another than the likeliest under the model's own logits."""
        shifts = np.array(self.bias or 0.0) + np.array(self.offsets or 0.0)
        return (self.threshold is not None and self.flagged is not None) or bool(shifts.any())

    def log_probabilities(self, logits: ArrayLike) -> Array:
        """Return the calibrated log probabilities, with a row a person and a column a class."""
        scaled = self.scale * np.asarray(logits, dtype=np.float64)
        return log_softmax(scaled + np.array(self.bias or 0.0), axis=1)

    def probabilities(self, logits: ArrayLike) -> Array:
        """Return the calibrated probabilities, with a row a person and a column a class."""
        return np.exp(self.log_probabilities(logits))

    def answers(self, logits: ArrayLike) -> Array:
        """Return each person's predicted class number."""
        logs = self.log_probabilities(logits)
        if self.threshold is None or self.flagged is None:
            return (logs + np.array(self.offsets or 0.0)).argmax(axis=1)
        is_flagged = log_odds(logs, self.flagged) > self.threshold
        in_group = np.isin(np.arange(logs.shape[1]), self.flagged)
        return np.where(in_group == is_flagged[:, None], logs, -np.inf).argmax(axis=1)


def log_odds(logs: Array, group: list[int]) -> Array:
    """Return the log odds of the classes in `group` against the rest.

    It works on log probabilities, because probabilities near 1 would round to ties.
    """
    return logsumexp(logs[:, group], axis=1) - logsumexp(np.delete(logs, group, axis=1), axis=1)
