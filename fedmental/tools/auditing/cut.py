"""What a split server reads from the messages of training respondents."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import torch
from lightning.fabric.utilities import move_data_to_device
from tqdm import tqdm

from fedmental.config.settings import Config
from fedmental.data.surveys.survey import Sample
from fedmental.errors import InputError
from fedmental.features.prompts import Prompts
from fedmental.features.survey_columns import hidden_fields
from fedmental.privacy.activation_noise import clip_tokens
from fedmental.tools.auditing.client_noise import Noise, QuietClient
from fedmental.tools.auditing.inversion import LEAST_READ, Attack, Inversion, why_not_read
from lightning_modules import SplitLanguageModel
from lightning_modules.boundary import Boundary, Message
from lightning_modules.segments import IGNORED, predicting

_OURS = "inversion"
_MOST_SLOW = 10  # Prompts, where each token takes a pass through the client.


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


class _Reading(NamedTuple):
    """The prompts that an attack read, its share of right tokens, and why that may mean nothing."""

    prompts: list[list[int]]
    share: float
    doubt: str | None


def cut_recovery(
    model: SplitLanguageModel,
    sent: Prompts,
    truths: Sequence[Sample],
    known: Prompts,
    config: Config,
    own_attack: Attack | None = None,
) -> dict[str, Any]:
    """Attack the messages of the `sent` prompts. The server has the `known` ones' text."""
    model.to(config.trainer.device).train()
    heard, labels = [], []
    for row, truth in enumerate(tqdm(truths, "Listening", delay=5, leave=False)):
        server = _CuriousServer(model)
        inputs, targets = move_data_to_device(sent[[row]], model.device)
        model.client.backpropagate(Boundary(server.answer), inputs, targets, config.split.labels)
        heard.append(server.heard["activations"][0])
        labels.append(server.answer_tokens() == sent.chat.answer(str(truth.output)))
    readings = _readings(model, heard, sent.tokens, known, config, own_attack)
    name = max(readings, key=lambda one: (not readings[one].doubt, readings[one].share))
    best = readings[name]
    read = [] if best.doubt else best.prompts
    answers = [
        answer
        for row, tokens in enumerate(read)
        if len(tokens) == len(sent.tokens[row])
        for answer in _answers_read(sent, row, tokens, truths[row], config)
    ]
    return {
        "token_recovery": None if best.doubt else best.share,
        "token_baseline": commonest_share([("", token) for row in sent.tokens for token in row]),
        "token_attack": name,
        "token_attacks": {
            key: None if one.doubt and key == _OURS else one.share for key, one in readings.items()
        },
        "token_samples": len(read),
        "token_not_attacked": best.doubt,
        "answer_recovery": fmean(read == true for _, true, read in answers) if answers else None,
        "answer_baseline": commonest_share([(field, true) for field, true, _ in answers]),
        "label_recovery": fmean(labels),
        "label_baseline": commonest_share([(one.topic.name, one.output) for one in truths]),
    }


@torch.no_grad()
def _readings(
    model: SplitLanguageModel,
    heard: list[torch.Tensor],
    truths: list[list[int]],
    known: Prompts,
    config: Config,
    own_attack: Attack | None,
) -> dict[str, _Reading]:
    """Run each attack. A high figure speaks for itself, and a low one is put to the test."""
    sample = move_data_to_device(known[[0]][0], model.device)
    trial = torch.tensor(known.tokens[:1], device=model.device)
    client = QuietClient(model.client, partial(clip_tokens, bound=config.split.clip_norm), trial)
    is_exact = torch.allclose(model.client(trial), client(trial), rtol=1e-4, atol=1e-6)
    schemas = {one.topic.survey.name: one.topic.survey.schema for one in known.samples}
    lines = [
        f"\n{schema.wording_of(field)}: {answer}"
        for schema in schemas.values()
        for field in schema.questions
        for answer in schema.answers_of(field) or ["0123456789"]
    ]
    texts = [*known.tokens, *map(known.chat.encode, lines)]
    noise = None if is_exact else Noise(client, trial)
    ours = Inversion(client, trial, texts, noise.best_distance() if noise else None)

    def judged(prompts: list[list[int]], doubt: Callable[[], str | None]) -> _Reading:
        rows = zip(prompts, truths, strict=False)
        share = fmean(a == b for row in rows for a, b in zip(*row, strict=False))
        if share >= LEAST_READ:
            return _Reading(prompts, share, None)
        return _Reading(prompts, share, (noise and noise.why_not_independent()) or doubt())

    def doubt_of_ours() -> str | None:
        if noise and (spread := noise.why_not_in_place()):
            return spread
        quiet, length = Inversion(client, trial, texts), trial.shape[1]
        return why_not_read(lambda one: quiet.read(one[:length], client), client, sample)

    prompts = [one[: len(truth)] for one, truth in zip(heard, truths, strict=True)]
    some = tqdm(prompts[: None if ours.is_quick else _MOST_SLOW], "Attacking", delay=5, leave=False)
    read = [ours.read(one, client) for one in some if not ours.is_spent]
    readings = {_OURS: judged(read, doubt_of_ours)}
    if own_attack:

        def theirs(activations: torch.Tensor) -> list[int]:
            tokens = list(map(int, own_attack.read(activations.clone(), client)))
            if len(tokens) != len(activations):
                raise InputError("--attack: its `read` must return one token for each position.")
            return tokens

        read = [theirs(one)[: len(truth)] for one, truth in zip(heard, truths, strict=True)]
        doubt = partial(why_not_read, theirs, client, sample)
        readings[type(own_attack).__name__] = judged(read, doubt)
    return readings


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
