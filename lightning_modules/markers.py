"""A linear classifier on the direction in which a user's markers differ from the average."""

import torch

from lightning_modules.classifier import Classifier, OptimizerName
from lightning_modules.traits import PLAIN_CLASSIFIER


class MarkerClassifier(Classifier):
    """Logits are `linear(unit(gains * inputs - centre))`, for inputs of shape (users, features).

    Its four weights can be set in closed form, or learnt by gradient like any other model's.
    """

    training_traits = PLAIN_CLASSIFIER

    def __init__(
        self,
        num_features: int,
        num_classes: int,
        learning_rate: float = 0.02,
        optimizer: OptimizerName = "adam",
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(num_classes, learning_rate, optimizer, weight_decay)
        self.gains = torch.nn.Parameter(torch.full((num_features,), 10 / num_features**0.5))
        self.centre = torch.nn.Parameter(torch.zeros(num_features))
        self.weight = torch.nn.Parameter(torch.zeros(num_classes, num_features))
        self.bias = torch.nn.Parameter(torch.zeros(num_classes))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return each user's logits."""
        directions = torch.nn.functional.normalize(self.gains * inputs - self.centre, dim=-1)
        return torch.nn.functional.linear(directions, self.weight, self.bias)
