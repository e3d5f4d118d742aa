"""Where things derived from users' text are cached."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any, TypeVar

import platformdirs

CACHE_VARIABLE = "FEDMENTAL_CACHE"

Value = TypeVar("Value")
_shared: ContextVar[dict[str, Any] | None] = ContextVar("shared", default=None)
_MOST_SHARED = 6


def cache_root() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("fedmental"))


def private_cache(name: str) -> Path:
    """A folder that only its owner can enter: embeddings can be turned back into text."""
    folder = cache_root() / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` whole, or not at all."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".partial-", delete=False) as file:
        try:
            yield file
            file.flush()
            os.fsync(file.fileno())
            Path(file.name).replace(path)
        finally:
            Path(file.name).unlink(missing_ok=True)


@contextmanager
def sharing() -> Iterator[None]:
    """Runs inside share their corpus and features, so their files must not change meanwhile."""
    token = _shared.set({})
    try:
        yield
    finally:
        _shared.reset(token)


def shared(key: object, compute: Callable[[], Value]) -> Value:
    if (kept := _shared.get()) is None:
        return compute()
    name = repr(key)
    kept[name] = kept.pop(name) if name in kept else compute()
    if len(kept) > _MOST_SHARED:
        del kept[next(iter(kept))]
    return kept[name]
