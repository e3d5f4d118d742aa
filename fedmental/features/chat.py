"""A survey sample as tokens, in the model's own chat template."""

import re
from collections.abc import Sequence
from functools import cache

from fedmental.config.settings import PromptSettings
from fedmental.errors import InputError
from lightning_modules.pretrained import PretrainedError, load_pretrained

Turn = tuple[str, str]
"""A question and its answer."""


class Chat:
    def __init__(self, settings: PromptSettings) -> None:
        self._system, self.name = settings.system, settings.tokenizer or str(settings.model)
        try:
            self._tokenizer = load_pretrained("AutoTokenizer", self.name)
        except PretrainedError as error:
            raise InputError(str(error)) from error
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
        return self.encode(self._render([*(text for shot in shots for text in shot), question]))

    def _answer(self, answer: str) -> list[int]:
        """Up to and with the token that ends the turn."""
        asked, answered = self._render(["?"]), self._render(["?", answer])
        tokens = self.encode(answered.removeprefix(asked))
        ends = [at for at, token in enumerate(tokens) if token in self._special]
        if not (answered.startswith(asked) and ends):
            raise InputError(
                f"{self.name}: its chat template does not follow a prompt with the answer and an "
                "end-of-turn token. Name another with --prompts.tokenizer."
            )
        return tokens[: ends[0] + 1]

    def encode(self, text: str) -> list[int]:
        return self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))

    def _render(self, texts: Sequence[str]) -> str:
        # Respondents' text stays text: it cannot end a turn.
        turns = [
            {"role": ("user", "assistant")[at % 2], "content": self._marks.sub(" ", text)}
            for at, text in enumerate(texts)
        ]
        return self._tokenizer.apply_chat_template(
            [{"role": "system", "content": self._system}, *turns],
            tokenize=False,
            add_generation_prompt=len(texts) % 2 == 1,
            date_string="26 Jul 2024",  # Llama 3.2 would write today's, and no run would repeat.
        )
