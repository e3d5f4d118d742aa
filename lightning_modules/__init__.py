"""Every model, as a LightningModule. Nothing here knows of federation or privacy.

A batch is `(inputs, labels)` with one row a user or a survey sample, and `forward(inputs)` gives
logits.
"""

from lightning_modules.centred import CentredClassifier
from lightning_modules.classifier import Classifier
from lightning_modules.encoder import EncoderClassifier, HeadFirstEncoder
from lightning_modules.language_model import LoraLanguageModel
from lightning_modules.linear import LinearClassifier
from lightning_modules.markers import MarkerClassifier
from lightning_modules.sequence import SequenceClassifier
from lightning_modules.split_model import SplitLanguageModel
from lightning_modules.tabular import TabularClassifier

__all__ = [
    "CentredClassifier",
    "Classifier",
    "EncoderClassifier",
    "HeadFirstEncoder",
    "LinearClassifier",
    "LoraLanguageModel",
    "MarkerClassifier",
    "SequenceClassifier",
    "SplitLanguageModel",
    "TabularClassifier",
]
