"""Classify users from their posts."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from torch.nn import functional

from fedmental.config.documents import dump_document
from fedmental.config.markers import load_markers
from fedmental.config.settings import Config
from fedmental.errors import InputError
from fedmental.features.examples import examples_by_side
from fedmental.partitioning.evidence import count_classes, scarcity_warnings
from fedmental.partitioning.users import split_users
from fedmental.privacy.caveats import privacy_warnings
from fedmental.records.corpus import Notes
from fedmental.records.loading import load_corpus
from fedmental.runs.decisions import LABEL, write_decisions
from fedmental.runs.evaluation import evaluate
from fedmental.runs.folder import MARKERS
from fedmental.runs.predictions import pseudonym, write_predictions
from fedmental.runs.result import cost_record, data_record, history_record, privacy_record
from fedmental.scoring.classifying import logits_of
from fedmental.scoring.confusion import confusion_matrix, confusion_scores
from fedmental.scoring.decision import Array, Decision
from fedmental.scoring.operating_point import check_target, choose_decision
from fedmental.scoring.ranking import known, ranking_scores
from fedmental.tasks.post_prediction import answer_columns
from fedmental.training.components import build_model
from fedmental.training.monitor import Row
from fedmental.training.outcome import Outcome
from lightning_modules import Classifier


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
        labels = {name: [user.label for user in side] for name, side in vars(self.split).items()}
        self._counts = count_classes(labels, self.corpus.classes)
        self.class_counts: list[Array] | None = [np.array(list(self._counts["train"].values()))]
        self._warnings = scarcity_warnings(self._counts, config.data)
        Notes(warnings=self._warnings).log()
        self._at_risk = [self.corpus.classes.index(name) for name in self.corpus.at_risk]
        self._check_target()
        classes = {"num_classes": len(self.corpus.classes)}
        self.model_arguments = self.train.inputs.model_arguments | classes
        self.model = self.build_model()
        self._check_logits()

    def build_model(self) -> LightningModule:
        return build_model(self.config, self.model_arguments)

    def validate(self) -> Row:
        return self._validation_scores(Decision())

    def test(self, folder: Path, outcome: Outcome, seconds: float) -> dict[str, Any]:
        corpus = self.corpus
        decision = self._decide()
        write_decisions(folder, {LABEL: decision})
        logits = logits_of(self.model, self.tested.inputs, self.config.trainer).numpy()
        self._write_predictions(folder, answer_columns(logits, decision, corpus.classes))
        if self._markers:
            (folder / MARKERS).write_text(self._markers, "utf-8")
        data = data_record(corpus) | {"history_words": history_record(corpus)}
        return {
            "validation": self._validation_scores(decision),
            "counts": {side: len(users) for side, users in vars(self.split).items()},
            "class_counts": {LABEL: self._counts},
            "classes": list(corpus.classes),
            "at_risk": list(corpus.at_risk),
            "decision": {LABEL: decision.rule},
            **evaluate(
                decision.probabilities(logits), decision.answers(logits), self.split, corpus
            ),
            "cost": cost_record(outcome, seconds),
            "privacy": privacy_record(self.config, outcome.plan),
            "data": data | {"warnings": [*data["warnings"], *self._warnings]},
        }

    def _validation_scores(self, decision: Decision) -> Row:
        logits = logits_of(self.model, self.validation.inputs, self.config.trainer)
        labels = self.validation.labels
        # Weighted as in training, or the best epoch would be one that ignores the rare class.
        weights = self._class_weights()
        loss = functional.cross_entropy(
            logits, labels, None if weights is None else weights.double()
        )
        answers = decision.answers(logits.numpy())
        matrix = confusion_matrix(labels.numpy(), answers, logits.shape[1])
        probabilities = decision.probabilities(logits.numpy())
        ranking = ranking_scores(probabilities, labels.numpy(), self._at_risk)
        return {"loss": float(loss), **confusion_scores(matrix), **known(ranking)}

    def _class_weights(self) -> torch.Tensor | None:
        return self.model.class_weights if isinstance(self.model, Classifier) else None

    def _decide(self) -> Decision:
        config = self.config
        return choose_decision(
            logits_of(self.model, self.validation.inputs, config.trainer).numpy(),
            self.validation.labels.numpy(),
            config.decision,
            self._at_risk,
            None if config.noises_training or not self.class_counts else self.class_counts[0],
            weighted=self._class_weights() is not None,
        )

    def _check_target(self) -> None:
        target = self.config.decision.target
        if target and not self._at_risk:
            raise InputError(
                f"--decision.{target}: it is not known which class is at risk. Name it with "
                "--data.at_risk."
            )
        if target:
            check_target(self.config.decision, self.validation.labels.numpy(), self._at_risk)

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

    def _write_predictions(self, folder: Path, answers: list[dict[str, Any]]) -> None:
        rows = [
            {
                "id": pseudonym([user.source, user.id], self.corpus.secret),
                "label": user.label,
                **answer,
                "source": user.source,
                "file_label": user.level,
                **({"group": user.group} if self.config.data.group_column else {}),
            }
            for user, answer in zip(self.split.test, answers, strict=True)
        ]
        write_predictions(folder, rows)
