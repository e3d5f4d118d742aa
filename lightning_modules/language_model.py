"""A LoRA LLaMA in one piece, for prompting and for centralized and federated fine-tuning."""

from collections.abc import Collection
from typing import Any

import torch

from lightning_modules.adapters import adam
from lightning_modules.answering import AnsweringModel, Tokens
from lightning_modules.checkpoints import WeightType, load_language_model
from lightning_modules.decoding import Decoding, greedy
from lightning_modules.metrics import log_train_loss
from lightning_modules.reloading import save_arguments
from lightning_modules.segments import answer_loss
from lightning_modules.traits import PLAIN_MODEL
from lightning_modules.trunk import Trunk


class LoraLanguageModel(AnsweringModel):
    """Learns answers to prompts. Inputs are `input_ids` and `segments`: see `segments.py`.

    Args:
        checkpoint: A LLaMA-family model's Hugging Face name or folder.
        lora_rank: The rank of each adapter; 0 leaves the pretrained model as it is.
        lora_alpha: Adapters are scaled by alpha over rank.
        freeze_a: Train B alone, so that the mean of clients' adapters is the mean of their effects.
        learning_rate: Adam's.
        linear_decay: Lower the learning rate to zero over the Trainer's steps.
        weights: How the frozen weights are held.
        gradient_checkpointing: Recompute activations, to save memory.
    """

    training_traits = PLAIN_MODEL

    def __init__(
        self,
        checkpoint: str,
        lora_rank: int = 16,
        lora_alpha: int = 32,
        freeze_a: bool = False,
        learning_rate: float = 2e-4,
        linear_decay: bool = False,
        weights: WeightType = "float32",
        gradient_checkpointing: bool = False,
    ) -> None:
        super().__init__()
        if not (learning_rate > 0 and lora_rank >= 0):
            raise ValueError("learning_rate must be above 0, and lora_rank at least 0")
        save_arguments(self)
        self.learning_rate = learning_rate
        self.linear_decay = linear_decay
        whole = load_language_model(checkpoint, weights)
        self.embedding = whole.get_input_embeddings()
        self.trunk = Trunk(whole, lora_rank, lora_alpha, freeze_a, gradient_checkpointing)
        self.train()

    def forward(self, inputs: Tokens) -> torch.Tensor:
        """Return the logits at the positions that predict an answer's tokens."""
        return self.trunk(self.embedding(inputs["input_ids"]), inputs["segments"])

    def training_step(self, batch: tuple[Tokens, torch.Tensor], batch_idx: int) -> torch.Tensor:
        inputs, labels = batch
        loss = answer_loss(self(inputs), inputs["segments"], labels)
        log_train_loss(self, loss, len(labels))
        return loss

    def configure_optimizers(self) -> Any:
        optimizer = adam(self.parameters(), self.learning_rate)
        if not self.linear_decay:
            return optimizer
        steps = int(self.trainer.estimated_stepping_batches)
        decay = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": decay, "interval": "step"}}

    @torch.no_grad()
    def generate(
        self, inputs: Tokens, stop_ids: Collection[int], max_tokens: int
    ) -> list[list[int]]:
        """Return each prompt's greedy answer, as tokens."""
        decoding = Decoding(self.trunk)
        first = decoding.start(self.embedding(inputs["input_ids"]), inputs["segments"])
        return greedy(
            first, lambda last: decoding.advance(self.embedding(last)), stop_ids, max_tokens
        )
