"""A pretrained text encoder under a fresh linear head.

This is the transformer set-up of the FedMental paper, section 3.3.
"""

from typing import Any, Literal

import torch

from lightning_modules.adapters import add_adapters
from lightning_modules.classifier import Classifier, OptimizerName
from lightning_modules.pretrained import load_encoder, pooled_states
from lightning_modules.traits import PLAIN_CLASSIFIER


class EncoderClassifier(Classifier):
    """Classifies a user from `input_ids` and `attention_mask` of shape (users, chunks, tokens).

    Args:
        encoder: A Hugging Face model name or a folder.
        tuning: Train every weight (`full`), or `lora` adapters on the linear layers.
        lora_rank: The rank of each adapter.
        lora_alpha: Adapters are scaled by alpha over rank.
        freeze_a: Train each adapter's B alone: fewer weights to noise, and no product of noises.
        dropout: Dropout before the head.
        gradient_checkpointing: Recompute each layer's activations, to save memory.
    """

    training_traits = PLAIN_CLASSIFIER
    head_scale = 1.0

    def __init__(
        self,
        encoder: str,
        num_classes: int,
        tuning: Literal["full", "lora"] = "full",
        lora_rank: int = 8,
        lora_alpha: int = 16,
        freeze_a: bool = False,
        dropout: float = 0.1,
        learning_rate: float = 4e-5,
        optimizer: OptimizerName = "adam",
        weight_decay: float = 0.0,
        gradient_checkpointing: bool = False,
    ) -> None:
        super().__init__(num_classes, learning_rate, optimizer, weight_decay)
        self.encoder: Any = load_encoder(encoder)
        width = self.encoder.config.hidden_size
        if gradient_checkpointing:
            # The reentrant kind gives adapters no gradient when the embedding is frozen.
            self.encoder.gradient_checkpointing_enable({"use_reentrant": False})
            self.encoder.disable_input_require_grads()
        if tuning == "lora":
            add_adapters(self.encoder, "all-linear", lora_rank, lora_alpha, freeze_a)
        elif freeze_a:
            raise ValueError("freeze_a needs lora tuning")
        self.dropout = torch.nn.Dropout(dropout)
        self.head = torch.nn.Linear(width, num_classes)
        # `from_pretrained` leaves dropout off, and a Trainer keeps the mode that it finds.
        self.train()

    def forward(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        """Return each user's logits, from the mean state of all their tokens."""
        pooled = pooled_states(self.encoder, inputs["input_ids"], inputs["attention_mask"])
        return self.head(self.dropout(pooled)) * self.head_scale


class HeadFirstEncoder(EncoderClassifier):
    """An `EncoderClassifier` whose head starts at zero and learns faster than the encoder.

    A random head sends noise into the pretrained weights (Kumar et al. 2022). One that starts at
    zero sends nothing until it has learnt something. Its logits are multiplied by `head_scale`,
    which under Adam is a higher learning rate, also when Adam runs on a server.

    Args:
        head_scale: How many times faster the head learns.
    """

    training_traits = PLAIN_CLASSIFIER

    def __init__(
        self, encoder: str, num_classes: int, head_scale: float = 10.0, **kwargs: Any
    ) -> None:
        super().__init__(encoder, num_classes, **kwargs)
        if head_scale <= 0:
            raise ValueError("head_scale must be above 0")
        self.head_scale = head_scale
        torch.nn.init.zeros_(self.head.weight)
        torch.nn.init.zeros_(self.head.bias)
