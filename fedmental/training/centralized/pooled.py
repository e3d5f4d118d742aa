"""Train on pooled data with a Lightning Trainer."""

from collections.abc import Iterator
from typing import Any

import torch
from lightning import LightningModule
from torch.utils.data import BatchSampler, DataLoader, RandomSampler

from fedmental.config.settings import Config
from fedmental.features.examples import Examples
from fedmental.features.survey_inputs import SurveyInputs
from fedmental.training.centralized.ddp import Share, leading
from fedmental.training.epochs import ByEpoch, Epochs
from fedmental.training.monitor import Monitor
from fedmental.training.outcome import Outcome
from fedmental.training.trainers import quiet_lightning, quiet_trainer
from strategies import PrivacyPlan


def train_centralized(
    model: LightningModule,
    examples: Examples | SurveyInputs,
    config: Config,
    plan: PrivacyPlan | None,
    monitor: Monitor,
) -> Outcome:
    count, epochs = config.trainer.epochs, Epochs(monitor, monitor.resumed, plan)
    with quiet_lightning():
        if plan:
            from fedmental.training.centralized.dp_sgd import PrivateSteps  # Opacus is slow.

            assert isinstance(examples, Examples)
            private = PrivateSteps(model, examples, config, plan)
            epochs.fit(quiet_trainer(config.trainer, count, [epochs]), private, private.lots())
        elif config.trainer.processes > 1:
            with leading(config, monitor.resumed) as options:
                fit_pooled(model, examples, config, epochs, 0, options)
        else:
            fit_pooled(model, examples, config, epochs, 0, {})
    return Outcome(epochs.ledger)


class _Shuffled:
    """An epoch's batches, of which this process takes its share."""

    def __init__(self, count: int, config: Config, share: Share, epochs: Epochs) -> None:
        order = RandomSampler(range(count), generator=torch.Generator().manual_seed(config.seed))
        self._sampler = BatchSampler(order, config.trainer.batch_size, drop_last=False)
        self._share, self.batches = share, ByEpoch(lambda: list(self._sampler), epochs)

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[list[int]]:
        return map(self._share.rows, self.batches())


def fit_pooled(
    model: LightningModule,
    examples: Examples | SurveyInputs,
    config: Config,
    epochs: Epochs,
    rank: int,
    ddp: dict[str, Any],
) -> None:
    share = Share(rank, config.trainer.processes)
    batches = _Shuffled(len(examples), config, share, epochs)
    loader = DataLoader(examples, batch_size=None, sampler=batches, collate_fn=tuple)
    callbacks = [share, epochs] if ddp else [epochs]
    epochs.fit(
        quiet_trainer(config.trainer, config.trainer.epochs, callbacks, **ddp), model, loader
    )
