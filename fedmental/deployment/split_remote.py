"""A site's client part, as the split model sees it: the same calls, carried out over a line."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fedmental.deployment.split_hub import Line, SiteLeft
from fedmental.errors import TrainingError
from fedmental.training.state import overwrite, trainable
from lightning_modules.boundary import Boundary, Message, pack, unpack

log = logging.getLogger(__name__)

_REQUESTS = {"train": ["learn", "forward", "backward"], "answer": ["start", "advance"]}


class RowNumbers:
    """Stands in for the sites' samples. A batch says which rows a site is to train on."""

    def __getitem__(self, rows: Sequence[int]) -> tuple[Message, torch.Tensor]:
        return {"rows": torch.tensor(rows)}, torch.zeros(len(rows))


def weights_of(part: torch.nn.Module) -> Message:
    return {str(at): weight for at, weight in enumerate(trainable(part))}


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
        self._rate: Callable[[], float] = lambda: model.rate_of(1 + number)
        self._forget_gradients: Callable[[], None] = model.trunk.zero_grad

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
            overwrite(trainable(self.part), (sent[name] for name in expected))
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
                line.reply("reply", boundary.deliver(request, data))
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
