"""Split learning under a Lightning Trainer: clients take turns, a batch at a time.

It follows "LLM-Based Schema-Aware Split Learning for Privacy-Preserving Mental Distress Prediction
Across Heterogeneous Surveys".
"""

from functools import partial
from typing import Any

import torch
from lightning.pytorch.callbacks import LambdaCallback

from fedmental.features.examples import Examples, shuffled_batches
from fedmental.privacy.activation_noise import noise_generator
from fedmental.training.epochs import ByEpoch, Epochs, Session
from fedmental.training.task import FitResult
from lightning_modules import SplitLanguageModel


def turn_order(
    clients: list[list[int]], batch_size: int, passes: int, generator: torch.Generator
) -> list[Any]:
    """Return a round's turns in order, each as its time, its client and its rows.

    Each client's are spread evenly, so that no client trains last.
    """
    turns = []
    for done in range(passes):
        for client, own in enumerate(clients):
            batches = shuffled_batches(own, batch_size, generator)
            turns += [
                (done + (n + 0.5) / len(batches), client, rows) for n, rows in enumerate(batches)
            ]
    return sorted(turns)


def train_split(session: Session, shards: Examples) -> FitResult:
    """Train the split model for the config's rounds, resuming if there is a checkpoint."""
    model = session.task.model
    config = session.task.config
    assert isinstance(model, SplitLanguageModel) and session.monitor is not None
    noise = noise_generator(model)
    boundaries = model.boundary, model.answering_boundary
    resumed = session.resumed or {}
    epochs = Epochs(session, session.monitor.steps)
    epochs.own_state = lambda: {
        "extra": [noise.get_state(), *([one.bytes_up, one.bytes_down] for one in boundaries)]
    }
    if "extra" in resumed:
        random, *counts = resumed["extra"]
        noise.set_state(random)
        for boundary, own in zip(boundaries, counts, strict=True):
            boundary.bytes_up, boundary.bytes_down = own
    assert shards.groups is not None and shards.batch_size
    generator = torch.Generator().manual_seed(config.seed)
    passes = config.federation.local_epochs
    draw = partial(turn_order, shards.groups, shards.batch_size, passes, generator)
    turns = ByEpoch(draw, lambda turn: (*shards[turn[2]], turn[1]), epochs)
    callbacks = []
    if state := resumed.get("optimiser"):  # The checkpoint has the trunk's optimiser alone.
        load = LambdaCallback(
            on_train_start=lambda own, _: own.optimizers[0].load_state_dict(state)
        )
        callbacks.append(load)
    epochs.fit(config.federation.rounds, turns, callbacks)
    return FitResult(client_updates=session.monitor.steps * len(shards))
