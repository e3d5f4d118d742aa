"""The split server: it holds the trunk, and calls each site's client part over the network."""

import logging
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from fedmental.config.settings import Config, StoppingSettings
from fedmental.errors import InputError, TrainingError
from fedmental.features.examples import Examples
from fedmental.metrics.predictions import Predictions
from fedmental.metrics.scores import SURVEY_AT_SITES, SURVEY_VALIDATION, known, score
from fedmental.runs.folder import CHECKPOINTS, new_folder
from fedmental.runs.run import execute
from fedmental.system.hardware import autocast
from fedmental.tools.deployment.coordinator.records import (
    run_name,
    site_data_record,
    store_run_name,
)
from fedmental.tools.deployment.coordinator.split_hub import Line, Shapes, SiteLeft, serving
from fedmental.tools.deployment.coordinator.task import RemoteTask
from fedmental.tools.deployment.credentials import read_roster
from fedmental.tools.deployment.gate import Gate, too_late
from fedmental.tools.deployment.policy import recipe_of
from fedmental.tools.deployment.protocol import Study
from fedmental.tools.deployment.split_protocol import Greeting, text_in, weights_of
from fedmental.training.components import build_model
from fedmental.training.monitor import Row
from fedmental.training.state import overwrite, trainable
from fedmental.training.task import FitResult
from lightning_modules.boundary import Boundary, Message, pack, unpack

log = logging.getLogger(__name__)

_UNSCORED = (
    "No site lets its held-out people's answers cross the cut, so the model is not scored, and the "
    "last round is kept. A site allows scoring with `exact_evaluation`."
)
_REQUESTS = {"train": ["learn", "forward", "backward"], "answer": ["start", "advance"]}


class RowNumbers:
    """Stands in for the sites' samples. A batch says which rows a site is to train on."""

    def __getitem__(self, rows: Sequence[int]) -> tuple[Message, torch.Tensor]:
        return {"rows": torch.tensor(rows)}, torch.zeros(len(rows))


def use_sites(model: Any, lines: list[Line], timeout: float) -> list["RemoteClient"]:
    """Puts the sites in place of a `SplitLanguageModel`'s copies of its client."""
    for weight in trainable(model.trunk):
        weight.register_hook(_require_finite)
    model.copies = [RemoteClient(model, at, lines, timeout) for at in range(len(lines))]
    return list(model.copies)


def _require_finite(gradient: torch.Tensor) -> None:
    if not gradient.isfinite().all():
        raise SiteLeft("its update was not finite")


class RemoteClient(torch.nn.Module):
    """`part` holds the site's weights between epochs. The site takes its own optimiser's steps."""

    def __init__(self, model: Any, number: int, lines: list[Line], timeout: float) -> None:
        super().__init__()
        self.part = model.copies[number]
        self.line = lines[number]
        self.updates = 0
        self._lines = lines
        self._timeout = timeout
        self._device = model.device
        self._rate: Callable[[], float] = lambda: model.rate_of(1 + number)
        self._forget_gradients: Callable[[], None] = model.trunk.zero_grad

    def shared_tensors(self) -> list[torch.Tensor]:
        return self.part.shared_tensors()

    def optimizer(self, rate: float, layers_rate: float) -> torch.optim.Adam:
        return self.part.optimizer(rate, layers_rate)

    def begin_epoch(self, epoch: int) -> None:
        self.command("load", weights_of(self.part) | {"rounds_done": torch.tensor(epoch)})

    def backpropagate(
        self, boundary: Boundary, inputs: Message, labels: torch.Tensor, holder: str
    ) -> None:
        rate = torch.tensor(self._rate(), dtype=torch.float64)
        self.command("train", inputs | {"rate": rate}, boundary)

    def end_epoch(self, epoch: int) -> bool:
        expected = _layout(weights_of(self.part))
        asked = {"rounds_done": torch.tensor(epoch + 1)}
        sent = self.command("send", asked, is_sound=lambda one: _layout(one) == expected)
        if sent is not None:
            overwrite(self.shared_tensors(), (sent[name] for name in expected))
            self.updates += 1
        return sent is not None

    def command(
        self,
        command: str,
        message: Message,
        boundary: Boundary | None = None,
        is_sound: Callable[[Message], bool] | None = None,
    ) -> Message | None:
        """Serves the site's requests until it is ready again. None if it is out of the run."""
        line = self.line
        if line.left:
            return None
        try:
            line.reply(command, pack(message))
            for _ in range(3 if command == "train" else 10**7):
                request, data = line.receive(self._timeout)
                if boundary is None or request not in _REQUESTS[command]:
                    break
                line.reply("reply", pack(boundary.deliver(request, unpack(data, self._device))))
            reply = unpack(data, torch.device("cpu"))
            if request != "ready" or (is_sound and not is_sound(reply)):
                raise SiteLeft("it sent a message out of turn, or of the wrong shape")
        except (SiteLeft, RuntimeError, AttributeError, IndexError, ValueError) as error:
            line.left = str(error) if isinstance(error, SiteLeft) else "its message did not fit"
            self._forget_gradients()
            log.warning("The site %s is out of the run: %s.", line.name, line.left)
            if all(one.left for one in self._lines):
                raise TrainingError(
                    "Every site has left. Start them again, with --resume."
                ) from error
            return None
        return reply


def _layout(message: Message) -> dict[str, Any]:
    return {name: (tensor.shape, tensor.dtype) for name, tensor in message.items()}


