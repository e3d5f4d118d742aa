"""Classify users from their posts."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule
from torch.nn import functional

from fedmental.config.documents import dump_document
from fedmental.config.markers import load_markers
from fedmental.config.settings import Config, PathLike
from fedmental.errors import InputError
from fedmental.features.examples import examples_by_side, featurise
from fedmental.partitioning.users import split_users
from fedmental.privacy.caveats import privacy_warnings
from fedmental.records.loading import load_corpus, load_unlabelled
from fedmental.runs.evaluation import evaluate
from fedmental.runs.folder import MARKERS
from fedmental.runs.model_file import read_model
from fedmental.runs.predictions import prediction_columns, pseudonym, write_predictions
from fedmental.runs.result import cost_record, data_record, history_record, privacy_record
from fedmental.scoring.classifying import answer_scores, logits_of
from fedmental.training.components import build_model
from fedmental.training.monitor import Row
from fedmental.training.outcome import Outcome


class PostsTask:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.corpus = load_corpus(config.data)
        self.corpus.notes.log()
        self.privacy_warnings = privacy_warnings(config)
        marked = config.features.kind == "markers"
        self._markers = dump_document(load_markers(config.features.markers)) if marked else ""
        self.fingerprint = self.corpus.checksum + self._markers
        self.split = split_users(self.corpus, config.data, config.seed)
        sides = self.split.train, self.split.validation, self.split.test
        self.train, self.validation, self.tested = examples_by_side(self.corpus, sides, config)
        classes = {"num_classes": len(self.corpus.classes)}
        self.model_arguments = self.train.inputs.model_arguments | classes
        self.model = self.build_model()
        self._check_logits()

    def build_model(self) -> LightningModule:
        return build_model(self.config, self.model_arguments)

    def validate(self) -> Row:
        logits = logits_of(self.model, self.validation.inputs, self.config.trainer)
        labels = self.validation.labels
        loss = float(functional.cross_entropy(logits, labels))
        return {"loss": loss, **answer_scores(logits.softmax(dim=1), labels)}

    def test(self, folder: Path, outcome: Outcome, seconds: float) -> dict[str, Any]:
        split, corpus = self.split, self.corpus
        probabilities = logits_of(self.model, self.tested.inputs, self.config.trainer).softmax(
            dim=1
        )
        self._write_predictions(folder, probabilities)
        if self._markers:
            (folder / MARKERS).write_text(self._markers, "utf-8")
        return {
            "counts": {side: len(users) for side, users in vars(split).items()},
            "classes": list(corpus.classes),
            "at_risk": list(corpus.at_risk),
            **evaluate(probabilities, split, corpus),
            "cost": cost_record(outcome, self.model, seconds),
            "privacy": privacy_record(self.config, outcome.plan),
            "data": data_record(corpus) | {"history_words": history_record(corpus)},
        }

    def _check_logits(self) -> None:
        config = self.config
        name, kind = config.model.class_path, config.features.kind
        remedy = f"forward(inputs) must turn {kind} into one logit a class for each user"
        try:
            shape = logits_of(self.model, self.validation.inputs, config.trainer, users=1).shape
        except Exception as error:  # The model may be anyone's code.
            raise InputError(f"{name}: {error!r}. {remedy}.") from error
        if shape != (1, len(self.corpus.classes)):
            raise InputError(f"{name}: gave the shape {tuple(shape)}. {remedy}.")

    def _write_predictions(self, folder: Path, probabilities: torch.Tensor) -> None:
        rows = [
            {
                "id": pseudonym([user.source, user.id], self.corpus.secret),
                "label": user.label,
                **prediction_columns(scores, self.corpus.classes),
                "source": user.source,
                "file_label": user.level,
                **({"group": user.group} if self.config.data.group_column else {}),
            }
            for user, scores in zip(self.split.test, probabilities.tolist(), strict=True)
        ]
        write_predictions(folder, rows)


def predict_users(
    run: PathLike, path: PathLike, config: Config, classes: list[str]
) -> list[dict[str, Any]]:
    users, notes = load_unlabelled(replace(config.data, path=str(path)))
    notes.log()
    inputs = featurise(users, config)
    model = build_model(config, inputs.model_arguments | {"num_classes": len(classes)})
    read_model(run, model, config)
    probabilities = logits_of(model, inputs, config.trainer).softmax(dim=1)
    return [
        {"id": user.id, **prediction_columns(scores, classes)}
        for user, scores in zip(users, probabilities.tolist(), strict=True)
    ]
