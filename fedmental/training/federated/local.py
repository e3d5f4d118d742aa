"""Train each client, alone, from the global weights, by the fastest loop that suits the model."""

import json
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import update_wrapper
from types import MappingProxyType
from typing import Any

import torch
from lightning import LightningModule
from lightning.fabric.utilities import move_data_to_device
from lightning.pytorch.core.hooks import DataHooks, ModelHooks
from torch.utils.data import DataLoader

from fedmental.config.settings import Config, TrainerSettings
from fedmental.features.examples import Examples
from fedmental.privacy.mechanism import mechanism_of
from fedmental.system.hardware import autocast
from fedmental.system.patching import overriding
from fedmental.training.class_weights import acting_weights, set_class_weights
from fedmental.training.federated.batched import FUSED, BatchedTrainer
from fedmental.training.federated.factored_updates import FactoredUpdates
from fedmental.training.federated.gradient_terms import GradientTerms
from fedmental.training.federated.own_weights import staying_names
from fedmental.training.federated.running_sum import Updates
from fedmental.training.federated.schedules import RoundOfSchedule, Stored
from fedmental.training.federated.sparse_sgd import (
    USERS_IN_A_BLOCK,
    sparse_sgd_updates,
    suits_sparse_sgd,
)
from fedmental.training.plugins import as_callbacks, configured_client_callbacks, joins_in_training
from fedmental.training.state import Snapshot, names_used, overwrite, trainable
from fedmental.training.trainers import (
    Means,
    TrainLoss,
    capturing,
    loss_of,
    numbers,
    quiet_lightning,
    quiet_trainer,
    skip_to,
    step_options,
)
from strategies import Instructions
from strategies.client_rules import Training
from strategies.messages import TRAIN_LOSS
from strategies.randomness import Vector

_ELEMENTWISE = (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW)
_PLAIN_VECTORS = ("ngrams", "embeddings", "markers")  # The features that `vmap` can map over.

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


def why_a_trainer(model: LightningModule) -> str | None:
    """Return why the model needs a Lightning Trainer, or None if a plain loop will do."""
    if not model.automatic_optimization:
        return "optimises manually"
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


def why_not_batched(model: LightningModule, hardware: TrainerSettings) -> str | None:
    """Return why users must train one by one, or None if a block can train at once."""
    if hardware.precision != "32-true":
        return "runs in mixed precision"
    if hardware.gradient_clip_val:
        return "has its gradients clipped"
    if any(True for _ in model.buffers()):
        return "has buffers"
    if type(model.configure_optimizers()) not in _ELEMENTWISE:
        return "uses neither SGD nor Adam"
    return None


log = logging.getLogger(__name__)

_NOTHING = MappingProxyType[str, torch.Tensor]({})
_ONE_BY_ONE = "Users train one by one, which is slower: the model %s."
_WITH_TRAINERS = "Each user gets a Lightning Trainer, which is slower: the model %s."
_THAWED = (
    "The model unfreezes weights while a client trains. Only those that were trainable at the "
    "start travel, so the others are reset for each client and never learn."
)


@dataclass
class Round:
    """What a node's clients share in one round. `logged` adds up their means of what they log."""

    start: list[torch.Tensor]
    asked: Instructions
    seed_of: Callable[[int], int]
    logged: Counter[str] = field(default_factory=Counter)


