"""Which loop can train a client: a block at once, a plain loop, or only a Lightning Trainer."""

import torch
from lightning import LightningModule
from lightning.pytorch.core.hooks import DataHooks, ModelHooks

from fedmental.config.settings import Config
from fedmental.training.state import names_used

_ELEMENTWISE = (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW)

# What a Trainer calls while fitting, and the plain loop does not.
_TRAINER_HOOKS = [
    *(
        name
        for name in (*vars(ModelHooks), *vars(DataHooks))
        if not name.startswith("_")
        and not any(word in name for word in ("validation", "test", "predict", "dataloader"))
    ),
    "backward",
    "configure_callbacks",
    "configure_gradient_clipping",
    "optimizer_step",
    "optimizer_zero_grad",
]
# Without a Trainer these raise or, worse, stay at zero.
_TRAINER_ATTRIBUTES = {"trainer", "current_epoch", "global_step", "optimizers", "lr_schedulers"}


def why_a_trainer(model: LightningModule, config: Config) -> str | None:
    if not model.automatic_optimization:
        return "optimises manually"
    if config.trainer.accumulate_grad_batches > 1 and (
        config.task == "surveys" or config.sites_train_batches
    ):
        return "accumulates gradients"
    for hook in _TRAINER_HOOKS:
        if getattr(type(model), hook) is not getattr(LightningModule, hook):
            return f"defines {hook}"
    used = _TRAINER_ATTRIBUTES & names_used(model)
    if used:
        return f"uses self.{min(used)}"
    try:
        optimizer = model.configure_optimizers()
    except RuntimeError:
        return "asks the Trainer for its optimiser's settings"
    if not isinstance(optimizer, torch.optim.Optimizer) or isinstance(optimizer, torch.optim.LBFGS):
        return "configures more than one plain optimiser"
    return None


def why_not_batched(model: LightningModule, config: Config) -> str | None:
    if config.trainer.precision != "32-true":
        return "runs in mixed precision"
    if config.trainer.gradient_clip_val:
        return "has its gradients clipped"
    if any(True for _ in model.buffers()):
        return "has buffers"
    if type(model.configure_optimizers()) not in _ELEMENTWISE:
        return "uses neither SGD nor Adam"
    return None
