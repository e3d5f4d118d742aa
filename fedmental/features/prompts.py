"""Turn survey samples into a language model's batches, in its own chat template.

They serve the split learning paper's zero-shot, few-shot, LoRA and split configurations.
"""

import logging
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from jinja2 import TemplateError
from torch.nn.utils.rnn import pad_sequence

from fedmental.config.settings import Config, PromptSettings
from fedmental.data.surveys.survey import Sample
from fedmental.errors import InputError
from fedmental.features.survey_columns import SampleRows, hidden_fields
from fedmental.features.tokens import check_vocabulary, loading_pretrained
from lightning_modules.pretrained import load_pretrained
from lightning_modules.segments import FIRST_ANSWER, IGNORED, PADDING, PROMPT

log = logging.getLogger(__name__)

_QUESTION = "What is the answer?"

Turn = tuple[str, str]
"""A question and its answer."""


class Chat:
    """A model's tokenizer and chat template, with the system prompt.

    `answer(text)` gives an answer's tokens, and `stop_ids` are the tokens that end one.
    """

    def __init__(self, settings: PromptSettings) -> None:
        self._system, self.name = settings.system, settings.tokenizer or str(settings.model)
        with loading_pretrained():
            self._tokenizer = load_pretrained("AutoTokenizer", self.name)
            self._config = load_pretrained("AutoConfig", str(settings.model))
        if not self._tokenizer.chat_template:
            raise InputError(
                f"{self.name}: has no chat template. Name an instruction-tuned model, or borrow "
                "the template of one with the same vocabulary with --prompts.tokenizer."
            )
        added = self._tokenizer.added_tokens_decoder
        self._special = {n for n, token in added.items() if token.special}
        marks = (re.escape(added[number].content) for number in sorted(self._special))
        self._marks = re.compile("|".join(marks) or "(?!)")
        self.answer = cache(self._answer)
        self.stop_ids = {self.answer("yes")[-1], self._tokenizer.eos_token_id} - {None}

    def prompt(self, question: str, shots: Sequence[Turn] = ()) -> list[int]:
        """Return the tokens that ask a question, after any few-shot examples."""
        return self.encode(self._render([*(text for shot in shots for text in shot), question]))

    def _answer(self, answer: str) -> list[int]:
        """Return an answer's tokens, up to and including the one that ends the turn."""
        # From the question on, since some templates move the system prompt to the last turn.
        asked, answered = (
            self._render(turns).rpartition(_QUESTION)[2]
            for turns in ([_QUESTION], [_QUESTION, answer])
        )
        tokens = self.encode(answered.removeprefix(asked))
        ends = [at for at, token in enumerate(tokens) if token in self._special]
        if not (answered.startswith(asked) and ends):
            raise InputError(
                f"{self.name}: its chat template does not follow a prompt with the answer and an "
                "end-of-turn token. Name another with --prompts.tokenizer."
            )
        return tokens[: ends[0] + 1]

    def encode(self, text: str) -> list[int]:
        """Tokenise text without adding special tokens."""
        tokens = self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
        check_vocabulary(self.name, self._config, tokens)
        return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        """Turn tokens back into text, leaving out special ones."""
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))

    def _render(self, texts: Sequence[str]) -> str:
        """Apply the chat template to alternating user and assistant turns."""
        # Respondents' text stays text: it cannot end a turn.
        turns = [
            {"role": ("user", "assistant")[at % 2], "content": self._marks.sub(" ", text)}
            for at, text in enumerate(texts)
        ]
        try:
            return self._apply_template([{"role": "system", "content": self._system}, *turns])
        except TemplateError:  # Gemma's has no system role.
            turns[0]["content"] = f"{self._system}\n\n{turns[0]['content']}"
        try:
            return self._apply_template(turns)
        except TemplateError as error:
            raise InputError(
                f"{self.name}: its chat template fails ({error}). Name another with "
                "--prompts.tokenizer."
            ) from error

    def _apply_template(self, turns: list[dict[str, str]]) -> str:
        return self._tokenizer.apply_chat_template(
            turns,
            tokenize=False,
            add_generation_prompt=turns[-1]["role"] == "user",
            date_string="26 Jul 2024",  # Llama 3.2 would write today's, and no run would repeat.
            enable_thinking=False,  # Qwen3 would think aloud before it answers.
        )


