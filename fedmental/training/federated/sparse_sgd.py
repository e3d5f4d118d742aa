"""Train the linear model on sparse rows, without touching the buckets that a user lacks.

Each gradient of a user's loss is a multiple of their one row, so SGD moves the weights along that
row only. The user therefore trains a model of one feature, their row's length, and its update is
spread over their buckets as the sum is taken. Adam and weight decay leave that line.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from fedmental.training.federated.batched import BatchedTrainer
from lightning_modules import LinearClassifier
from strategies.randomness import Vector

USERS_IN_A_BLOCK = 4096


@dataclass(frozen=True)
class SparseUpdates:
    """Users' updates as a row each: every class's move along their input, then its bias.

    A direction has length 1, so a row is as long as the update that it stands for.
    """

    rows: NDArray[Any]
    directions: csr_matrix

    def __len__(self) -> int:
        return len(self.rows)

    def lengths(self) -> Vector:
        """Return the L2 norm of each user's update."""
        return np.linalg.norm(self.rows.astype(np.float64), axis=1)

    def total(self, scales: Vector) -> Vector:
        """Return the sum of the users' updates, each times its scale."""
        rows = np.where(scales[:, None] == 0, 0, self.rows) * scales[:, None]
        along, biases = np.hsplit(rows, 2)
        weights = self.directions.T @ along
        return np.concatenate([weights.T.ravel(), biases.sum(axis=0)])


def suits_sparse_sgd(model: LightningModule) -> bool:
    """Return whether this is exactly the linear model, with SGD and no weight decay.

    A subclass may add a penalty of its own.
    """
    return (
        type(model) is LinearClassifier
        and model.optimizer_class is torch.optim.SGD
        and not model.weight_decay
        and all(weight.requires_grad for weight in model.parameters())
    )


def sparse_sgd_updates(
    trainer: BatchedTrainer,
    start: list[torch.Tensor],
    inputs: csr_matrix,
    labels: torch.Tensor,
    mu: float,
) -> tuple[SparseUpdates, dict[str, float]]:
    """Train a block of users, and return their updates and the sum of what they log."""
    weight, bias = start
    directions = inputs.astype(np.float64)
    lengths = np.sqrt(np.asarray(directions.power(2).sum(axis=1)).ravel())
    directions.data /= np.repeat(np.where(lengths > 0, lengths, 1), np.diff(directions.indptr))
    along = torch.from_numpy(directions @ weight.numpy().T).to(weight.dtype)
    starts = [along.unsqueeze(-1), bias.expand(len(labels), -1)]
    one_feature = torch.from_numpy(lengths).to(weight.dtype).unsqueeze(-1)
    trained, logged = trainer.train(starts, (one_feature, labels), mu)
    moves = [(end.cpu() - begin).flatten(1) for end, begin in zip(trained, starts, strict=True)]
    return SparseUpdates(torch.cat(moves, dim=1).numpy(), directions), logged
