"""What a run needs to go on after it was stopped: its last state, and its private answers."""

import hashlib
import io
import json
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from fedmental.config.settings import KNOWN_FORMATS, Config
from fedmental.errors import InputError
from fedmental.privacy.mechanism import mechanism_of
from fedmental.runs.folder import (
    CHECKPOINTS,
    CONFIG,
    RESULT,
    RUN_FORMAT,
    SYNTHETIC,
    read_json,
    write_json,
)
from fedmental.runs.migration import migrated_checkpoint
from fedmental.system.cache import replacing


class Checkpoints:
    """Saves a run's state after each step. `stored` is that of an earlier start, if any."""

    def __init__(self, folder: Path, fingerprint: str, is_private: bool) -> None:
        self._path = folder / CHECKPOINTS / "state.pt"
        self._head = {"format": RUN_FORMAT, "fingerprint": fingerprint}
        self._earlier, self._started, self.stored = 0.0, time.perf_counter(), None
        if not self._path.exists():
            self.save(None)
            return
        state = load_checked(self._path)
        if state["format"] not in KNOWN_FORMATS:
            raise InputError(f"{self._path}: is of a later format. Upgrade FedMental.")
        state = migrated_checkpoint(state, fingerprint, is_private)
        if state["fingerprint"] != fingerprint:
            raise InputError(
                f"{folder}: its data, markers or schemas have changed since the run began. "
                "Restore them, or change --out."
            )
        self._earlier, self.stored = state["seconds"], state["monitor"]

    @property
    def seconds(self) -> float:
        """Training seconds, including the time before a resume."""
        return self._earlier + time.perf_counter() - self._started

    def start_clock(self) -> None:
        """Start timing this start's training."""
        self._started = time.perf_counter()

    def save(self, monitor: dict[str, Any] | None) -> None:
        """Store the monitor's state atomically. None clears it."""
        # Through memory, because torch would turn a full disk's error into one of its own.
        torch.save(self._head | {"seconds": self.seconds, "monitor": monitor}, held := io.BytesIO())
        with replacing(self._path) as file:
            file.write(held.getbuffer())


def load_checked(path: Path) -> Any:
    """Load a checkpoint, verifying the checksums that `torch.load` would ignore."""
    checked = io.BytesIO()
    try:
        with zipfile.ZipFile(path) as stored, zipfile.ZipFile(checked, "w") as copy:
            for part in stored.infolist():
                copy.writestr(part.filename, stored.read(part))
        checked.seek(0)
        return torch.load(checked, "cpu", weights_only=True)
    except Exception as error:  # Each place of damage has an error of its own.
        raise InputError(f"{path}: damaged. Restore it, or change --out.") from error


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Lock a run's folder. The system frees the lock if the process dies."""
    (own := folder / CHECKPOINTS).mkdir(exist_ok=True)
    try:
        lock = FileLock(own / "lock", timeout=0).acquire()
    except Timeout as error:
        raise InputError(f"{folder}: another run is using this folder. Change --out.") from error
    with lock:
        for partial in (*folder.glob(".partial-*"), *own.glob(".partial-*")):
            partial.unlink()
        yield


def _draw_file(folder: Path, config: Config) -> Path:
    is_synthetic = mechanism_of(config).draws_respondents
    return folder / SYNTHETIC if is_synthetic else folder / CHECKPOINTS / "responses.json"


def write_draw(folder: Path, config: Config, draw: dict[str, Any]) -> None:
    """Store a run's synthetic or randomised answers, unless an earlier start did."""
    if not (path := _draw_file(folder, config)).exists():
        write_json(path, {"format": 1, "checksum": _checksum(draw), "surveys": draw})


def stored_draw(folder: Path, config: Config) -> dict[str, Any] | None:
    """Read the synthetic or randomised answers that a run trains on. None if it stores none.

    Raises InputError if they are needed and lost, since new ones would spend epsilon again.
    """
    mechanism, path = mechanism_of(config), _draw_file(folder, config)
    if not mechanism.replaces_answers:
        return None
    if not path.exists():
        is_read_again = config.prompts.shots or not (folder / RESULT).exists()
        is_needed = mechanism.draws_respondents or (config.privacy.is_secret and is_read_again)
        if not (is_needed and (folder / CONFIG).exists()):
            return None
    content = read_json(path) if path.is_file() else {}
    if not content or content.get("checksum") != _checksum(content.get("surveys")):
        raise InputError(
            f"{path}: missing or damaged, and new answers would spend epsilon again. Restore it, "
            "or change --out."
        )
    return content["surveys"]


def _checksum(draw: Any) -> str:
    return hashlib.sha256(json.dumps(draw).encode()).hexdigest()
