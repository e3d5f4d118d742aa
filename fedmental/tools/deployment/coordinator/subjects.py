"""What a coordinator makes of its sites' descriptions and counts, for posts and for surveys."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fedmental.config.files import dump_document
from fedmental.config.settings import Config, as_list
from fedmental.data.surveys.survey import Topic
from fedmental.errors import InputError, TrainingError
from fedmental.features.posts import feature_arguments
from fedmental.features.survey_columns import Classes
from fedmental.features.surveys import survey_featuriser
from fedmental.metrics.decision import Array
from fedmental.metrics.predictions import Predictions, commonest
from fedmental.metrics.scores import (
    POSTS_TEST,
    POSTS_VALIDATION,
    SURVEY_AT_SITES,
    SURVEY_VALIDATION,
    known,
    score,
)
from fedmental.runs.surveys import write_schemas
from fedmental.tools.deployment.confusion_counts import SurveyCounts, read_posts_counts
from fedmental.tools.deployment.protocol import Description, agreed_classes
from fedmental.training.monitor import Row
from strategies.randomness import Vector

CountsBySite = Mapping[str, Vector]
"""Each site's vector of confusion counts."""


class PostsAtSites:
    """Agrees on the posts sites' classes, and scores the counts that they send."""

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
        """Add up the training people of each class that the sites told."""
        counts = np.zeros(len(self._classes), dtype=int)
        for name, own in self._told.items():
            for label, class_name in self._class_of[name].items():
                counts[self._classes.index(class_name)] += (own.class_counts or {}).get(label, 0)
        return [counts]

    def counts_size(self, site: str) -> int:
        """Return the length of the vector that a site must send."""
        return len(self._classes) ** 2 + 1

    def validation_row(self, counts: CountsBySite, class_weights: list[float] | None) -> Row:
        """Score a round's model. The sites have weighed their losses by the `class_weights`."""
        predictions = self._predictions(counts)
        people = predictions.matrix.sum(axis=1)
        weight = people.sum() if class_weights is None else people @ class_weights
        return {"loss": _mean_loss(counts, weight), **known(score([predictions], POSTS_VALIDATION))}

    def results(self, folder: Path, validation: CountsBySite, test: CountsBySite) -> dict[str, Any]:
        """Return the classes and the scores for `result.json`."""
        validated, tested = self._predictions(validation), self._predictions(test)
        return self.facts | {
            "test": score([tested], POSTS_TEST),
            "constant": score([_constant(tested, validated)], POSTS_TEST),
            "validation": score([validated], POSTS_TEST),
        }

    def _predictions(self, counts: CountsBySite) -> Predictions:
        outcome = Predictions("", tuple(self._classes), tuple(self._at_risk))
        return read_posts_counts(np.sum(list(counts.values()), axis=0), outcome)


class SurveysAtSites:
    """Builds one model's layout from the sites' schemas, and scores the counts that they send.

    Each site's survey has the site's name.
    """

    def __init__(self, config: Config, told: Mapping[str, Description]) -> None:
        self._schemas = [own.survey for own in told.values() if own.survey]
        if [schema.name for schema in self._schemas] != list(told):
            raise TrainingError("A site did not tell its schema.")
        for name in as_list(config.data.outcomes):
            if not any(schema.outcomes_named([name]) for schema in self._schemas):
                raise InputError(f"--data.outcomes: no site has {name!r}. Check its spelling.")
        self._told = told
        self._classes = Classes.of(self._schemas, config)
        self._writes_answers = config.features.kind == "prompts"
        self._counts = SurveyCounts(self._schemas, self._writes_answers)
        self.fingerprint = "".join(map(dump_document, self._schemas))
        self.study: dict[str, Any] = {"surveys": self._schemas}
        self.model_arguments = survey_featuriser(self._schemas, [], config)([]).model_arguments

    def class_counts(self) -> list[Array]:
        """Add up the training answers that the sites told, for each set of the model's classes."""

        def counts_of(topic: Topic) -> list[int]:
            told = self._told[topic.survey.name].class_counts or {}
            return [told.get(f"{topic.name}/{label}", 0) for label in range(len(topic.answers))]

        return [np.sum(list(map(counts_of, group)), axis=0) for group in self._classes.groups]

    def counts_size(self, site: str) -> int:
        """Return the length of the vector that a site must send."""
        return self._counts.size(site)

    def validation_row(self, counts: CountsBySite, class_weights: list[float] | None) -> Row:
        """Score a round's model. The sites have weighed their losses by the `class_weights`."""
        predictions = self._predictions(counts)
        scores = known(score(predictions, SURVEY_VALIDATION))
        if self._writes_answers:
            return scores
        sizes = self._classes.sizes
        by_group = np.split(np.array(class_weights or [1.0] * sum(sizes)), np.cumsum(sizes)[:-1])
        groups = zip(self._classes.groups, by_group, strict=True)
        weights = {topic.name: own for group, own in groups for topic in group}
        weight = sum(one.matrix.sum(axis=1) @ weights[one.outcome] for one in predictions)
        return {"loss": _mean_loss(counts, weight), **scores}

    def results(self, folder: Path, validation: CountsBySite, test: CountsBySite) -> dict[str, Any]:
        """Store the sites' schemas, and return the scores for `result.json`."""
        write_schemas(folder, self._schemas)
        validated = {one.outcome: one for one in self._predictions(validation)}
        tested = self._predictions(test)
        constant = [_constant(one, validated[one.outcome]) for one in tested]
        return {
            "test": score(tested, SURVEY_AT_SITES),
            "constant": score(constant, SURVEY_AT_SITES),
            "validation": known(score(validated.values(), SURVEY_VALIDATION)),
        }

    def _predictions(self, counts: CountsBySite) -> list[Predictions]:
        return [one for site, own in counts.items() for one in self._counts.read(site, own)]


def _mean_loss(counts: CountsBySite, weight: float) -> float:
    return float(sum(own[-1] for own in counts.values()) / weight) if weight else 0.0


def _constant(tested: Predictions, validated: Predictions) -> Predictions:
    """Answer with the validation people's commonest class, since training labels are not sent."""
    return tested.baseline(commonest(validated.true_counts(), validated.classes))
