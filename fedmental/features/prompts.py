"""Survey samples as a language model's batches. `lightning_modules.segments` has the layout."""

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from fedmental.config.settings import Config
from fedmental.errors import InputError
from fedmental.features.chat import Chat, Turn
from fedmental.features.hiding import hidden_fields
from fedmental.records.surveys.survey import Sample
from lightning_modules.segments import FIRST_ANSWER, IGNORED, PADDING, PROMPT

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prompts(Dataset):
    """With `every_answer`, a batch's inputs hold all allowed answers, and so tell no label."""

    samples: Sequence[Sample]
    tokens: list[list[int]]
    shots: list[int]
    truncated: int
    chat: Chat
    every_answer: bool
    model_arguments: dict[str, Any]

    def __len__(self) -> int:
        return len(self.samples)

    def take(self, rows: Sequence[int]) -> dict[str, torch.Tensor]:
        """Prompts alone, to be answered."""
        tokens = [self.tokens[row] for row in rows]
        return _inputs(tokens, [[PROMPT] * len(prompt) for prompt in tokens])

    def __getitem__(self, rows: Sequence[int]) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
        tokens, segments, labels = zip(*map(self._with_answers, rows), strict=True)
        return _inputs(tokens, segments), _padded(labels, IGNORED)

    def _with_answers(self, row: int) -> tuple[list[int], list[int], list[int]]:
        sample, tokens = self.samples[row], list(self.tokens[row])
        truth = self.chat.answer(str(sample.output))
        segments, labels = [PROMPT] * len(tokens), [*[IGNORED] * (len(tokens) - 1), truth[0]]
        sent = sample.topic.answers if self.every_answer else [str(sample.output)]
        for segment, answer in enumerate(sent, FIRST_ANSWER):
            fed = self.chat.answer(answer)[:-1]
            tokens += fed
            segments += [segment] * len(fed)
            labels += truth[1:] if answer == sample.output else [IGNORED] * len(fed)
        return tokens, segments, labels


def _padded(rows: Sequence[list[int]], filler: int) -> torch.Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], True, filler)


def _inputs(tokens: Sequence[list[int]], segments: Sequence[list[int]]) -> dict[str, torch.Tensor]:
    return {"input_ids": _padded(tokens, 0), "segments": _padded(segments, PADDING)}


def make_prompts(
    samples: Sequence[Sample], train: Sequence[Sample], chat: Chat, config: Config
) -> Prompts:
    """`train` supplies the few-shot examples."""
    candidates = list(train) if config.prompts.shots else []
    random.Random(config.seed).shuffle(candidates)
    fitted = [_fit(sample, _shots(sample, candidates, config), chat, config) for sample in samples]
    if truncated := sum(cut for _, _, cut in fitted):
        log.warning(
            "%d of %d inputs were cut to fit --prompts.max_tokens.", truncated, len(samples)
        )
    return Prompts(
        samples,
        [tokens for tokens, _, _ in fitted],
        [shots for _, shots, _ in fitted],
        truncated,
        chat,
        every_answer=config.split.labels == "client",
        model_arguments={"checkpoint": config.prompts.model},
    )


def _question(sample: Sample, config: Config) -> str:
    return f"{sample.instruction}\n\n{sample.input(hidden_fields(sample.topic, config))}"


def _shots(sample: Sample, candidates: Sequence[Sample], config: Config) -> list[Turn]:
    shots: list[Turn] = []
    for other in candidates:
        excluded = config.prompts.shot_choice == "paper" and other.output == sample.output
        if other.topic.name == sample.topic.name and not excluded:
            shots.append((_question(other, config), str(other.output)))
            if len(shots) == config.prompts.shots:
                break
    return shots


def _fit(
    sample: Sample, shots: list[Turn], chat: Chat, config: Config
) -> tuple[list[int], int, bool]:
    """Examples give way first, then the input's end. The instruction and answer never do."""
    room = config.prompts.max_tokens - max(len(chat.answer(a)) for a in sample.topic.answers)
    question = _question(sample, config)
    tokens, count = chat.prompt(question), 0
    while count < len(shots) and len(longer := chat.prompt(question, shots[: count + 1])) <= room:
        tokens, count = longer, count + 1
    if len(tokens) <= room:
        return tokens, count, False
    kept = chat.encode(question.removeprefix(sample.instruction))
    while (excess := len(tokens) - room) > 0:
        if not (kept := kept[:-excess]):
            raise InputError(
                f"--prompts.max_tokens is {config.prompts.max_tokens}, which leaves no room for "
                f"the answers that {sample.topic.name} is asked about. Raise it."
            )
        tokens = chat.prompt(sample.instruction + chat.decode(kept))
    return tokens, 0, True
