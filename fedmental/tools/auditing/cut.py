"""What a split server reads from the messages of training respondents."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import torch
from lightning.fabric.utilities import move_data_to_device
from tqdm import tqdm

from fedmental.config.settings import Config
from fedmental.data.surveys.survey import Sample
from fedmental.features.prompts import Prompts
from fedmental.features.survey_columns import hidden_fields
from fedmental.privacy.activation_noise import clip_tokens
from lightning_modules import SplitLanguageModel
from lightning_modules.boundary import Boundary, Message
from lightning_modules.segments import IGNORED, predicting


class _CuriousServer:
    """Keeps what it is sent, and trains nothing."""

    def __init__(self, model: SplitLanguageModel) -> None:
        self._model = model
        self.heard: Message = {}

    @torch.no_grad()
    def answer(self, request: str, message: Message) -> Message:
        self.heard |= message
        activations = self.heard["activations"]
        if request == "forward":
            return {"logits": self._model.trunk(activations, self.heard["segments"])}
        return {"gradient": torch.zeros_like(activations), "loss": torch.zeros(())}

    def answer_tokens(self) -> list[int]:
        """They are sent as labels, or are the only logits whose gradient is negative."""
        if "labels" in self.heard:
            labels = self.heard["labels"][predicting(self.heard["segments"])]
            return labels[labels != IGNORED].tolist()
        gradient = self.heard["gradient"]
        return gradient[gradient.any(dim=1)].argmin(dim=1).tolist()


def cut_recovery(
    model: SplitLanguageModel, sent: Prompts, truths: Sequence[Sample], config: Config
) -> dict[str, Any]:
    """The server averages the clients' parts, so it knows the activation of every token."""
    model.to(config.trainer.device)
    with torch.no_grad():
        every_token = torch.arange(len(model.trunk.head.weight), device=model.device)
        table = clip_tokens(model.client.forward(every_token), config.split.clip_norm)
    halved_squares = table.square().sum(dim=1) / 2

    tokens, labels, answers = [], [], list[tuple[str, str, str]]()
    for row, truth in enumerate(tqdm(truths, "Attacking", delay=5, leave=False)):
        server, prompt = _CuriousServer(model), sent.tokens[row]
        inputs, targets = move_data_to_device(sent[[row]], model.device)
        model.client.backpropagate(Boundary(server.answer), inputs, targets, config.split.labels)
        activations = server.heard["activations"][0, : len(prompt)]
        nearest = (activations @ table.T - halved_squares).argmax(dim=1).tolist()
        tokens += [guess == token for guess, token in zip(nearest, prompt, strict=True)]
        labels.append(server.answer_tokens() == sent.chat.answer(str(truth.output)))
        answers += _answers_read(sent, row, nearest, truth, config)
    return {
        "token_recovery": fmean(tokens),
        "token_baseline": commonest_share([("", token) for row in sent.tokens for token in row]),
        "answer_recovery": fmean(read == true for _, true, read in answers) if answers else None,
        "answer_baseline": commonest_share([(field, true) for field, true, _ in answers]),
        "label_recovery": fmean(labels),
        "label_baseline": commonest_share([(one.topic.name, one.output) for one in truths]),
    }


def _answers_read(
    sent: Prompts, row: int, nearest: list[int], truth: Sample, config: Config
) -> Iterator[tuple[str, str, str]]:
    """Each coded question's name, its true answer, and what the server reads in its place."""
    prompt, schema, decode = sent.tokens[row], truth.topic.survey.schema, sent.chat.decode
    hidden = hidden_fields(truth.topic, config)
    text, told = decode(prompt), sent.samples[row].known(hidden)
    ends = [len(decode(prompt[: at + 1])) for at in range(len(prompt))]
    for field, true in truth.known(hidden).items():
        if schema.answers_of(field):
            lead, read = f"\n{schema.wording_of(field)}: ", ""
            if field in told and (found := text.find(lead + told[field])) >= 0:
                start, stop = found + len(lead), found + len(lead) + len(told[field])
                spans = zip(nearest, [0, *ends], ends, strict=False)
                read = decode([token for token, a, b in spans if b > start and a < stop]).strip()
            yield f"{schema.name}/{field}", true, read


def commonest_share(pairs: Sequence[tuple[str, Any]]) -> float | None:
    """Return the accuracy of always guessing each name's commonest value."""
    counts: dict[str, Counter[Any]] = defaultdict(Counter)
    for name, value in pairs:
        counts[name][value] += 1
    return sum(max(one.values()) for one in counts.values()) / len(pairs) if pairs else None
