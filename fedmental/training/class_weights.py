"""Weigh a rare class up in a classifier's loss, also in a batch of one.

torch divides a weighted loss by the batch's total weight, which for one example cancels it.
"""

import logging
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from torch.nn import functional

from fedmental.errors import InputError
from fedmental.metrics.calibration import has_rare_class
from fedmental.metrics.decision import Array
from fedmental.privacy.planning import Counting
from fedmental.training.task import Task
from lightning_modules import CentredClassifier, Classifier
from lightning_modules.traits import traits_of
from strategies import PrivacyPlan

log = logging.getLogger(__name__)


class _ActingWeights(torch.overrides.TorchFunctionMode):
    """Divides a weighted loss on one example by the weights' harmonic mean.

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
    """Return a reusable context in which class weights act on a batch of one user."""
    return nullcontext() if traits_of(model).trains_on_one_example else _ActingWeights(private)


_LEAST_NOISY_SHARE = 0.1  # Of an even share. A noisy count can be anything, even below zero.


def takes_class_weights(model: LightningModule) -> bool:
    """Return whether the model trains with our loss, which reads `class_weights`."""
    return type(model).training_step in (Classifier.training_step, CentredClassifier.training_step)


def class_counting(task: Task) -> Counting:
    """Return whether a private run must pay for a noisy count to balance the classes."""
    asked = task.config.trainer.class_weights
    if not takes_class_weights(task.model):
        return "never"
    if asked == "balanced":
        return "always"
    return "if useful" if asked == "auto" and task.class_counts else "never"


def class_weights(task: Task, plan: PrivacyPlan | None) -> list[float] | None:
    """Return a loss weight for each of the model's classes, or None for equal weights.

    With a `plan`, the weights come from noisy counts.
    """
    asked = task.config.trainer.class_weights
    counts = task.class_counts
    if asked == "none":
        return None
    if not takes_class_weights(task.model):
        if asked != "auto":
            log.warning("--trainer.class_weights does nothing: the model has a loss of its own.")
        return None
    if isinstance(asked, list):
        if len(asked) != (classes := task.model_arguments["num_classes"]):
            raise InputError(
                f"--trainer.class_weights has {len(asked)} weights, and the model {classes} "
                "classes. Give one for each, in the order that `fedmental inspect` lists them."
            )
        return asked
    if counts is None:
        if asked == "balanced":
            raise InputError(
                "--trainer.class_weights is balanced, but the sites keep their counts of each "
                "class to themselves. Give the weights as a list."
            )
        return None
    if plan:
        if not plan.count_multiplier:
            return None
        stops = np.cumsum([len(own) for own in counts])
        noisy = np.split(plan.noisy_counts(np.concatenate(counts)), stops[:-1])
        counts = list(map(_plausible, noisy))
    weigh = _weighed_down if plan else _balanced
    wanted = [asked == "balanced" or has_rare_class(own) for own in counts]
    if not any(wanted):
        return None
    parts = [
        weigh(own) if is_wanted else np.ones(len(own))
        for own, is_wanted in zip(counts, wanted, strict=True)
    ]
    return np.concatenate(parts).tolist()


def set_class_weights(model: LightningModule, weights: list[float] | None) -> None:
    """Give the weights to a `Classifier`'s loss. Other models are left as they are."""
    if isinstance(model, Classifier) and weights:
        model.class_weights = torch.tensor(weights, device=model.device)


def _balanced(counts: Array) -> Array:
    """Return scikit-learn's balanced weights: classes weigh the same, and the mean person 1."""
    return counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)


def _weighed_down(counts: Array) -> Array:
    """Return balanced weights of at most 1, since clipping would undo a larger one."""
    return counts.min() / counts


def _plausible(noisy_counts: Array) -> Array:
    return np.maximum(noisy_counts, _LEAST_NOISY_SHARE * max(noisy_counts.mean(), 1.0))
