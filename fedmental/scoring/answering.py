"""A model's answers to survey samples, and their scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean
from typing import Any

import torch
from lightning.fabric.utilities import move_data_to_device
from tqdm import tqdm

from fedmental.config.settings import Config
from fedmental.errors import TrainingError
from fedmental.features.columns import Columns
from fedmental.features.prompts import Prompts
from fedmental.features.survey_inputs import SurveyInputs
from fedmental.records.surveys.survey import Sample, Topic
from fedmental.scoring.anls import anls, canonical
from fedmental.scoring.classifying import Scores, all_scores, evaluating, logits_of
from fedmental.scoring.confusion import NOT_ALLOWED, confusion_matrix, macro_f1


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


def answers_of(model: Any, inputs: SurveyInputs, config: Config) -> list[Answer]:
    if isinstance(inputs, Columns):
        return _classified(model, inputs, config)
    if not all(weight.isfinite().all() for weight in model.parameters() if weight.requires_grad):
        raise TrainingError("The model's weights are no longer finite. Lower a learning rate.")
    return _generated(model, inputs, config)


def _classified(model: Any, columns: Columns, config: Config) -> list[Answer]:
    logits, answers = logits_of(model, columns, config.trainer), []
    for sample, row, allowed in zip(
        columns.samples, logits, columns.tensors["allowed"], strict=True
    ):
        probabilities = row[allowed].softmax(dim=0)
        best = sample.topic.answers[int(probabilities.argmax())]
        answers.append(Answer(sample, best, probabilities.tolist()))
    return answers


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
    areas = [area for group in by_topic(answers).values() if (area := _auroc(group)) is not None]
    return {
        **survey_scores(answers),
        "auroc": fmean(areas) if areas else None,
        "not_allowed": fmean(not answer.is_allowed for answer in answers),
    }


def _macro_f1(answers: Sequence[Answer]) -> float:
    allowed = answers[0].sample.topic.answers
    truths = [answer.sample.label for answer in answers]
    predictions = [allowed.index(one.text) if one.is_allowed else NOT_ALLOWED for one in answers]
    return macro_f1(confusion_matrix(truths, predictions, len(allowed)))


def _auroc(answers: Sequence[Answer]) -> float | None:
    if answers[0].probabilities is None:
        return None
    probabilities = torch.tensor([answer.probabilities for answer in answers], dtype=torch.float64)
    labels = torch.tensor([answer.sample.label for answer in answers])
    return all_scores(probabilities, labels, [])["auroc"]
