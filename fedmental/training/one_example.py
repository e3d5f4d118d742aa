"""Make class weights act on a batch of one.

torch divides a weighted loss by the batch's total weight, which for one example cancels it.
"""

import logging
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.nn import functional

from fedmental.training.state import is_shipped

log = logging.getLogger(__name__)


class _ActingWeights(torch.overrides.TorchFunctionMode):
    """Divides by the weights' harmonic mean instead.

    For weights that balance the classes, that is the mean weight of pooled people.
    """

    def __init__(self, private: bool) -> None:
        super().__init__()
        self._must_warn = private

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in (functional.cross_entropy, functional.nll_loss):
            return func(*args, **kwargs)
        weight = kwargs.get("weight")
        target = args[1]
        is_one_label = target.numel() == 1 and not target.is_floating_point()
        if weight is None or kwargs.get("reduction") != "mean" or not is_one_label:
            return func(*args, **kwargs)
        if self._must_warn:
            self._must_warn = False
            log.warning(
                "Class weights act only until an update reaches --privacy.clip_norm: past it, "
                "every user counts the same."
            )
        return func(*args, **kwargs | {"reduction": "sum"}) * (1 / weight[weight > 0]).mean()


def acting_weights(model: torch.nn.Module, private: bool) -> AbstractContextManager[Any]:
    """A context for `training_step` on one user. It can be entered again and again."""
    return nullcontext() if is_shipped(model) else _ActingWeights(private)
