"""Tell training users from test users by their loss (Yeom et al. 2018), and score such attacks."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from lightning.fabric.utilities import move_data_to_device
from scipy.optimize import brentq
from scipy.special import ndtri
from sklearn.metrics import roc_auc_score, roc_curve
from tqdm import tqdm

from fedmental.config.settings import TrainerSettings
from fedmental.metrics.answering import evaluating
from lightning_modules.segments import answer_loss
from strategies.auditing import CONFIDENCE
from strategies.randomness import Vector


def losses(model: Any, examples: Any, count: int, hardware: TrainerSettings) -> list[float]:
    """Return the model's loss on each of the first `count` examples."""
    found = []
    with evaluating(model, hardware) as device:
        for row in tqdm(range(count), "Scoring", delay=5, leave=False):
            inputs, labels = move_data_to_device(examples[[row]], device)
            if labels.dim() > 1:
                loss = answer_loss(model(inputs), inputs["segments"], labels)
            else:
                loss = torch.nn.functional.cross_entropy(model(inputs).double(), labels)
            found.append(float(loss))
    return found


def membership(
    members: Sequence[float], others: Sequence[float], classes: Sequence[Hashable]
) -> dict[str, Any]:
    """Losses are compared within each of `classes`, which follow members and then others."""
    scores, groups = -np.array([*members, *others]), np.array(list(map(str, classes)))
    for group in set(groups):
        scores[groups == group] -= np.median(scores[groups == group])
    return ranking(scores, len(members)) | {"membership_attack": "loss", "reference_models": 0}


def ranking(scores: Vector, members: int) -> dict[str, Any]:
    """How well `scores` pick out the members, who come first."""
    truth = np.arange(len(scores)) < members
    others = len(scores) - members
    false, true, _ = roc_curve(truth, scores, drop_intermediate=False)
    auc = float(roc_auc_score(truth, scores))
    return {
        "membership_auc": auc,
        "membership_auc_interval": auc_interval(auc, members, others),
        "membership_tpr_at_1_percent_fpr": float(true[false <= 0.01].max()),
        "counts": {"train": members, "test": others},
    }


def auc_interval(auc: float, members: int, others: int) -> list[float]:
    """Newcombe's (2006) score interval. Unlike a bootstrap's, it keeps a width at an AUC of 1."""
    quantile = ndtri((1 + CONFIDENCE) / 2)
    size = (members + others) / 2

    def excess(area: float) -> float:
        shape = 1 + (size - 1) * ((1 - area) / (2 - area) + area / (1 + area))
        variance = area * (1 - area) * shape / (members * others)
        return (auc - area) ** 2 - quantile**2 * variance

    low = brentq(excess, 0, auc - 1e-12) if auc > 0 else 0.0
    high = brentq(excess, auc + 1e-12, 1) if auc < 1 else 1.0
    return [float(low), float(high)]