@dataclass(frozen=True)
class Prompts(SampleRows):
    """Tokenised survey samples. Only the tokens of the true answer have labels.

    With `every_answer`, a batch's inputs hold all allowed answers, and so do not reveal the label.
    """

    tokens: list[list[int]]
    shots: list[int]
    truncated: int
    chat: Chat
    every_answer: bool
    model_arguments: dict[str, Any]

    def take(self, rows: Sequence[int]) -> dict[str, torch.Tensor]:
        """Return a batch of prompts without answers, for generation."""
        tokens = [self.tokens[row] for row in rows]
        return _inputs(tokens, [[PROMPT] * len(prompt) for prompt in tokens])

    def with_every_answer(
        self, rows: Sequence[int]
    ) -> tuple[dict[str, torch.Tensor], list[list[int]]]:
        """Return one outcome's prompts, each with all its answers after it, and the answers."""
        answers = [self.chat.answer(one) for one in self.samples[rows[0]].topic.answers]
        fed = [token for answer in answers for token in answer[:-1]]
        marks = [at for at, answer in enumerate(answers, FIRST_ANSWER) for _ in answer[:-1]]
        prompts = [self.tokens[row] for row in rows]
        inputs = _inputs(
            [own + fed for own in prompts], [[PROMPT] * len(own) + marks for own in prompts]
        )
        return inputs, answers

    def __getitem__(self, rows: Sequence[int]) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
        tokens, segments, labels = zip(*map(self._with_answers, rows), strict=True)
        return _inputs(tokens, segments), _padded(labels, IGNORED)

    def _with_answers(self, row: int) -> tuple[list[int], list[int], list[int]]:
        """Return one sample's tokens, segments and next-token labels for teacher forcing."""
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
    """Tokenise each sample's prompt to fit `--prompts.max_tokens`.

    `train` supplies the few-shot examples.
    """
    candidates = list(train) if config.prompts.shots else []
    random.Random(config.seed).shuffle(candidates)
    fitted = [
        _fit_to_limit(sample, _shots(sample, candidates, config), chat, config)
        for sample in samples
    ]
    if truncated := sum(cut for _, _, cut in fitted):
        log.warning(
            "%d of %d inputs were cut to fit --prompts.max_tokens.", truncated, len(samples)
        )
    wanted = config.prompts.shots
    if short := [shots for _, shots, _ in fitted if shots < wanted]:
        log.warning(
            "Warning: %d of %d prompts have fewer than %d examples, and some only %d. Raise "
            "--prompts.max_tokens, or --data.train_samples.",
            *(len(short), len(samples), wanted, min(short)),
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
    """Return the user's turn: the instruction, then the respondent's visible answers."""
    return f"{sample.instruction}\n\n{sample.input(hidden_fields(sample.topic, config))}"


def _shots(sample: Sample, candidates: Sequence[Sample], config: Config) -> list[Turn]:
    """Choose few-shot examples that ask about the same outcome.

    The `paper` choice skips those with the sample's own answer, as the split learning paper's
    few-shot configuration does. That uses the sample's label.
    """
    shots: list[Turn] = []
    for other in candidates:
        excluded = config.prompts.shot_choice == "paper" and other.output == sample.output
        if other.topic.name == sample.topic.name and not excluded:
            shots.append((_question(other, config), str(other.output)))
            if len(shots) == config.prompts.shots:
                break
    return shots


def _fit_to_limit(
    sample: Sample, shots: list[Turn], chat: Chat, config: Config
) -> tuple[list[int], int, bool]:
    """Fit a prompt to the token limit. Returns its tokens, its shots and whether it was cut.

    Few-shot examples are dropped first, then the end of the input. The instruction and the answer
    are never cut.
    """
    token_limit = config.prompts.max_tokens - max(len(chat.answer(a)) for a in sample.topic.answers)
    question = _question(sample, config)
    tokens, count = chat.prompt(question), 0
    while (
        count < len(shots)
        and len(longer := chat.prompt(question, shots[: count + 1])) <= token_limit
    ):
        tokens, count = longer, count + 1
    if len(tokens) <= token_limit:
        return tokens, count, False
    kept = chat.encode(question.removeprefix(sample.instruction))
    while (excess := len(tokens) - token_limit) > 0:
        if not (kept := kept[:-excess]):
            raise InputError(
                f"--prompts.max_tokens is {config.prompts.max_tokens}, which leaves no room for "
                f"the answers that {sample.topic.name} is asked about. Raise it."
            )
        tokens = chat.prompt(sample.instruction + chat.decode(kept))
    return tokens, 0, True
