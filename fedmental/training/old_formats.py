"""Let runs of format 1 resume and repeat, so that the rest of training knows only today's format.

`fedmental.config.old_formats` does the same for configs and results, without torch.
"""

from collections.abc import Sequence
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import LambdaCallback

from fedmental.config.settings import Config
from fedmental.training.state import trainable


def upgrade_checkpoint(
    state: dict[str, Any], model: torch.nn.Module, tensors: Sequence[torch.Tensor]
) -> dict[str, Any]:
    """Return a `Monitor`'s stored state in today's layout, which is left as it is.

    `tensors` are those of the model that a checkpoint holds today.
    """

    def with_frozen_weights(values: list[torch.Tensor]) -> list[torch.Tensor]:
        if len(values) >= len(tensors):
            return values
        # Format 1 left out every frozen weight, so those keep the values that they have.
        stored = dict(zip([*trainable(model), *model.buffers()], values, strict=True))
        return [stored.get(tensor, tensor.detach()) for tensor in tensors]

    training = state["training"]
    if "rounds_done" in training:  # A federated run stored its strategy's state at the top.
        training = {"strategy": training, "stopped": training["stopped"]}
    *best_so_far, best_weights = state["best"]
    return state | {
        "settled": state.get("settled", {}),
        "best": [*best_so_far, with_frozen_weights(best_weights)],
        "latest": with_frozen_weights(state["latest"]),
        "training": training,
    }


def split_resume_callbacks(resumed: dict[str, Any]) -> list[Callback]:
    """Return a callback that loads the trunk's optimiser, if a format 1 split server stored it.

    That server stored no other optimiser and no generator, so its state has no layout of today's.
    """

    def load(trainer: Trainer, model: LightningModule) -> None:
        trainer.optimizers[0].load_state_dict(resumed["optimiser"])

    return [LambdaCallback(on_train_start=load)] if "optimiser" in resumed else []


def seeds_each_user(config: Config) -> bool:
    """Return whether DP-SGD seeds each user's dropout separately.

    Format 1 drew all users' dropout from one stream. Its runs have the stratified partition, and
    those with seeded noise must repeat.
    """
    return config.data.partition == "keyed" or config.privacy.is_secret


def keep_attention(model: torch.nn.Module, config: Config) -> None:
    """Before format 3, a Longformer had no global attention, so its stored weights expect none."""
    if config.format < 3:
        for part in model.modules():
            if type(part).__name__ == "LongformerModel":
                part.uses_global_attention = False  # type: ignore[assignment]
