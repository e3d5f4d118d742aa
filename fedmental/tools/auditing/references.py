"""Membership by reference models: offline LiRA with one variance (Carlini et al. 2022).

Some people are easy for any model, so a low loss says little. Each person's margin under the
released model is set against their margin under models that never saw them. The references are
trained on halves of the training and test people together, so they know nothing of who is which.
"""

import math
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from fedmental.config.settings import Config
from fedmental.features.examples import Examples
from fedmental.features.featurisers import Vectors
from fedmental.metrics.answering import logits_of
from fedmental.tools.auditing.replay import PlannedTask, Replay
from strategies.randomness import Vector

_MOST_PAIRS, _FEWEST_PAIRS = 8, 2
# Work is counted in weights times people. The budget is about half a minute on one core.
_BUDGET = 4e10
_WORK_OF_A_STEP = 1e6
_MOST_HELD = 2e8


def affordable_references(task: PlannedTask, config: Config, steps: int) -> int:
    """How many to train for so many rounds or epochs: none where that is not cheap."""
    if config.features.kind not in ("ngrams", "markers", "embeddings"):
        return 0
    people = len(task.trained) + len(task.data.test)
    weights = sum(weight.numel() for weight in task.model.parameters())
    if people * weights > _MOST_HELD:
        return 0
    batches = 1 if task.strategy else math.ceil(people / 2 / config.trainer.batch_size)
    passes = steps * (config.federation.local_epochs if task.strategy else 1)
    work = passes * (people / 2 * weights + batches * _WORK_OF_A_STEP)
    pairs = min(_MOST_PAIRS, int(_BUDGET / work / 2))
    return 2 * pairs if pairs >= _FEWEST_PAIRS else 0


def reference_scores(task: PlannedTask, config: Config, steps: int, references: int) -> Vector:
    """For training and then test people, higher for likelier members of `task.model`."""
    sides = (task.trained, task.data.test)
    inputs = Vectors(torch.cat([side.inputs.take(range(len(side))) for side in sides]))
    labels = torch.cat([side.labels for side in sides])
    people = Examples(inputs, labels, task.trained.sizes + task.data.test.sizes)

    replay, generator = Replay(task, config), np.random.default_rng(config.seed)
    unseen = np.zeros(len(people))
    for _ in tqdm(range(references // 2), "Training references", delay=5, leave=False):
        halves = np.array_split(generator.permutation(len(people)), 2)
        for chosen, others in (halves, halves[::-1]):
            logits = replay.reference_logits(people, chosen.tolist(), steps)
            unseen[others] += margins(logits, labels)[others]

    released = margins(logits_of(task.model, inputs, config.trainer), labels)
    return _residuals(released, unseen, labels.numpy())


def margins(logits: torch.Tensor, labels: torch.Tensor) -> Vector:
    """The log odds of each true label."""
    true = logits.gather(1, labels[:, None])[:, 0]
    others = logits.scatter(1, labels[:, None], -torch.inf).logsumexp(dim=1)
    return (true - others).numpy()


def _residuals(released: Vector, unseen: Vector, labels: Any) -> Vector:
    """References see fewer people and no noise, so a line maps their margins to the model's."""
    design = np.column_stack([unseen, labels[:, None] == np.unique(labels)])
    fitted, *_ = np.linalg.lstsq(design, released)
    # Without rounding, floating point's own error would rank a constant model's people.
    return np.round(released - design @ fitted, 9)
