"""Answer for new users with a posts run or its export."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fedmental.config.settings import PathLike
from fedmental.features.examples import featurise
from fedmental.records.corpus import User
from fedmental.records.loading import load_unlabelled
from fedmental.runs.decisions import LABEL
from fedmental.runs.model_file import read_model
from fedmental.runs.predictions import score_columns
from fedmental.runs.stored_model import StoredModel
from fedmental.scoring.classifying import logits_of
from fedmental.scoring.decision import Array, Decision
from fedmental.training.components import build_model


def answer_columns(
    logits: Array, decision: Decision, classes: Sequence[str]
) -> list[dict[str, Any]]:
    decided = zip(decision.answers(logits), decision.probabilities(logits).tolist(), strict=True)
    return [
        {"prediction": classes[answer], **score_columns(scores, classes)}
        for answer, scores in decided
    ]


def user_logits(stored: StoredModel, users: Sequence[User]) -> Array:
    config = stored.config
    inputs = featurise(users, config)
    model = build_model(config, inputs.model_arguments | {"num_classes": len(stored.classes)})
    read_model(stored.weights_folder, model, config)
    return logits_of(model, inputs, config.trainer).numpy()


def predict_users(stored: StoredModel, path: PathLike) -> list[dict[str, Any]]:
    users, notes = load_unlabelled(replace(stored.config.data, path=str(path)))
    notes.log()
    decision = stored.decision(LABEL, stored.at_risk_numbers)
    answers = answer_columns(user_logits(stored, users), decision, stored.classes)
    return [{"id": user.id, **answer} for user, answer in zip(users, answers, strict=True)]
