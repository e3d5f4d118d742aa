"""The FT-Transformer (Gorishniy et al. 2021), from its authors' package."""

import torch

from lightning_modules.classifier import Classifier
from lightning_modules.traits import PLAIN_CLASSIFIER


class TabularClassifier(Classifier):
    """Classifies from `categories` and `numbers`, among the classes that `allowed` marks.

    Args:
        cardinalities: How many values each column of `categories` has.
        num_numbers: How many columns `numbers` has.
        layers: Transformer blocks, each with 8 heads.
        width: The size of a feature's token, a multiple of 8; null takes the package's default.
    """

    training_traits = PLAIN_CLASSIFIER

    def __init__(
        self,
        cardinalities: list[int],
        num_numbers: int,
        num_classes: int,
        layers: int = 3,
        width: int | None = None,
        learning_rate: float = 1e-4,
    ) -> None:
        from rtdl_revisiting_models import FTTransformer

        super().__init__(num_classes, learning_rate)
        if not 1 <= layers <= 6 or (width is not None and (width < 8 or width % 8)):
            raise ValueError("layers must be 1 to 6, and width a multiple of 8")
        shape = FTTransformer.get_default_kwargs(layers) | ({"d_block": width} if width else {})
        self.transformer = FTTransformer(
            n_cont_features=num_numbers, cat_cardinalities=cardinalities, d_out=num_classes, **shape
        )

    def forward(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        """Return the logits. Classes that a sample does not allow get -1e4."""
        numbers = inputs["numbers"] if inputs["numbers"].shape[1] else None
        logits = self.transformer(numbers, inputs["categories"])
        return logits.masked_fill(~inputs["allowed"], -1e4)
