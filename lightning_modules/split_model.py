"""Split learning of a LoRA LLaMA: light clients that take turns at one server's trunk.

It follows "LLM-Based Schema-Aware Split Learning for Privacy-Preserving Mental Distress Prediction
Across Heterogeneous Surveys".
"""

import copy
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import torch

from lightning_modules.adapters import adam
from lightning_modules.answering import AnsweringModel, Tokens
from lightning_modules.boundary import Boundary
from lightning_modules.checkpoints import WeightType, drop_first_layers, load_language_model
from lightning_modules.metrics import log_train_loss
from lightning_modules.reloading import save_arguments
from lightning_modules.split_client import Head, LabelHolder, load_client, set_rate
from lightning_modules.split_server import SplitServer
from lightning_modules.traits import PLAIN_MODEL
from lightning_modules.trunk import Trunk


class SplitLanguageModel(AnsweringModel):
    """Trains clients' embeddings and a server's trunk across a boundary.

    A batch is `(inputs, labels, client)`, and `inputs` are as for `LoraLanguageModel`.

    Each client trains its own copy of the client part. After every epoch the copies are averaged,
    weighted by samples, into `client`, which is the one that answers. A batch of
    `(inputs, labels)` is the first client's.

    Args:
        checkpoint: A LLaMA-family model's Hugging Face name or folder.
        num_clients: How many institutions take turns.
        label_holder: Who computes the loss.
        lora_rank: The rank of each adapter, the embedding's included.
        lora_alpha: Adapters are scaled by alpha over rank.
        head_width: The width of the client's two-layer head.
        learning_rate: Adam's, for the transformer's layers.
        client_learning_rate: Adam's, for a client's embedding and head; null takes the same.
        linear_decay: Lower both learning rates to zero over the Trainer's steps.
        weights: How the frozen weights are held.
        gradient_checkpointing: Recompute the trunk's activations, to save memory.
        client_layers: How many transformer layers a client holds. 0 is the paper's cut.
        head: Your own class for the client's last step: see docs/how-to/split.md.
    """

    training_traits = replace(PLAIN_MODEL, keeps_only_weights=False)  # It has working copies.

    def __init__(
        self,
        checkpoint: str,
        num_clients: int = 1,
        label_holder: LabelHolder = "server",
        lora_rank: int = 16,
        lora_alpha: int = 32,
        head_width: int = 256,
        learning_rate: float = 2e-4,
        client_learning_rate: float | None = None,
        linear_decay: bool = False,
        weights: WeightType = "float32",
        gradient_checkpointing: bool = False,
        client_layers: int = 0,
        head: Head = None,
    ) -> None:
        super().__init__()
        client_rate = learning_rate if client_learning_rate is None else client_learning_rate
        if not all(size > 0 for size in (learning_rate, client_rate, lora_rank, head_width)):
            raise ValueError("learning rates, lora_rank and head_width must be above 0")
        self.automatic_optimization = False
        save_arguments(self)
        self.label_holder = label_holder
        self.linear_decay = linear_decay
        self.rates = [learning_rate] + [client_rate] * num_clients
        whole = load_language_model(checkpoint, weights)
        drop_first_layers(whole.model, client_layers)
        self.trunk = Trunk(whole, lora_rank, lora_alpha, False, gradient_checkpointing)
        self.client = load_client(
            checkpoint, lora_rank, lora_alpha, head_width, client_layers, head, weights
        )
        # Frozen weights are shared. The copies are working state, and stay out of `state_dict`.
        frozen = {id(one): one for one in self.client.parameters() if not one.requires_grad}
        self.copies = [copy.deepcopy(self.client, dict(frozen)) for _ in range(num_clients)]
        self._samples = [0] * num_clients
        self._is_averaged = True
        server = SplitServer(self.trunk, lambda: self._step(0))
        self.boundary = Boundary(server.answer)
        self.answering_boundary = Boundary(server.answer)
        self.train()

    def forward(self, inputs: Tokens) -> torch.Tensor:
        """Return the logits without crossing the boundary, and so without noise."""
        return self.trunk(self.client.forward(*self.client.arguments(inputs)), inputs["segments"])

    def configure_optimizers(self) -> list[torch.optim.Adam]:
        """Return one Adam for the trunk, then one for each client."""
        trunk_rate, *rates = self.rates
        clients = zip(self.copies, rates, strict=True)
        own = [part.to(self.device).optimizer(rate, trunk_rate) for part, rate in clients]
        return [adam(self.trunk.parameters(), trunk_rate), *own]

    def on_train_start(self) -> None:
        self._steps_done = self.current_epoch * self.trainer.num_training_batches
        self._hand_out_client()  # A Trainer that resumes within an epoch does not start it again.

    def on_train_epoch_start(self) -> None:
        self._hand_out_client()
        for part in self.copies:
            part.begin_epoch(self.current_epoch)

    def on_validation_start(self) -> None:
        if not self._is_averaged:
            self._average_clients()

    def on_train_epoch_end(self) -> None:
        # A limit on steps or time can end an epoch before its last batch.
        if not self._is_averaged:
            self._average_clients()

    def _hand_out_client(self) -> None:
        self._samples = [0] * len(self.copies)
        with torch.no_grad():
            for shared, *copies in self._client_weights():
                for weight in copies:
                    weight.copy_(shared)

    def training_step(self, batch: Any, batch_idx: int) -> Any:
        """Take one client's turn: a step of the trunk and of that client."""
        inputs, labels = batch[:2]
        client = int(batch[2]) if len(batch) > 2 else 0
        loss = self.copies[client].backpropagate(self.boundary, inputs, labels, self.label_holder)
        self._step(1 + client)
        self._samples[client] += len(labels)
        self._steps_done += 1
        self._is_averaged = False
        if loss is not None:  # A client on another machine may keep it to itself.
            log_train_loss(self, loss, len(labels))
        # Callbacks' hooks run before `on_train_epoch_end`, and need the average.
        if self.trainer.is_last_batch:
            self._average_clients()
        return loss

    def generate(
        self, inputs: Tokens, stop_ids: Collection[int], max_tokens: int
    ) -> list[list[int]]:
        """Return each prompt's greedy answer, from the averaged client."""
        return self.client.generate(self.answering_boundary, inputs, stop_ids, max_tokens)

    def answer_logits(self, inputs: Tokens) -> torch.Tensor:
        """Return the answers' logits from across the boundary, with any noise that it has."""
        activations = self.client(*self.client.arguments(inputs))
        reply = self.answering_boundary.ask(
            "score", activations=activations, segments=inputs["segments"]
        )
        return reply["logits"]

    def rate_of(self, part: int) -> float:
        """Return a part's learning rate now. Part 0 is the trunk; clients follow."""
        if not self.linear_decay:
            return self.trainer.optimizers[part].param_groups[0]["lr"]
        return self.rates[part] * (1 - self._steps_done / self.trainer.estimated_stepping_batches)

    def _step(self, part: int) -> None:
        optimizer = self.trainer.optimizers[part]
        if self.linear_decay:
            set_rate(optimizer, self.rate_of(part))
        if part == 0:
            # Through Lightning's wrapper, so that `global_step` counts batches, once each.
            self.optimizers()[0].step()  # type: ignore[index]
        else:
            optimizer.step()
        optimizer.zero_grad()

    @torch.no_grad()
    def _average_clients(self) -> None:
        """Set `client` to the copies' mean, weighted by their samples."""
        counted = [
            samples * part.end_epoch(self.current_epoch)
            for samples, part in zip(self._samples, self.copies, strict=True)
        ]
        shares = torch.tensor(counted, device=self.device) / sum(counted)
        # In bfloat16, the rounding would be as large as what an epoch has learnt.
        with torch.autocast(self.device.type, enabled=False):
            for shared, *copies in self._client_weights():
                stacked = torch.stack(copies, dim=-1)
                if not shared.is_floating_point():
                    shared.copy_(copies[0])
                elif shared.requires_grad or (stacked != shared[..., None]).any():
                    shared.copy_(stacked @ shares.to(shared.dtype))
        self._is_averaged = True

    def _client_weights(self) -> list[tuple[torch.Tensor, ...]]:
        return list(
            zip(*(one.shared_tensors() for one in (self.client, *self.copies)), strict=True)
        )
