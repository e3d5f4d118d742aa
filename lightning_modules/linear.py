"""Logistic regression, for hashed n-grams or a frozen encoder's embeddings.

This is the linear model of the FedMental paper, section 3.3.
"""

import torch

from lightning_modules.classifier import Classifier, OptimizerName
from lightning_modules.traits import PLAIN_CLASSIFIER


class LinearClassifier(Classifier):
    """Multinomial logistic regression on inputs of shape (users, num_features)."""

    training_traits = PLAIN_CLASSIFIER

    def __init__(
        self,
        num_features: int,
        num_classes: int,
        learning_rate: float = 1e-2,
        optimizer: OptimizerName = "adam",
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(num_classes, learning_rate, optimizer, weight_decay)
        self.linear = torch.nn.Linear(num_features, num_classes)
        # The loss is convex, so a random start would only add noise.
        torch.nn.init.zeros_(self.linear.weight)
        torch.nn.init.zeros_(self.linear.bias)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return each user's logits."""
        return self.linear(inputs)
