"""A tabular model's validation scores, worked out on whole arrays since every round needs them."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

import numpy as np
import torch

from fedmental.config.settings import Config
from fedmental.features.columns import Columns
from fedmental.scoring.anls import anls
from fedmental.scoring.answering import logits_by_topic
from fedmental.scoring.confusion import confusion_matrix, macro_f1
from fedmental.scoring.decision import Decision
from fedmental.scoring.ranking import known, ranking_scores


def column_scores(
    model: Any,
    columns: Columns,
    config: Config,
    decisions: Mapping[str, Decision],
    class_weights: torch.Tensor | None,
) -> dict[str, float]:
    """As `all_survey_scores` gives them, and the loss.

    That is weighted as in training, or the best epoch would be one that ignores the rare class.
    """
    totals = {"anls": 0.0, "accuracy": 0.0}
    each: dict[str, list[float]] = {}
    losses = np.zeros(len(columns))
    for topic, rows, logits in logits_by_topic(model, columns, config):
        decision = decisions.get(topic.name, Decision())
        labels = columns.own_labels[rows]
        logs = decision.log_probabilities(logits)
        losses[rows] = -logs[range(len(rows)), labels]
        matrix = confusion_matrix(labels, decision.answers(logits), len(topic.answers))
        order = topic.answers if topic.severity else ()
        credit = [[anls(said, true, order) for said in topic.answers] for true in topic.answers]
        totals["anls"] += float((matrix[:, : len(credit)] * credit).sum())
        totals["accuracy"] += float(matrix.trace())
        ranking = known(ranking_scores(np.exp(logs), labels, topic.at_risk))
        for name, score in ({"macro_f1": macro_f1(matrix)} | ranking).items():
            each.setdefault(name, []).append(score)
    weights = None if class_weights is None else class_weights.cpu()[columns.labels].numpy()
    return {
        **{name: total / len(columns) for name, total in totals.items()},
        **{name: fmean(scores) for name, scores in each.items()},
        "loss": float(np.average(losses, weights=weights)),
    }
