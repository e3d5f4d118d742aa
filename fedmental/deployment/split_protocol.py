"""What the split server and its sites tell each other, beside activations and gradients."""

from typing import Literal

import torch

from fedmental.deployment.protocol import Body, Count
from lightning_modules.boundary import pack, unpack

STEP_ROUTE = "/split/1/step"
SCORES = ("anls", "accuracy", "macro_f1")
"""What a site reports of its held-out people, in this order."""


class Greeting(Body):
    """A site's first message: its numbers of samples, or why it will not serve."""

    counts: dict[Literal["train", "validation", "test"], Count] = {}
    caveats: list[str] = []
    refusal: str = ""


def as_message(text: str) -> bytes:
    return pack({"text": torch.tensor(list(text.encode()), dtype=torch.uint8)})


def text_in(data: bytes) -> str:
    text = unpack(data, torch.device("cpu")).get("text", torch.zeros(0))
    return text.byte().numpy().tobytes().decode(errors="replace")
