"""Tell training users from test users by the released model's loss (Yeom et al. 2018)."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from lightning.fabric.utilities import move_data_to_device
from sklearn.metrics import roc_auc_score, roc_curve
from tqdm import tqdm

from fedmental.config.settings import TrainerSettings
from fedmental.training.scoring import evaluating
from lightning_modules import SplitLanguageModel
from lightning_modules.segments import answer_loss


def losses(model: Any, examples: Any, count: int, hardware: TrainerSettings) -> list[float]:
    found = []
    with evaluating(model, hardware) as device:
        for row in tqdm(range(count), "Scoring", delay=5, leave=False):
            inputs, labels = move_data_to_device(examples[[row]], device)
            if isinstance(model, SplitLanguageModel):
                # `forward`, and not the call, which would add the client's noise.
                states, segments = model.client.forward(inputs["input_ids"]), inputs["segments"]
                loss = answer_loss(model.trunk(states, segments), segments, labels)
            elif labels.dim() > 1:
                loss = answer_loss(model(inputs), inputs["segments"], labels)
            else:
                loss = torch.nn.functional.cross_entropy(model(inputs).double(), labels)
            found.append(float(loss))
    return found


def membership(
    members: Sequence[float], others: Sequence[float], classes: Sequence[Hashable]
) -> dict[str, float]:
    """Losses are compared within each of `classes`, which follow members and then others."""
    scores, groups = -np.array([*members, *others]), np.array(list(map(str, classes)))
    for group in set(groups):
        scores[groups == group] -= np.median(scores[groups == group])
    truth = np.arange(len(scores)) < len(members)
    false, true, _ = roc_curve(truth, scores, drop_intermediate=False)
    return {
        "membership_auc": float(roc_auc_score(truth, scores)),
        "membership_tpr_at_1_percent_fpr": float(true[false <= 0.01].max()),
    }