def coordinate_split(
    folder: Path,
    listener: socket.socket,
    config: Config,
    out: Path | None,
    timeout: float,
) -> dict[str, Any]:
    """With no `out` it is a dry run, and returns each site's counts. A begun run goes on."""
    model: Any = build_model(config, {"checkpoint": config.prompts.model})
    vocabulary, width = model.trunk.head.weight.shape
    rows = max(config.trainer.batch_size, config.prompts.answer_batch_size)
    part = sum(weight.nbytes for weight in model.client.shared_tensors())
    # Under `labels: client`, every allowed answer follows the prompt.
    shapes = Shapes(rows, config.prompts.max_tokens + 256, width, vocabulary, part)
    gate = Gate(read_roster(folder))
    run = run_name(out, config)
    with serving(folder, listener, gate, recipe_of(config), run, shapes) as lines:
        greetings = _greetings(lines, gate.turned_away, timeout)
        task = SplitSitesTask(config, model, lines, greetings, timeout)
        if out is None:
            return {"sites": {name: own.counts for name, own in greetings.items()}}
        if not (out / CHECKPOINTS).is_dir():
            (new_folder(out, config.name) / CHECKPOINTS).mkdir()
        store_run_name(out, run)
        return execute(task.config, out, resume=True, task=task)


def _greetings(
    lines: list[Line], turned_away: Mapping[str, str], timeout: float
) -> dict[str, Greeting]:
    deadline = time.monotonic() + timeout
    said: list[str] = []
    while True:
        here = [line for line in lines if not line.inbox.empty()]
        away = [one.name for one in lines if one not in here and one.name not in turned_away]
        if not away or time.monotonic() > deadline:
            break
        if away != said:
            names = ", ".join(line.name for line in here) or "nobody yet"
            log.info("Waiting for %s. Here: %s.", ", ".join(away), names)
        said = away
        time.sleep(0.05)
    greetings = {line.name: Greeting.read(text_in(line.receive(timeout)[1])) for line in here}
    faults = list(turned_away.values())
    for name, own in greetings.items():
        faults += [f"The site {name} refused: {own.refusal}"] if own.refusal else []
    if away:
        faults.append(too_late(away))
    if faults:
        is_refused = any(own.refusal for own in greetings.values())
        raise (InputError if is_refused else TrainingError)(" ".join(faults))
    log.info("%s would serve the whole plan.", ", ".join(greetings))
    return greetings


class SplitSitesTask(RemoteTask):
    """A split run whose clients are sites. The server knows only what they send."""

    model: Any  # A SplitLanguageModel, or a subclass.

    def __init__(
        self,
        config: Config,
        model: Any,
        lines: list[Line],
        greetings: Mapping[str, Greeting],
        timeout: float,
    ) -> None:
        schemas = [own.survey.renamed(name) for name, own in greetings.items() if own.survey]
        super().__init__(config, greetings, Study(surveys=schemas))
        self.model = model.to(config.trainer.device)
        self.model_arguments = {"checkpoint": config.prompts.model}
        self.class_counts = None
        self._lines = lines
        self._sites = use_sites(model, lines, timeout)
        self._sizes = [greetings[line.name].counts["train"] for line in lines]
        self._is_scored = all(self._counts.values())
        if not self._is_scored:
            log.warning("Warning: %s", _UNSCORED)
            self.config = replace(config, stopping=StoppingSettings("none"))
        self.fingerprint = repr([(name, own.counts["train"]) for name, own in greetings.items()])

    @property
    def train(self) -> Examples:
        rows = [list(range(size)) for size in self._sizes]
        return Examples(RowNumbers()).grouped(rows, batch_size=self.config.trainer.batch_size)

    def validate(self) -> Row:
        if not self._is_scored:
            return {}
        predictions, _ = self._predictions("validation")
        return known(score(predictions, SURVEY_VALIDATION))

    def test(self, folder: Path, outcome: FitResult, seconds: float) -> dict[str, Any]:
        test = constant = dict.fromkeys(SURVEY_AT_SITES)
        if self._is_scored:
            test, constant = (score(one, SURVEY_AT_SITES) for one in self._predictions("test"))
        lines = self._lines
        record = site_data_record([line.name for line in lines], self.fingerprint, noised=False)
        record["warnings"] += [
            f"The site {one.name} left: {one.left}." for one in lines if one.left
        ]
        record["warnings"] += [] if self._is_scored else [_UNSCORED]
        most = max(site.updates for site in self._sites)
        failed = sum(most - site.updates for site in self._sites)
        return {
            "counts": self._counts,
            "test": test,
            "constant": constant,
            "cost": {
                "client_updates": outcome.client_updates - failed,
                "failed_updates": failed,
                "bytes_up": sum(line.bytes_up for line in lines),
                "bytes_down": sum(line.bytes_down for line in lines),
                "train_seconds": round(seconds, 2),
            },
            "privacy": self._privacy_record(None, bool(self._caveats)),
            "data": record,
        }

    def _predictions(self, side: str) -> tuple[list[Predictions], list[Predictions]]:
        """Have the sites answer one split. Returns the model's counts and the constant answer's."""
        asked = weights_of(self.model.client) | {"is_test": torch.tensor(side == "test")}
        predictions = []
        constant = []
        was_training = self.model.training
        self.model.eval()
        for site in self._sites:
            name = site.line.name
            is_sound = partial(_has_counts, self._confusion.size(name))
            with autocast(self.config.trainer):
                reply = site.command("answer", asked, self.model.answering_boundary, is_sound)
            if reply is not None:
                ours, guessed = reply["counts"].double().numpy()
                predictions += self._confusion.read({name: ours})
                constant += self._confusion.read({name: guessed})
        self.model.train(was_training)
        if not any(outcome.matrix.any() for outcome in predictions):
            raise TrainingError("No site that scores is left. Start them again, with --resume.")
        return predictions, constant


def _has_counts(size: int, reply: Mapping[str, torch.Tensor]) -> bool:
    return "counts" in reply and reply["counts"].shape == (2, size)
