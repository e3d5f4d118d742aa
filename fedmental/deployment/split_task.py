"""The split server: it holds the trunk, and gives sites their turns as a simulation would."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule

from fedmental.config.settings import Config, PathLike
from fedmental.deployment.policy import recipe_of
from fedmental.deployment.records import site_data_record
from fedmental.deployment.split_hub import SCORES, Line, Shapes, SiteLeft, serving
from fedmental.errors import InputError, TrainingError
from fedmental.experiment import execute
from fedmental.hardware import autocast
from fedmental.training.components import build_model
from fedmental.training.monitor import Monitor, Row
from fedmental.training.outcome import Outcome
from fedmental.training.split.turns import turn_order
from fedmental.training.state import overwrite, trainable
from fedmental.training.task import RemoteSplit, Task
from lightning_modules.adapters import adam
from lightning_modules.boundary import Message, pack, unpack
from lightning_modules.split_server import SplitServer

log = logging.getLogger(__name__)


def coordinate_split(
    folder: Path, config: Config, out: PathLike, resume: bool, listen: str, timeout: float
) -> dict[str, Any]:
    model: Any = build_model(config, {"checkpoint": config.prompts.model})
    vocabulary, width = model.trunk.head.weight.shape
    rows = max(config.trainer.batch_size, config.prompts.answer_batch_size)
    part = sum(weight.nbytes for weight in trainable(model.client))
    # Under `labels: client`, every allowed answer follows the prompt.
    shapes = Shapes(rows, config.prompts.max_tokens + 256, width, vocabulary, part)
    with serving(folder, listen, recipe_of(config), shapes) as lines:
        task = SplitSitesTask(config, model, lines, timeout)
        result = execute(config, out, resume=resume, task=task)
        for line in task.present():
            line.reply("done", b"")
    return result


class SplitSitesTask(Task):
    """A split run whose clients are sites. The server knows only what they send."""

    model: Any  # A SplitLanguageModel, or a subclass.

    def __init__(self, config: Config, model: Any, lines: list[Line], timeout: float) -> None:
        self.config = config
        self.model = model.to(config.trainer.device)
        self.model_arguments = {"checkpoint": config.prompts.model}
        self.class_counts = None
        self.privacy_warnings = []
        self._lines = lines
        self._timeout = timeout
        self._optimizer = adam(model.trunk.parameters(), model.rates[0])
        self._server = SplitServer(model.trunk, self._step)
        self._sizes = [self._sizes_at(line) for line in lines]
        self._counts = torch.tensor(self._sizes).sum(dim=0).tolist()
        if not all(self._counts):
            raise InputError("No site lets its held-out people be scored: see `exact_evaluation`.")
        self.fingerprint = repr(
            [(line.name, own[0]) for line, own in zip(lines, self._sizes, strict=True)]
        )

    @property
    def train(self) -> RemoteSplit:
        return RemoteSplit(self._fit)

    @property
    def validation(self) -> None:
        return None

    def build_model(self) -> LightningModule:
        return build_model(self.config, self.model_arguments)

    def _sizes_at(self, line: Line) -> list[int]:
        """A joining site's numbers of training, validation and test samples."""
        try:
            message = unpack(line.receive(self._timeout)[1], self.model.device)
            train, *others = message["sizes"].tolist()
        except (SiteLeft, KeyError, TypeError, ValueError) as error:
            raise TrainingError(f"The site {line.name} did not join: {error}.") from error
        if not (isinstance(train, int) and 0 < train <= 10**7 and len(others) == 2):
            raise TrainingError(f"The site {line.name} gave a malformed count of samples.")
        return [train, *others]

    def present(self) -> list[Line]:
        return [line for line in self._lines if not line.left]

    def _fit(self, monitor: Monitor) -> Outcome:
        config, model = self.config, self.model
        clients = [list(range(own[0])) for own in self._sizes]
        generator, updates = torch.Generator().manual_seed(config.seed), 0
        if resumed := monitor.resumed:
            self._optimizer.load_state_dict(resumed["optimiser"])
            updates = resumed["updates"]
        for done in range(0 if resumed and resumed["stopped"] else config.federation.rounds):
            turns = turn_order(
                clients, config.trainer.batch_size, config.federation.local_epochs, generator
            )
            if done < monitor.steps:
                continue
            self._each("load", self._part() | {"rounds_done": torch.tensor(done)})
            samples = dict.fromkeys(range(len(self._lines)), 0)
            for at, (_, site, rows) in enumerate(turns, done * len(turns)):
                left = 1 - model.linear_decay * at / (len(turns) * config.federation.rounds)
                self._optimizer.param_groups[0]["lr"] = model.rates[0] * left
                rate = torch.tensor(model.rates[1] * left, dtype=torch.float64)
                self._command(
                    self._lines[site], "train", {"rows": torch.tensor(rows), "rate": rate}
                )
                samples[site] += len(rows)
            parts = self._each("send", {"rounds_done": torch.tensor(done + 1)}, self._is_part)
            shares = torch.tensor([samples[site] for site in parts], device=model.device).float()
            stacks = (
                torch.stack([one[name] for one in parts.values()], -1) for name in self._part()
            )
            overwrite(
                trainable(model.client), (stack @ (shares / shares.sum()) for stack in stacks)
            )
            updates += len(parts)
            state = {"optimiser": self._optimizer.state_dict(), "updates": updates}
            if not monitor.observe(done + 1, {}, partial(dict, state)):
                break
        return Outcome(None, updates, monitor.steps * len(self._lines) - updates)

    def validate(self) -> Row:
        return self._scores(1)[0]

    def test(self, folder: Path, outcome: Outcome, seconds: float) -> dict[str, Any]:
        test, constant = ({**scores, "auroc": None} for scores in self._scores(2))
        epsilon, lines = self.config.privacy.epsilon, self._lines
        record = site_data_record([line.name for line in lines], self.fingerprint)
        record["warnings"] += [
            f"The site {one.name} left: {one.left}." for one in lines if one.left
        ]
        # How a site divides it across its questions is in that site's schema.
        release = {
            "mechanism": "randomised-response",
            "neighbours": "replace",
            "count": 1,
            "epsilon": epsilon,
        }
        privacy: dict[str, Any] = {
            "epsilon": epsilon,
            "epsilon_replace": epsilon,
            "delta": 0.0,
            "unit": "respondent",
            "trust": "local",
            "noise": "secure",
            "warnings": [],
        }
        return {
            "counts": dict(zip(("train", "validation", "test"), self._counts, strict=True)),
            "test": test,
            "constant": constant,
            "cost": {
                "client_updates": outcome.client_updates,
                "failed_updates": outcome.failed_updates,
                "bytes_up": sum(line.bytes_up for line in lines),
                "bytes_down": sum(line.bytes_down for line in lines),
                "train_seconds": round(seconds, 2),
            },
            "privacy": epsilon and privacy | {"releases": [release]},
            "data": record,
        }

    def _scores(self, side: int) -> list[Row]:
        """The model's and the constant answer's, as means over sites by samples."""
        asked = self._part() | {"side": torch.tensor(side)}
        found = self._each("answer", asked, lambda one: [v.shape for v in one.values()] == [(2, 3)])
        weights = {site: self._sizes[site][side] for site in found}
        if not sum(weights.values()):
            raise TrainingError("No site that scores is left. Start them again, with --resume.")
        total: Any = sum(weights[site] * next(iter(one.values())) for site, one in found.items())
        return [
            dict(zip(SCORES, row, strict=True)) for row in (total / sum(weights.values())).tolist()
        ]

    def _part(self) -> Message:
        return {str(at): weight for at, weight in enumerate(trainable(self.model.client))}

    def _is_part(self, message: Message) -> bool:
        own, theirs = (
            {k: (v.shape, v.dtype) for k, v in one.items()} for one in (self._part(), message)
        )
        return own == theirs

    def _each(
        self, command: str, message: Message, is_sound: Callable[[Message], bool] | None = None
    ) -> dict[int, Message]:
        found = {
            site: self._command(line, command, message, is_sound)
            for site, line in enumerate(self._lines)
        }
        return {site: reply for site, reply in found.items() if reply is not None}

    def _command(
        self,
        line: Line,
        command: str,
        message: Message,
        is_sound: Callable[[Message], bool] | None = None,
    ) -> Message | None:
        """Serves the site's requests until it is ready again. None if it is out of the run."""
        if line.left:
            return None
        allowed = {"train": ["learn", "forward", "backward"], "answer": ["start", "advance"]}
        try:
            line.reply(command, pack(message))
            for _ in range(3 if command == "train" else 10**7):
                request, data = line.receive(self._timeout)
                if request not in allowed.get(command, ()):
                    break
                with autocast(self.config.trainer):
                    line.reply("reply", self._server.answer(request, data))
            reply = unpack(data, self.model.device)
            if request != "ready" or (is_sound and not is_sound(reply)):
                raise SiteLeft("it sent a message out of turn, or of the wrong shape")
        except (SiteLeft, RuntimeError, AttributeError, IndexError, ValueError) as error:
            line.left = str(error) if isinstance(error, SiteLeft) else "its message did not fit"
            self._optimizer.zero_grad()
            log.warning("The site %s is out of the run: %s.", line.name, line.left)
            if not self.present():
                raise TrainingError(
                    "Every site has left. Start them again, with --resume."
                ) from error
            return None
        return reply

    def _step(self) -> None:
        grads = [w.grad for w in trainable(self.model.trunk) if w.grad is not None]
        if not all(grad.isfinite().all() for grad in grads):
            raise SiteLeft("its update was not finite")
        self._optimizer.step()
        self._optimizer.zero_grad()
