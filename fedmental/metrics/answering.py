"""Ask a model for its answers, and score them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean
from typing import Any

import numpy as np
import torch
from lightning.fabric.utilities import move_data_to_device
from tqdm import tqdm

from fedmental.config.settings import Config, TrainerSettings
from fedmental.data.surveys.survey import Sample, Topic
from fedmental.errors import TrainingError
from fedmental.features.posts import Inputs
from fedmental.features.prompts import Prompts
from fedmental.features.survey_columns import Columns
from fedmental.features.surveys import SurveyInputs
from fedmental.hardware import autocast
from fedmental.metrics.anls import anls, canonical
from fedmental.metrics.confusion import NOT_ALLOWED, confusion_matrix, macro_f1
from fedmental.metrics.decision import Array, Decision
from fedmental.metrics.ranking import Scores, known, ranking_scores, screening_scores


@contextmanager
def evaluating(model: torch.nn.Module, hardware: TrainerSettings) -> Iterator[torch.device]:
    device = torch.device(hardware.device)
    modes = [(module, module.training) for module in model.modules()]
    model.to(device).eval()
    with torch.no_grad(), autocast(hardware):
        yield device
    for module, training in modes:
        module.training = training


def logits_of(
    model: torch.nn.Module, inputs: Inputs, hardware: TrainerSettings, users: int | None = None
) -> torch.Tensor:
    """For every user, or for the first `users`."""
    with evaluating(model, hardware) as device:
        batches = [
            model(move_data_to_device(inputs.take(batch.tolist()), device)).cpu().double()
            for batch in torch.arange(users or len(inputs)).split(hardware.batch_size)
        ]
    logits = torch.cat(batches)
    if not logits.isfinite().all():
        raise TrainingError("The model's outputs are no longer finite. Lower a learning rate.")
    return logits


@dataclass(frozen=True)
class Answer:
    """`probabilities` follow the outcome's answers. A generated answer has none."""

    sample: Sample
    text: str
    probabilities: list[float] | None = None

    @property
    def anls(self) -> float:
        topic = self.sample.topic
        return anls(self.text, str(self.sample.output), topic.answers if topic.severity else ())

    @property
    def is_allowed(self) -> bool:
        return self.text in self.sample.topic.answers

    @property
    def label(self) -> int:
        return self.sample.topic.answers.index(self.text) if self.is_allowed else NOT_ALLOWED


def answers_of(
    model: Any,
    inputs: SurveyInputs,
    config: Config,
    decisions: Mapping[str, Decision] | None = None,
) -> list[Answer]:
    """`decisions` are by outcome. Without one, the answer is the model's own."""
    if isinstance(inputs, Columns):
        return _classified(model, inputs, config, decisions or {})
    if not all(weight.isfinite().all() for weight in model.parameters() if weight.requires_grad):
        raise TrainingError("The model's weights are no longer finite. Lower a learning rate.")
    return _generated(model, inputs, config)


def logits_by_topic(
    model: Any, columns: Columns, config: Config
) -> Iterator[tuple[Topic, list[int], Array]]:
    """Each outcome, its samples' rows, and their logits for its own answers."""
    logits = logits_of(model, columns, config.trainer)
    for topic, rows in columns.rows_by_topic.items():
        yield topic, rows, logits[rows][:, columns.tensors["allowed"][rows[0]]].numpy()


def _classified(
    model: Any, columns: Columns, config: Config, decisions: Mapping[str, Decision]
) -> list[Answer]:
    found = {}
    for topic, rows, logits in logits_by_topic(model, columns, config):
        decision = decisions.get(topic.name, Decision())
        decided = zip(rows, decision.answers(logits), decision.probabilities(logits), strict=True)
        for row, label, probabilities in decided:
            found[row] = Answer(columns.samples[row], topic.answers[label], probabilities.tolist())
    return [found[row] for row in range(len(columns))]


def _generated(model: Any, prompts: Prompts, config: Config) -> list[Answer]:
    # Prompts on one outcome share their start, which a batch then computes once.
    def kind(row: int) -> tuple[str, int]:
        return prompts.samples[row].topic.name, prompts.shots[row]

    ordered = sorted(range(len(prompts)), key=lambda row: (kind(row), prompts.tokens[row]))
    batches = [
        batch.tolist()
        for _, rows in groupby(ordered, kind)
        for batch in torch.tensor(list(rows)).split(config.prompts.answer_batch_size)
    ]
    found, chat = {}, prompts.chat
    with evaluating(model, config.trainer) as device:
        for rows in tqdm(batches, "Answering", unit="batch", delay=5, leave=False):
            allowed = prompts.samples[rows[0]].topic.answers
            room = max(config.prompts.max_new_tokens, *(len(chat.answer(a)) for a in allowed))
            inputs = move_data_to_device(prompts.take(rows), device)
            for row, tokens in zip(rows, model.generate(inputs, chat.stop_ids, room), strict=True):
                found[row] = Answer(prompts.samples[row], canonical(chat.decode(tokens), allowed))
    return [found[row] for row in range(len(prompts))]


def by_topic(answers: Sequence[Answer]) -> dict[Topic, list[Answer]]:
    groups: dict[Topic, list[Answer]] = {}
    for answer in sorted(answers, key=lambda answer: answer.sample.topic.name):
        groups.setdefault(answer.sample.topic, []).append(answer)
    return groups


def survey_scores(answers: Sequence[Answer]) -> dict[str, float]:
    """ANLS and accuracy are means over samples, and macro-F1 a mean over outcomes."""
    return {
        "anls": fmean(answer.anls for answer in answers),
        "accuracy": fmean(answer.text == answer.sample.output for answer in answers),
        "macro_f1": fmean(map(_macro_f1, by_topic(answers).values())),
    }


def all_survey_scores(answers: Sequence[Answer]) -> Scores:
    """The further scores are means over the outcomes that have them."""
    each = [known(_outcome_scores(group)) for group in by_topic(answers).values()]
    scores: Scores = dict(survey_scores(answers))
    for name in ("auroc", "auprc", "sensitivity", "specificity"):
        values = [own[name] for own in each if name in own]
        scores[name] = fmean(values) if values else None
    return scores | {"not_allowed": fmean(not answer.is_allowed for answer in answers)}


def _outcome_scores(answers: Sequence[Answer]) -> Scores:
    at_risk = answers[0].sample.topic.at_risk
    labels = np.array([answer.sample.label for answer in answers])
    scores = screening_scores(np.array([answer.label for answer in answers]), labels, at_risk)
    if answers[0].probabilities is None:
        return scores
    probabilities = np.array([answer.probabilities for answer in answers])
    return scores | ranking_scores(probabilities, labels, at_risk)


def _macro_f1(answers: Sequence[Answer]) -> float:
    allowed = answers[0].sample.topic.answers
    truths = [answer.sample.label for answer in answers]
    return macro_f1(confusion_matrix(truths, [answer.label for answer in answers], len(allowed)))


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
