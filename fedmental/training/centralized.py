"""Train on pooled data with a Lightning Trainer."""

import torch
from lightning import Callback, LightningModule, Trainer
from torch.utils.data import BatchSampler, DataLoader, RandomSampler

from fedmental.config.settings import Config
from fedmental.features.examples import Examples
from fedmental.features.survey_inputs import SurveyInputs
from fedmental.training.monitor import Monitor
from fedmental.training.outcome import Outcome
from fedmental.training.trainers import quiet_lightning, quiet_trainer
from strategies import Ledger, PrivacyPlan


class Validation(Callback):
    def __init__(self, monitor: Monitor, plan: PrivacyPlan | None, epochs: int) -> None:
        self._monitor, self._plan, self._epochs = monitor, plan, epochs
        self.ledger = Ledger()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epoch, epsilon = trainer.current_epoch + 1, None
        if self._plan:
            self.ledger = self._plan.ledger_after(epoch * self._plan.rounds // self._epochs)
            epsilon = self.ledger.epsilon(self._plan.delta)
        if not self._monitor.observe(epoch, epsilon):
            trainer.should_stop = True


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
        else:
            order = RandomSampler(examples, generator=torch.Generator().manual_seed(config.seed))
            batches = BatchSampler(order, config.trainer.batch_size, drop_last=False)
            loader = DataLoader(examples, batch_size=None, sampler=batches, collate_fn=tuple)
            quiet_trainer(config.trainer, epochs, [validation]).fit(model, loader)
    return Outcome(validation.ledger)
