"""What the split server and its sites tell each other, beside activations and gradients."""

from typing import Literal

import torch

from fedmental.data.surveys.schema import Schema
from fedmental.privacy.public import Unit
from fedmental.tools.deployment.protocol import Body, Count
from lightning_modules.boundary import Message, pack, unpack
from lightning_modules.split_client import SplitClient

STEP_ROUTE = "/split/1/step"


class Greeting(Body):
    """A site's first message: its numbers of samples, or why it will not serve.

    A site that lets its held-out people be scored adds its `survey`, which says what its confusion
    counts are of.
    """

    counts: dict[Literal["train", "validation", "test"], Count] = {}
    survey: Schema | None = None
    caveats: list[str] = []
    unit: Unit = "respondent"
    undeclared: list[Literal["schemas", "people"]] = []
    refusal: str = ""


def weights_of(part: SplitClient) -> Message:
    """Return what clients average, as a message."""
    return {str(at): tensor for at, tensor in enumerate(part.shared_tensors())}


def as_message(text: str) -> bytes:
    """Pack text as a message of tensors."""
    return pack({"text": torch.tensor(list(text.encode()), dtype=torch.uint8)})


def text_in(data: bytes) -> str:
    """Read the text that `as_message` packed."""
    text = unpack(data, torch.device("cpu")).get("text", torch.zeros(0))
    return text.byte().numpy().tobytes().decode(errors="replace")
