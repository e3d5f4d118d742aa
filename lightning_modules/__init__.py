"""Every model, as a LightningModule. Nothing here knows of federation or privacy.

A batch is `(inputs, labels)` with one row a user, and `forward(inputs)` gives logits.
"""

from lightning_modules.classifier import Classifier
from lightning_modules.encoder import EncoderClassifier
from lightning_modules.linear import LinearClassifier

__all__ = ["Classifier", "EncoderClassifier", "LinearClassifier"]
