"""What a client rule keeps for each client, on disk: any worker can find it, and a run can resume.

A file is named for the round that wrote it. The one before stays, in case that round is lost.
"""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from fedmental.cache import replacing
from fedmental.errors import InputError

CLIENT_STATES = "checkpoints/clients"
"""Where, in a run folder, simulated clients keep theirs."""

State = dict[str, NDArray[Any]]


class ClientStates:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def load(self, client: int, round_number: int) -> State:
        """As the client left it before this round."""
        earlier = [number for number in self._rounds(client) if number < round_number]
        if not earlier:
            return {}
        path = self._folder / str(client) / str(max(earlier))
        return load(_checked(path))

    def check(self) -> None:
        """Before a run resumes. In a round, a damaged file would be one client's failure."""
        for path in self._folder.glob("*/[0-9]*"):
            _checked(path)

    def save(self, client: int, round_number: int, state: State) -> None:
        earlier = [number for number in self._rounds(client) if number < round_number]
        if not (state or earlier):
            return
        own = self._folder / str(client)
        own.mkdir(mode=0o700, parents=True, exist_ok=True)
        data = save({name: np.array(array, order="C") for name, array in state.items()})
        with replacing(own / str(round_number)) as file:
            file.write(hashlib.sha256(data).digest() + data)
        for number in sorted(earlier)[:-1]:
            (own / str(number)).unlink()

    def forget_after(self, round_number: int) -> None:
        """A round that was never checkpointed may be run again with other clients."""
        for path in self._folder.glob("*/[0-9]*"):
            if int(path.name) > round_number:
                path.unlink()

    def _rounds(self, client: int) -> list[int]:
        return [int(path.name) for path in (self._folder / str(client)).glob("[0-9]*")]


def _checked(path: Path) -> bytes:
    stored = path.read_bytes()
    digest, data = stored[:32], stored[32:]
    if hashlib.sha256(data).digest() != digest:
        raise InputError(f"{path}: damaged. Restore it, or change --out.")
    return data
