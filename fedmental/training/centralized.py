"""Train on pooled data with a Lightning Trainer.

This is the baseline of the FedMental paper, section 3.4.1.
"""

from itertools import chain
from typing import Any

import torch
from torch.utils.data import BatchSampler, DataLoader, RandomSampler

from fedmental.features.examples import Examples
from fedmental.features.survey_columns import Columns
from fedmental.training.ddp import Share, leading
from fedmental.training.epochs import ByEpoch, Epochs, Session
from fedmental.training.model_checks import batch_norms
from fedmental.training.task import FitResult
from fedmental.training.trainers import step_options
from lightning_modules.centred import LARGE_BATCH, CentredClassifier
from strategies import PrivacyPlan


def train_centralized(session: Session, examples: Examples, plan: PrivacyPlan | None) -> FitResult:
    """Train the task's model on pooled data: by DP-SGD if there is a privacy plan."""
    if plan:
        from fedmental.training.dp_sgd import fit_privately  # Opacus is slow.

        assert examples.is_plain or examples.groups is not None  # A client is a whole person.
        fit_privately(session, examples, plan)
        return FitResult(plan)
    if session.task.config.trainer.processes > 1:
        with leading(session) as options:
            fit_pooled(session, examples, 0, options)
    else:
        fit_pooled(session, examples, 0, {})
    return FitResult()


def fit_pooled(session: Session, examples: Examples, rank: int, ddp: dict[str, Any]) -> None:
    """Run this process's Trainer over shuffled batches. `ddp` holds its DDP options, if any."""
    settings = session.task.config.trainer
    epochs = Epochs(session)
    share = Share(rank, settings.processes)
    count, size = len(examples), settings.batch_size
    generator = torch.Generator().manual_seed(session.task.config.seed)
    # BatchNorm cannot train on a last batch of one.
    drop_last = count > size and count % size == 1 and bool(batch_norms(session.task.model))
    sampler = BatchSampler(RandomSampler(range(count), generator=generator), size, drop_last)
    batches = ByEpoch(lambda: list(sampler), share.rows, epochs)
    loader = DataLoader(examples, batch_size=None, sampler=batches, collate_fn=tuple)
    is_whole = len(batches) == 1 and count >= LARGE_BATCH and not ddp
    inputs = examples.inputs
    if is_whole and type(inputs) is Columns and type(session.task.model) is CentredClassifier:
        # Order does not matter in one batch, and this model leaves its inputs as they are.
        whole: Any = [examples[list(chain.from_iterable(inputs.rows_by_topic.values()))]]
        loader = DataLoader(whole, batch_size=None, collate_fn=tuple)
    epochs.fit(settings.epochs, loader, [share] if ddp else [], **step_options(settings), **ddp)
