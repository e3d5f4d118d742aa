"""What a coordinator makes of its sites' descriptions and tallies, for posts and for surveys."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fedmental.config.files import dump_document
from fedmental.config.settings import Config, as_list
from fedmental.data.surveys.survey import Survey, Topic
from fedmental.deployment.confusion_counts import matrices_in, matrix_scores, tally_size
from fedmental.deployment.protocol import Description, agreed_classes
from fedmental.errors import InputError, TrainingError
from fedmental.features.posts import feature_arguments
from fedmental.features.survey_columns import Classes
from fedmental.features.surveys import survey_featuriser
from fedmental.metrics.confusion import Matrix, confusion_scores
from fedmental.metrics.decision import Array
from fedmental.runs.surveys import write_schemas
from fedmental.training.monitor import Row
from strategies.randomness import Vector

Tallies = Mapping[str, Vector]
"""By site."""


class PostsAtSites:
    fingerprint = ""

    def __init__(self, config: Config, told: Mapping[str, Description]) -> None:
        labels = {name: own.labels for name, own in told.items() if own.labels}
        if len(labels) < len(told):
            raise TrainingError("A site did not tell its labels.")
        task = agreed_classes(labels, config.data)
        self._told = told
        self._classes = list(task.classes)
        self._at_risk = list(task.at_risk)
        self._class_of = task.class_of
        self.facts: dict[str, Any] = {"classes": self._classes, "at_risk": self._at_risk}
        self.study = self.facts | {"class_of": task.class_of}
        self.model_arguments = feature_arguments(config) | {"num_classes": len(self._classes)}

    def class_counts(self) -> list[Array]:
        counts = np.zeros(len(self._classes), dtype=int)
        for name, own in self._told.items():
            for label, class_name in self._class_of[name].items():
                counts[self._classes.index(class_name)] += (own.class_counts or {}).get(label, 0)
        return [counts]

    def tally_size(self, site: str) -> int:
        return len(self._classes) ** 2 + 1

    def validation_row(self, tallies: Tallies) -> Row:
        matrix = self._matrix(tallies)
        loss = sum(tally[-1] for tally in tallies.values()) / max(matrix.sum(), 1)
        return {"loss": float(loss), **confusion_scores(matrix)}

    def results(self, folder: Path, validation: Tallies, test: Tallies) -> dict[str, Any]:
        validated, tested = self._matrix(validation), self._matrix(test)
        return self.facts | {
            "test": self._scores(tested),
            "constant": self._scores(_constant(tested, validated)),
            "validation": self._scores(validated),
        }

    def _matrix(self, tallies: Tallies) -> Matrix:
        """Noise can make a count negative."""
        total = np.sum(list(tallies.values()), axis=0)
        return total[:-1].clip(min=0).reshape(len(self._classes), -1)

    def _scores(self, matrix: Matrix) -> dict[str, float | None]:
        unknown = dict.fromkeys(("at_risk_recall", "at_risk_precision", "auroc", "auprc"))
        scores: dict[str, float | None] = {**confusion_scores(matrix), **unknown}
        if self._at_risk:
            risky = np.isin(self._classes, self._at_risk)
            caught = matrix[risky][:, risky].sum()
            scores["at_risk_recall"] = float(caught / max(matrix[risky].sum(), 1e-9))
            scores["at_risk_precision"] = float(caught / max(matrix[:, risky].sum(), 1e-9))
        return scores


class SurveysAtSites:
    """Each site's survey has the site's name."""

    def __init__(self, config: Config, told: Mapping[str, Description]) -> None:
        self._schemas = [own.survey for own in told.values() if own.survey]
        if [schema.name for schema in self._schemas] != list(told):
            raise TrainingError("A site did not tell its schema.")
        for name in as_list(config.data.outcomes):
            if not any(schema.outcomes_named([name]) for schema in self._schemas):
                raise InputError(f"--data.outcomes: no site has {name!r}. Check its spelling.")
        self._told = told
        self._groups = Classes.of(self._schemas, config).groups
        self._topics = {one.name: Survey(one, "", []).topics for one in self._schemas}
        self._writes_answers = config.features.kind == "prompts"
        self.fingerprint = "".join(map(dump_document, self._schemas))
        self.study: dict[str, Any] = {"surveys": self._schemas}
        self.model_arguments = survey_featuriser(self._schemas, [], config)([]).model_arguments

    def class_counts(self) -> list[Array]:
        def counts_of(topic: Topic) -> list[int]:
            told = self._told[topic.survey.name].class_counts or {}
            return [told.get(f"{topic.name}/{label}", 0) for label in range(len(topic.answers))]

        return [np.sum(list(map(counts_of, group)), axis=0) for group in self._groups]

    def tally_size(self, site: str) -> int:
        return tally_size(self._topics[site])

    def validation_row(self, tallies: Tallies) -> Row:
        matrices = self._matrices(tallies)
        scores = matrix_scores(matrices, _credit(tallies))
        if self._writes_answers:
            return scores
        samples = sum(matrix.sum() for matrix in matrices.values())
        return {"loss": float(sum(one[-1] for one in tallies.values()) / max(samples, 1)), **scores}

    def results(self, folder: Path, validation: Tallies, test: Tallies) -> dict[str, Any]:
        write_schemas(folder, self._schemas)
        validated, tested = self._matrices(validation), self._matrices(test)
        constant = {topic: _constant(own, validated[topic]) for topic, own in tested.items()}
        return {
            "test": {**matrix_scores(tested, _credit(test)), "auroc": None},
            "constant": {**matrix_scores(constant, 0.0), "auroc": None},
            "validation": matrix_scores(validated, _credit(validation)),
        }

    def _matrices(self, tallies: Tallies) -> dict[Topic, Matrix]:
        matrices = {}
        for site, tally in tallies.items():
            by_name = matrices_in(tally.clip(min=0), self._topics[site])
            for topic in self._topics[site]:
                matrices[topic] = by_name[topic.name]
                if not self._writes_answers:  # All its answers are allowed, so this is noise.
                    matrices[topic][:, -1] = 0
        return matrices


def _credit(tallies: Tallies) -> float:
    return float(sum(tally[-2] for tally in tallies.values()))


def _constant(tested: Matrix, validated: Matrix) -> Matrix:
    """Training labels are not released, so the commonest answer is the validation people's."""
    constant = np.zeros_like(tested)
    constant[:, validated.sum(axis=1).argmax()] = tested.sum(axis=1)
    return constant