class LocalTrainer:
    """Trains clients in turn on one model.

    Each client gets the model fully reset, a fresh optimiser and their own seed.
    """

    def __init__(self, model: LightningModule, config: Config) -> None:
        self._model = model.to(config.trainer.device)
        self._config = config
        self._hardware = config.trainer
        self._epochs = config.federation.local_epochs
        self._weights = trainable(model)
        self.names = [name for name, one in model.named_parameters() if one.requires_grad]
        self.staying = staying_names(model, config)
        self._has_batch_norm = any(name.endswith("running_mean") for name in self.staying)
        # Once it has freed a block this large, glibc reuses smaller ones and stops unmapping them.
        torch.empty(30 * 2**20, dtype=torch.uint8)
        # The round's first weights and a client's update stay on the model's device.
        self._start = [torch.empty_like(weight) for weight in self._weights]
        self._loaded: Round | None = None
        sizes = [weight.numel() for weight in self._weights]
        self._moves = torch.empty(sum(sizes), device=self._hardware.device)
        parts = zip(self._moves.split(sizes), self._weights, strict=True)
        self._moves_by_weight = [part.view_as(weight) for part, weight in parts]
        private = mechanism_of(config).noises_updates
        self._pristine = Snapshot(model, private)
        self._acting_weights = acting_weights(model, private)
        self._schedules: dict[Any, Stored] = {}
        self._said: set[str] = set()
        self._has_callbacks = bool(configured_client_callbacks(config))

        self._use_trainer = config.federation.client_loop == "trainer" or self._has_callbacks
        reason = None if self._use_trainer else why_a_trainer(model)
        if reason:
            log.info(_WITH_TRAINERS, reason)
            self._use_trainer = True
        self._batched: BatchedTrainer | None = None
        if not self._use_trainer and config.features.kind in _PLAIN_VECTORS:
            reason = why_not_batched(model, self._hardware)
            if reason:
                log.info(_ONE_BY_ONE, reason)
            else:
                self._batched = BatchedTrainer(model, self._epochs, self._hardware.device)

    def updates(
        self, round_: Round, examples: Examples, users: Sequence[int]
    ) -> Iterator[Updates | Exception]:
        """Yield the users' updates in order and in blocks, or a failed user's error."""
        if (
            self._batched
            and examples.groups is None
            and suits_sparse_sgd(self._model)
            and examples.sparse_rows is not None
        ):
            return self._sparse_updates(self._batched, round_, examples, users)
        return self._whole_updates(round_, examples, users)

    def _sparse_updates(
        self, batched: BatchedTrainer, round_: Round, examples: Examples, users: Sequence[int]
    ) -> Iterator[FactoredUpdates]:
        """Yield blocks of updates from the linear model's sparse SGD."""
        assert examples.sparse_rows is not None
        self._reset(round_)
        for first in range(0, len(users), USERS_IN_A_BLOCK):
            block = list(users[first : first + USERS_IN_A_BLOCK])
            inputs = examples.sparse_rows[block]
            updates, logged = sparse_sgd_updates(
                batched, round_.start, inputs, examples.labels[block], round_.asked.proximal_mu
            )
            round_.logged.update(logged)
            yield updates

    def _whole_updates(
        self, round_: Round, examples: Examples, users: Sequence[int]
    ) -> Iterator[torch.Tensor | Exception]:
        """Yield dense updates: in blocks while `vmap` works, then one by one."""
        with quiet_lightning():
            done = 0
            while self._batched and examples.groups is None and done < len(users):
                block = users[done : done + self._batched.block_size]
                self._reset(round_)
                try:
                    with self._acting_weights:
                        rows, logged = self._batched.updates(
                            self._start, examples[block], round_.asked.proximal_mu
                        )
                except Exception:  # The model may be anyone's code.
                    log.info(_ONE_BY_ONE, "has a step that vmap cannot run, such as dropout")
                    self._batched = None
                else:
                    done += len(block)
                    round_.logged.update(logged)
                    yield rows
            for user in users[done:]:
                try:
                    seed = round_.seed_of(user)
                    terms = GradientTerms(round_.asked.proximal_mu, self._weights, self._start)
                    yield self._update(round_, examples.local_batches(user, seed), seed, terms)
                except Exception as error:
                    yield error

    def corrected(
        self,
        round_: Round,
        batches: list[Any],
        seed: int,
        correction: Vector,
        own: Mapping[str, torch.Tensor] = _NOTHING,
        mu: float | None = None,
    ) -> Training:
        """Train one client for a client rule, adding `correction` to each gradient.

        The client's `own` weights and buffers, by name, take the place of the global ones. The
        update is still measured from the global weights, and is zero for those that stay.
        """
        staying = {name: own[name] for name in self.staying if name in own}
        anchors = [
            staying[name].to(start) if name in staying else start
            for name, start in zip(self.names, self._start, strict=True)
        ]
        mu = round_.asked.proximal_mu if mu is None else mu
        terms = GradientTerms(mu, self._weights, anchors, correction)
        with quiet_lightning():
            update = self._update(round_, batches, seed, terms, own)
        for name, part in zip(self.names, self._moves_by_weight, strict=True):
            if name in self.staying:
                part.zero_()
        return Training(update[0].cpu().numpy().astype(float), terms.mean_gradient)

    def staying_values(self) -> dict[str, Any]:
        """Return, as arrays, what stays with the client who trained last."""
        state = self._model.state_dict()
        return {name: state[name].cpu().numpy().copy() for name in self.staying}

    def _reset(self, round_: Round) -> None:
        if round_ is not self._loaded:
            overwrite(self._start, round_.start)
            self._loaded = round_
        self._pristine.restore()
        set_class_weights(self._model, json.loads(round_.asked.class_weights or "null"))

    def _update(
        self,
        round_: Round,
        batches: list[Any],
        seed: int,
        terms: GradientTerms,
        own: Mapping[str, torch.Tensor] = _NOTHING,
    ) -> torch.Tensor:
        """Train one client, and return how far the weights moved, as a row."""
        self._reset(round_)
        overwrite(self._weights, self._start)
        if own:
            self._model.load_state_dict(own, strict=False)
        self._pristine.seed(seed, self._hardware.device)
        if self._has_batch_norm:  # It cannot train on a last batch of one.
            batches = [one for one in batches if len(one[1]) > 1]
        accumulates = min(self._hardware.accumulate_grad_batches, len(batches)) > 1
        if accumulates and not self._use_trainer:
            self._log_once(logging.INFO, _WITH_TRAINERS % "accumulates gradients")
        if accumulates or (self._use_trainer and batches):
            round_.logged.update(self._fit_with_trainer(round_.asked, batches, terms))
        else:
            round_.logged.update(self._fit_plainly(batches, terms))
        if self._pristine.thawed:
            self._log_once(logging.WARNING, _THAWED)
        for weight, before, part in zip(
            self._weights, self._start, self._moves_by_weight, strict=True
        ):
            torch.sub(weight.detach().to(part.device), before, out=part)
        return self._moves[None]

    def _log_once(self, level: int, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.log(level, message)

    def _fit_with_trainer(
        self, asked: Instructions, batches: Any, terms: GradientTerms
    ) -> dict[str, float]:
        """Run the local epochs under a Trainer, and return the logged means."""
        model = self._model
        # With its own generator, the loader leaves the dropout seed as the plain loop finds it.
        loader: DataLoader = DataLoader(
            batches, batch_size=None, collate_fn=tuple, generator=torch.Generator()
        )
        options = step_options(self._hardware)
        # Accumulating more batches than there are would only shrink the step.
        options["accumulate_grad_batches"] = min(options["accumulate_grad_batches"], len(batches))
        steps = math.ceil(len(batches) / options["accumulate_grad_batches"])
        schedule = RoundOfSchedule(asked, self._epochs, steps, self._schedules)
        loss = TrainLoss()
        configured = configured_client_callbacks(self._config) if self._has_callbacks else []
        # Those that only watch, such as ModelCheckpoint, run at the server.
        own = [one for one in as_callbacks(model.configure_callbacks()) if joins_in_training(one)]
        trainer = quiet_trainer(
            self._hardware, schedule.all_epochs, [terms, schedule, loss, *configured], **options
        )
        skip_to(trainer, schedule.epochs_done, schedule.steps_done)
        own_step = model.training_step

        def training_step(*arguments: Any) -> Any:
            with self._acting_weights:
                return own_step(*arguments)

        step = update_wrapper(training_step, own_step)
        with overriding(model, training_step=step, configure_callbacks=lambda: own):
            trainer.fit(model, loader)
        return loss.take() | numbers(trainer.callback_metrics)

    def _fit_plainly(self, batches: list[Any], terms: GradientTerms) -> dict[str, float]:
        """Run the local epochs in a plain loop, and return the logged means."""
        if self._hardware.device != "cpu":
            batches = move_data_to_device(batches, torch.device(self._hardware.device))
        optimizer: Any = self._model.configure_optimizers()
        if type(optimizer) in (torch.optim.Adam, torch.optim.AdamW):
            for group in optimizer.param_groups:
                if group["fused"] is None and not any(map(torch.is_complex, group["params"])):
                    group.update(FUSED)
        means = Means()
        logged: dict[str, Any] = {}
        with overriding(self._model, **capturing(logged)):
            for number, batch in list(enumerate(batches)) * self._epochs:
                logged.clear()
                with autocast(self._hardware), self._acting_weights:
                    loss = loss_of(self._model.training_step(batch, number))
                optimizer.zero_grad()
                if loss is not None:
                    loss.backward()
                    means.add({TRAIN_LOSS: loss} | logged, len(batch[1]))
                terms.add(self._weights)
                self._clip_gradient()
                optimizer.step()
        return means.means()

    def _clip_gradient(self) -> None:
        bound = self._hardware.gradient_clip_val
        if bound and self._hardware.gradient_clip_algorithm == "value":
            torch.nn.utils.clip_grad_value_(self._weights, bound)
        elif bound:
            torch.nn.utils.clip_grad_norm_(self._weights, bound)
