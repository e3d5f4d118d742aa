"""The sections of a config that only surveys use."""

from dataclasses import dataclass
from typing import Literal

from fedmental.config.sections import require, require_positive

# The split learning paper's, word for word.
SYSTEM_PROMPT = (
    "You are a mental health assessment assistant. Answer the question concisely and directly "
    "based on the given information"
)


@dataclass(frozen=True)
class PromptSettings:
    """How a survey sample is put to a language model.

    Args:
        model: A LLaMA-family model's Hugging Face name or folder.
        tokenizer: Take the tokenizer and chat template from this model instead.
        system: The system prompt.
        max_tokens: The limit on a prompt and its answer.
        max_new_tokens: The limit on a generated answer; raised to fit the longest allowed one.
        answer_batch_size: Prompts that are answered at once.
        shots: Solved examples from training respondents, as many of them as fit.
        shot_choice: `paper` leaves out examples with the test sample's answer, so uses its label.
    """

    model: str | None = None
    tokenizer: str | None = None
    system: str = SYSTEM_PROMPT
    max_tokens: int = 1024
    max_new_tokens: int = 12
    answer_batch_size: int = 16
    shots: int = 0
    shot_choice: Literal["blind", "paper"] = "blind"

    def __post_init__(self) -> None:
        require_positive(self, "prompts", "max_tokens", "max_new_tokens", "answer_batch_size")
        require(self.shots >= 0, "prompts.shots", self.shots, "0 or more")


@dataclass(frozen=True)
class ShardSettings:
    """How respondents are shared among federated or split clients.

    Args:
        clients: How many institutions there are.
        volume: Shares of the samples: `equal`; as 1, 1/2, 1/3... (`power-law`); or 60 in 100
            at the first client (`dominant`).
        sources: Every client holds the same mix of surveys (`mixed`), or only `one` survey.
    """

    clients: int = 10
    volume: Literal["equal", "power-law", "dominant"] = "equal"
    sources: Literal["mixed", "one"] = "mixed"

    def __post_init__(self) -> None:
        require(1 <= self.clients <= 1000, "shards.clients", self.clients, "1 to 1000")


@dataclass(frozen=True)
class SplitSettings:
    """Split learning. Its rounds and local epochs are those of --federation.

    Args:
        labels: Who computes the loss. With `client`, nothing sent forward depends on a label,
            but the gradient still tells it.
        clip_norm: Bound the length of each token's activation. A heuristic, with no epsilon.
        noise_ratio: Add Gaussian noise of this many times that length to each.
    """

    labels: Literal["server", "client"] = "server"
    clip_norm: float | None = None
    noise_ratio: float = 0.0

    def __post_init__(self) -> None:
        require_positive(self, "split", "clip_norm")
        ratio, rule = self.noise_ratio, "0 to 1000, and 0 without --split.clip_norm"
        require(0 <= ratio <= (1000 if self.clip_norm else 0), "split.noise_ratio", ratio, rule)
