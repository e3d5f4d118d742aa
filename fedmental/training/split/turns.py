"""Split learning under a Lightning Trainer: clients take turns, a batch at a time."""

from collections.abc import Iterator
from typing import Any

import torch

from fedmental.config.settings import Config
from fedmental.features.survey_inputs import Shards
from fedmental.training.epochs import ByEpoch, Epochs
from fedmental.training.monitor import Monitor
from fedmental.training.outcome import Outcome
from fedmental.training.split.activation_noise import noise_generator
from fedmental.training.trainers import quiet_lightning, quiet_trainer
from lightning_modules import SplitLanguageModel


class Turns:
    """One round's batches. Each client's are spread over it, so none has the last word."""

    def __init__(self, shards: Shards, passes: int, seed: int, epochs: Epochs) -> None:
        self._shards, self._passes = shards, passes
        generator = torch.Generator().manual_seed(seed)
        self._order = ByEpoch(lambda: turn_order(shards, passes, generator), epochs)

    def __len__(self) -> int:
        size = self._shards.batch_size
        return self._passes * sum(-(-samples // size) for samples in self._shards.sizes)

    def __iter__(self) -> Iterator[tuple[Any, torch.Tensor, int]]:
        for _when, client, rows in self._order():
            yield *self._shards.inputs[rows], client


def turn_order(shards: Shards, passes: int, generator: torch.Generator) -> list[Any]:
    """When, which client, and its rows."""
    turns = []
    for done in range(passes):
        for client in range(len(shards)):
            batches = shards.shuffled(client, generator)
            turns += [
                (done + (n + 0.5) / len(batches), client, rows) for n, rows in enumerate(batches)
            ]
    return sorted(turns)


def train_split(model: Any, shards: Shards, config: Config, monitor: Monitor) -> Outcome:
    assert isinstance(model, SplitLanguageModel)
    epochs, noise = Epochs(monitor, monitor.resumed), noise_generator(model)
    boundaries = model.boundary, model.answering_boundary
    epochs.extra_state = lambda: [
        noise.get_state(),
        *([b.bytes_up, b.bytes_down] for b in boundaries),
    ]
    if monitor.resumed:
        random, *counts = monitor.resumed["extra"]
        noise.set_state(random)
        for boundary, own in zip(boundaries, counts, strict=True):
            boundary.bytes_up, boundary.bytes_down = own
    with quiet_lightning():
        trainer = quiet_trainer(config.trainer, config.federation.rounds, [epochs])
        epochs.fit(
            trainer, model, Turns(shards, config.federation.local_epochs, config.seed, epochs)
        )
    return Outcome(epochs.ledger, client_updates=monitor.steps * len(shards))
