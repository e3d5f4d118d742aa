"""A small attention model over a user's posts, which knows their order and their times."""

import torch
from torch import nn
from torch.nn import functional

from lightning_modules.classifier import Classifier, OptimizerName
from lightning_modules.traits import PLAIN_CLASSIFIER

_PLACE_FEATURES = 5
_GAIN = 3.0  # A post's vector has a length of about 1, from which SGD would learn slowly.
_LOG_DAYS = 4.0  # So that two months count for about 1.


class SequenceClassifier(Classifier):
    """Attention weighs the posts' states, and a linear head reads their sum.

    Its inputs are `posts` (users, posts, num_features), and `mask` and `times` (users, posts). The
    mask is False on the padding at a history's end, and times are in days.

    Args:
        width: The size of a post's state.
    """

    training_traits = PLAIN_CLASSIFIER

    def __init__(
        self,
        num_features: int,
        num_classes: int,
        width: int = 32,
        learning_rate: float = 0.3,
        optimizer: OptimizerName = "sgd",
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(num_classes, learning_rate, optimizer, weight_decay)
        if width < 1:
            raise ValueError("width must be above 0")
        self.content = nn.Linear(num_features, width)
        self.place = nn.Linear(_PLACE_FEATURES, width)
        self.attention = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1))
        self.head = nn.Linear(width, num_classes)

    def forward(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        """Return each user's logits."""
        return self.head(self.pooled(inputs))

    def pooled(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        """Return one state for each user's history, of shape (users, width)."""
        mask = inputs["mask"]
        # A product, since with a sum "what came when" shows only after many steps.
        places = self.place(_places(mask, inputs["times"]))
        states = self.content(_GAIN * inputs["posts"]) * (1 + places)
        weights = self.attention(states).masked_fill(~mask[..., None], -torch.inf).softmax(dim=1)
        return (weights * states).sum(dim=1)


def _places(mask: torch.Tensor, times: torch.Tensor) -> torch.Tensor:
    """Describe where each post stands in its history: by rank from either end, and by time."""
    count = mask.sum(dim=1, keepdim=True)
    rank = mask.cumsum(dim=1)  # From 1. Padding repeats the last.
    times = times * mask
    gap = functional.pad(times.diff(dim=1), (1, 0)).clamp(min=0)
    age = times.amax(dim=1, keepdim=True) - times
    places = [
        2 * ((2 * rank - 1) / count - 1),
        1 / rank,
        1 / (count - rank + 1),
        gap.log1p() / _LOG_DAYS,
        age.log1p() / _LOG_DAYS,
    ]
    return torch.stack(places, dim=-1)
