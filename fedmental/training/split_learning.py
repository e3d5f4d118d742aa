"""Split learning under a Lightning Trainer: clients take turns, a batch at a time."""

from collections.abc import Iterator
from typing import Any

import torch
from lightning import LightningModule

from fedmental.config.settings import Config
from fedmental.features.survey_inputs import Shards
from fedmental.training.centralized import Validation
from fedmental.training.monitor import Monitor
from fedmental.training.outcome import Outcome
from fedmental.training.trainers import quiet_lightning, quiet_trainer


class Turns:
    """One round's batches. Each client's are spread over it, so none has the last word."""

    def __init__(self, shards: Shards, passes: int, seed: int) -> None:
        self._shards, self._passes = shards, passes
        self._generator = torch.Generator().manual_seed(seed)

    def __len__(self) -> int:
        size = self._shards.batch_size
        return self._passes * sum(-(-samples // size) for samples in self._shards.sizes)

    def __iter__(self) -> Iterator[tuple[Any, torch.Tensor, int]]:
        for _ in range(self._passes):
            turns = []
            for client in range(len(self._shards)):
                batches = self._shards.shuffled(client, self._generator)
                turns += [
                    ((n + 0.5) / len(batches), client, rows) for n, rows in enumerate(batches)
                ]
            for _when, client, rows in sorted(turns):
                yield *self._shards.inputs[rows], client


def train_split(
    model: LightningModule, shards: Shards, config: Config, monitor: Monitor
) -> Outcome:
    rounds = config.federation.rounds
    validation = Validation(monitor, None, rounds)
    with quiet_lightning():
        trainer = quiet_trainer(config.trainer, rounds, [validation])
        trainer.fit(model, Turns(shards, config.federation.local_epochs, config.seed))
    return Outcome(validation.ledger, client_updates=monitor.steps * len(shards))
