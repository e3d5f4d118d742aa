"""Train on pooled data with a Lightning Trainer."""

from collections.abc import Iterator
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch.utils.data import BatchSampler, DataLoader, RandomSampler

from fedmental.config.settings import Config
from fedmental.features.examples import Examples
from fedmental.features.survey_inputs import SurveyInputs
from fedmental.training.ddp import Share, leading
from fedmental.training.monitor import Monitor
from fedmental.training.outcome import Outcome
from fedmental.training.trainers import quiet_lightning, quiet_trainer
from strategies import Ledger, PrivacyPlan


class Validation(Callback):
    def __init__(self, monitor: Monitor | None, plan: PrivacyPlan | None, epochs: int) -> None:
        self._monitor, self._plan, self._epochs = monitor, plan, epochs
        self.ledger = Ledger()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epoch, epsilon = trainer.current_epoch + 1, None
        if self._plan:
            self.ledger = self._plan.ledger_after(epoch * self._plan.rounds // self._epochs)
            epsilon = self.ledger.epsilon(self._plan.delta)
        go_on = self._monitor is None or self._monitor.observe(epoch, epsilon)
        trainer.should_stop = not trainer.strategy.broadcast(go_on)  # Only the first has a monitor.


def train_centralized(
    model: LightningModule,
    examples: Examples | SurveyInputs,
    config: Config,
    plan: PrivacyPlan | None,
    monitor: Monitor,
) -> Outcome:
    epochs = config.trainer.epochs
    validation = Validation(monitor, plan, epochs)
    with quiet_lightning():
        if plan:
            from fedmental.training.dp_sgd import PoissonLots, PrivateSteps  # Opacus is slow.

            assert isinstance(examples, Examples)
            lots = PoissonLots(examples, plan, epochs)
            callbacks = [PrivateSteps(plan, lots), validation]
            trainer = quiet_trainer(
                config.trainer, epochs, callbacks, reload_dataloaders_every_n_epochs=1
            )
            trainer.fit(model, datamodule=lots)
        elif config.trainer.processes > 1:
            with leading(config) as options:
                fit_pooled(model, examples, config, validation, 0, options)
        else:
            fit_pooled(model, examples, config, validation, 0, {})
    return Outcome(validation.ledger)


class _Shuffled:
    """An epoch's batches, of which this process takes its share."""

    def __init__(self, count: int, config: Config, share: Share) -> None:
        order = RandomSampler(range(count), generator=torch.Generator().manual_seed(config.seed))
        self._sampler = BatchSampler(order, config.trainer.batch_size, drop_last=False)
        self._share = share

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[list[int]]:
        self.batches = list(self._sampler)
        return map(self._share.rows, self.batches)


def fit_pooled(
    model: LightningModule,
    examples: Examples | SurveyInputs,
    config: Config,
    validation: Validation,
    rank: int,
    ddp: dict[str, Any],
) -> None:
    share = Share(rank, config.trainer.processes)
    batches = _Shuffled(len(examples), config, share)
    loader = DataLoader(examples, batch_size=None, sampler=batches, collate_fn=tuple)
    callbacks = [share, validation] if ddp else [validation]
    quiet_trainer(config.trainer, config.trainer.epochs, callbacks, **ddp).fit(model, loader)
