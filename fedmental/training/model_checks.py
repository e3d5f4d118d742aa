"""Before training, find the layers and losses that a setting cannot serve, and say what to do."""

import logging
import warnings
from inspect import isfunction

import torch
from lightning import LightningModule
from torch.nn.modules.batchnorm import _BatchNorm

from fedmental.errors import InputError, is_out_of_memory
from fedmental.features.examples import Examples
from fedmental.metrics.answering import logits_of
from fedmental.privacy.mechanism import mechanism_of
from fedmental.training.class_weights import acting_weights
from fedmental.training.state import Snapshot, names_used, own_classes, trainable
from fedmental.training.task import Task
from fedmental.training.trainers import loss_of
from lightning_modules import Classifier
from lightning_modules.traits import traits_of

log = logging.getLogger(__name__)


def check_model(task: Task) -> None:
    """Refuse or warn of a model that cannot train correctly on one user at a time."""
    config = task.config
    if traits_of(task.model).trains_on_one_example:
        return
    if config.setting != "federated" and not mechanism_of(config).noises_updates:
        return
    if mechanism_of(config).sites_train_batches and task.validation is not None:
        return  # A simulated site has whole batches, and keeps BatchNorm's statistics.
    norms = batch_norms(task.model)
    # A trial step may have side effects, so it is only for a loss that could be normalised by hand.
    own_loss = type(task.model).training_step is not Classifier.training_step
    own_loss = own_loss and _has_own_reduction(task.model)
    if task.validation is not None and task.validation.is_plain and (norms or own_loss):
        with torch.random.fork_rng():
            copy = task.build_model()
            Snapshot(copy, private=False).restore()  # So that it shares no class's container.
            if norms:
                _check_batch_of_one(copy, task.validation, norms[0])
            if own_loss:
                _check_loss(copy, task.validation)
    if norms:
        log.warning(
            "The layer `%s` is a BatchNorm, whose running statistics are reset for each client and "
            "never learnt. LayerNorm or GroupNorm would serve better.",
            norms[0],
        )


def check_logits(task: Task) -> None:
    """Raise InputError unless a model of plain inputs gives one logit a class."""
    config, examples = task.config, task.validation
    if examples is None or not examples.is_plain:
        return
    name, kind = config.model.class_path, config.features.kind
    remedy = f"forward(inputs) must turn {kind} into one logit a class for each user"
    try:
        shape = logits_of(task.model, examples.inputs, config.trainer, users=1).shape
    except Exception as error:  # The model may be anyone's code.
        if is_out_of_memory(error):
            raise
        raise InputError(f"{name}: {error!r}. {remedy}.") from error
    if shape != (1, task.model_arguments["num_classes"]):
        raise InputError(f"{name}: gave the shape {tuple(shape)}. {remedy}.")


def _has_own_reduction(model: LightningModule) -> bool:
    """Return whether the model's code seems to reduce per-example losses by hand."""
    methods = [m for owner in own_classes(model) for m in vars(owner).values() if isfunction(m)]
    unreduced = any("none" in method.__code__.co_consts for method in methods)
    return unreduced or not names_used(model).isdisjoint({"log_softmax", "logsumexp"})


def batch_norms(model: torch.nn.Module) -> list[str]:
    """Return the names of the model's BatchNorm layers."""
    return [name for name, layer in model.named_modules() if isinstance(layer, _BatchNorm)]


def _check_batch_of_one(model: LightningModule, examples: Examples, layer: str) -> None:
    try:
        model.train()(examples.inputs.take([0]))
    except ValueError as error:
        raise InputError(
            f"{type(model).__name__}: the layer `{layer}` is a BatchNorm, which cannot train on "
            "one user at a time. Replace it with LayerNorm or GroupNorm."
        ) from error


def _check_loss(model: LightningModule, examples: Examples) -> None:
    """Warn if the loss treats a batch otherwise than each example alone.

    On random inputs, two users' gradients together should point as their sum apart does.
    """
    like = examples.inputs.take([0])
    if not (isinstance(like, torch.Tensor) and like.is_floating_point()):
        return
    inputs = torch.nn.functional.normalize(torch.randn(2, *like.shape[1:]), dim=-1)
    labels = torch.arange(2)
    model.eval()

    def gradient(rows: slice) -> torch.Tensor:
        with acting_weights(model, private=False), warnings.catch_warnings(action="ignore"):
            loss = loss_of(model.training_step((inputs[rows], labels[rows]), 0))
        parts = torch.autograd.grad(loss, trainable(model), materialize_grads=True)
        return torch.cat([part.to_dense().ravel() for part in parts])

    try:
        together = gradient(slice(2))
        apart = gradient(slice(1)) + gradient(slice(1, 2))
    except Exception:  # It may need a Trainer, and training itself will report a real fault.
        return
    if together.any() and torch.cosine_similarity(together, apart, dim=0) < 0.999:
        log.warning(
            "%s: its loss treats a batch otherwise than each example alone, and here a batch is "
            "one user. If it divides by the batch's class weights, they cancel and do nothing: "
            "divide by a constant instead.",
            type(model).__name__,
        )
