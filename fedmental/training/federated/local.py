"""Train each user, alone, from the global weights."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from lightning import LightningModule
from lightning.fabric.utilities import move_data_to_device
from lightning.pytorch.core.hooks import DataHooks, ModelHooks
from numpy.typing import NDArray
from torch.utils.data import DataLoader

from fedmental.config.settings import Config
from fedmental.features.examples import Clients, Examples
from fedmental.hardware import autocast
from fedmental.training.federated.batched import BatchedTrainer, why_not_batched
from fedmental.training.federated.gradient_terms import ProximalTerm
from fedmental.training.isolation import Snapshot
from fedmental.training.state import overwrite, trainable
from fedmental.training.trainers import quiet_lightning, quiet_trainer

log = logging.getLogger(__name__)

Rows = NDArray[Any]
"""A row a user. The next block may overwrite it."""

_ONE_BY_ONE = "Users train one by one, which is slower: the model %s."
_THAWED = (
    "The model unfreezes weights while a client trains. Only those that were trainable at the "
    "start travel, so the others are reset for each client and never learn."
)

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


class LocalTrainer:
    """One resident model, reset whole for each user, with a fresh optimiser and their own seed."""

    def __init__(self, model: LightningModule, config: Config) -> None:
        self._model = model.to(config.trainer.device)
        self._hardware = config.trainer
        self._epochs = config.federation.local_epochs
        self._weights = trainable(model)
        # Once it has freed a block this large, glibc reuses smaller ones and stops unmapping them.
        torch.empty(30 * 2**20, dtype=torch.uint8)
        self._moves = torch.empty(sum(weight.numel() for weight in self._weights))
        self._pristine = Snapshot(model, private=config.privacy.epsilon is not None)
        self._warned_of_thawing = False
        self._use_trainer = config.federation.client_loop == "trainer"
        if not self._use_trainer and (reason := _needs_trainer(model)):
            log.info("Each user gets a Lightning Trainer, which is slower: the model %s.", reason)
            self._use_trainer = True
        self._batched: BatchedTrainer | None = None
        if not self._use_trainer and config.features.kind in ("ngrams", "embeddings", "markers"):
            if reason := why_not_batched(model, config):
                log.info(_ONE_BY_ONE, reason)
            else:
                self._batched = BatchedTrainer(model, config)

    def updates(
        self,
        start: list[torch.Tensor],
        examples: Clients,
        users: Sequence[int],
        mu: float,
        seed_of: Callable[[int], int],
    ) -> Iterator[Rows | Exception]:
        """The users' updates in order, a block at a time, or what one's training raised."""
        with quiet_lightning():
            done = 0
            while self._batched and isinstance(examples, Examples) and done < len(users):
                block = users[done : done + self._batched.block_size]
                self._pristine.restore()
                try:
                    rows = self._batched.updates(start, examples[block], mu)
                except Exception:  # The model may be anyone's code.
                    log.info(_ONE_BY_ONE, "has a step that vmap cannot run, such as dropout")
                    self._batched = None
                else:
                    done += len(block)
                    yield rows.numpy()
            for user in users[done:]:
                try:
                    seed = seed_of(user)
                    yield self.update(start, examples.local_batches(user, seed), mu, seed)
                except Exception as error:
                    yield error

    def update(self, start: list[torch.Tensor], batches: list[Any], mu: float, seed: int) -> Rows:
        """How far this user's training moves the weights."""
        self._pristine.restore()
        overwrite(self._weights, start)
        self._pristine.seed(seed, self._hardware.device)

        proximal = ProximalTerm(mu, start)
        if self._use_trainer:
            self._fit_with_trainer(batches, proximal)
        else:
            self._fit_plainly(batches, proximal)
        if not self._warned_of_thawing and self._pristine.thawed:
            self._warned_of_thawing = True
            log.warning(_THAWED)
        parts = self._moves.split([before.numel() for before in start])
        for weight, before, part in zip(self._weights, start, parts, strict=True):
            torch.sub(weight.detach().cpu(), before, out=part.view_as(before))
        return self._moves.numpy()[None]

    def _fit_with_trainer(self, batches: Any, proximal: ProximalTerm) -> None:
        # With its own generator, the loader leaves the dropout seed as the plain loop finds it.
        loader: DataLoader = DataLoader(
            batches, batch_size=None, collate_fn=tuple, generator=torch.Generator()
        )
        with quiet_lightning():
            quiet_trainer(self._hardware, self._epochs, [proximal]).fit(self._model, loader)

    def _fit_plainly(self, batches: list[Any], proximal: ProximalTerm) -> None:
        if self._hardware.device != "cpu":
            batches = move_data_to_device(batches, torch.device(self._hardware.device))
        optimizer: Any = self._model.configure_optimizers()
        for number, batch in list(enumerate(batches)) * self._epochs:
            with autocast(self._hardware):
                output = self._model.training_step(batch, number)
            optimizer.zero_grad()
            if output is not None:
                (output["loss"] if isinstance(output, Mapping) else output).backward()
            proximal.add_gradient(self._weights)
            optimizer.step()


def _needs_trainer(model: LightningModule) -> str | None:
    if not model.automatic_optimization:
        return "optimises manually"
    for hook in _TRAINER_HOOKS:
        if getattr(type(model), hook) is not getattr(LightningModule, hook):
            return f"defines {hook}"
    try:
        optimizer = model.configure_optimizers()
    except RuntimeError:
        return "asks the Trainer for its optimiser's settings"
    if not isinstance(optimizer, torch.optim.Optimizer) or isinstance(optimizer, torch.optim.LBFGS):
        return "configures more than one plain optimiser"
    return None
