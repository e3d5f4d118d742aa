"""What the language models share: their validation, test and prediction steps."""

from collections.abc import Collection
from typing import Any

import torch
from lightning import LightningModule

from lightning_modules.segments import IGNORED, PADDING, PROMPT, answer_loss, predicting
from lightning_modules.trunk import Trunk

Tokens = dict[str, torch.Tensor]

_MAX_TOKENS = 12


class AnsweringModel(LightningModule):
    """The base class of models that answer prompts.

    A subclass's `forward` gives the logits of answers' tokens, and `generate` whole answers.
    """

    trunk: Trunk

    def generate(
        self, inputs: Tokens, stop_ids: Collection[int], max_tokens: int
    ) -> list[list[int]]:
        """Return each prompt's greedy answer as tokens, up to a stop or `max_tokens`."""
        raise NotImplementedError

    def answer_logits(self, inputs: Tokens) -> torch.Tensor:
        """Return the logits of the answers in a batch, as the model is run in use."""
        return self(inputs)

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        self._log_scores(batch, "validation")

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self._log_scores(batch, "test")

    def predict_step(self, batch: Any, batch_idx: int) -> list[list[int]]:
        """Each prompt's greedy answer, as tokens. Answers that the batch holds are not read.

        The inputs may give `stop_ids` and `max_tokens`. Otherwise an answer ends with the
        checkpoint's end-of-text token, or after 12 tokens.
        """
        inputs = batch[0]
        is_prompt = inputs["segments"] == PROMPT
        width = int(is_prompt.sum(dim=1).max())
        prompts = {
            "input_ids": inputs["input_ids"].masked_fill(~is_prompt, 0)[:, :width],
            "segments": inputs["segments"].masked_fill(~is_prompt, PADDING)[:, :width],
        }
        stops = inputs.get("stop_ids", self.trunk.body.config.eos_token_id)
        stop_ids = [] if stops is None else torch.as_tensor(stops).ravel().tolist()
        return self.generate(prompts, stop_ids, int(inputs.get("max_tokens", _MAX_TOKENS)))

    def _log_scores(self, batch: Any, side: str) -> None:
        inputs, labels = batch[:2]
        logits = self(inputs)
        targets = labels[predicting(inputs["segments"])]
        is_scored = targets != IGNORED
        is_right = logits.argmax(dim=-1) == targets
        scores = {
            f"{side}_loss": answer_loss(logits, inputs["segments"], labels),
            f"{side}_token_accuracy": is_right[is_scored].float().mean(),
        }
        # Weighted by tokens, so that the scores do not depend on the batch size.
        self.log_dict(scores, batch_size=int(is_scored.sum()), sync_dist=True)
