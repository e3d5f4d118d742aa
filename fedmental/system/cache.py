"""Cache what is derived from users' data: on disk, and in memory between a sweep's runs."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import IO, Any, TypeVar

import platformdirs

log = logging.getLogger(__name__)

CACHE_VARIABLE = "FEDMENTAL_CACHE"
_READ_ONLY_VARIABLE = "FEDMENTAL_CACHE_READ_ONLY"
_DIGEST_BYTES = 32

Value = TypeVar("Value")
_shared: ContextVar[dict[str, Any] | None] = ContextVar("shared", default=None)
_MOST_SHARED = 6


def cache_root() -> Path:
    """Return the cache's folder: `$FEDMENTAL_CACHE`, or else the platform's usual one."""
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("fedmental"))


@contextmanager
def scratch_cache(folder: Path) -> Iterator[None]:
    """Within the block, write the cache in `folder`. What the usual one holds is still read."""
    before = {name: os.environ.get(name) for name in (CACHE_VARIABLE, _READ_ONLY_VARIABLE)}
    os.environ.setdefault(_READ_ONLY_VARIABLE, str(cache_root().absolute()))
    os.environ[CACHE_VARIABLE] = str(folder)
    try:
        yield
    finally:
        for name, value in before.items():
            del os.environ[name]
            if value is not None:
                os.environ[name] = value


def cached(
    entry: str,
    compute: Callable[[], Value],
    dump: Callable[[IO[bytes], Value], object],
    load: Callable[[IO[bytes]], Value],
) -> Value:
    """Load a value from the disk cache, or compute and store it.

    `entry` is `folder/name`. A damaged, full or read-only cache costs only time.
    """
    value = read_cached(entry, load)
    if value is None:
        value = compute()
        write_cached(entry, value, dump)
    return value


def read_cached(entry: str, load: Callable[[IO[bytes]], Value]) -> Value | None:
    """Load a value from the disk cache. Returns None if it is absent or damaged."""
    path = cache_root() / entry
    if _READ_ONLY_VARIABLE in os.environ and not path.exists():
        path = Path(os.environ[_READ_ONLY_VARIABLE], entry)
    with suppress(OSError), path.open("rb") as file:
        if file.read(_DIGEST_BYTES) == _digest_of_rest(file, entry):
            file.seek(_DIGEST_BYTES)
            return load(file)
        _warn_once(f"The cache in {path.parent} is damaged, and is being made again.")
    return None


def write_cached(entry: str, value: Value, dump: Callable[[IO[bytes], Value], object]) -> None:
    """Store a value in the disk cache, with a checksum. A failure is only a warning."""
    path = cache_root() / entry
    try:
        # Only its owner can enter: embeddings can be turned back into text.
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.chmod(0o700)
        with replacing(path, durable=False) as file:
            file.seek(_DIGEST_BYTES)
            dump(file, value)
            file.seek(_DIGEST_BYTES)
            digest = _digest_of_rest(file, entry)
            file.seek(0)
            file.write(digest)
    except OSError as error:
        _warn_once(f"Nothing is cached in {path.parent} ({error.strerror}), which only costs time.")


def _digest_of_rest(file: IO[bytes], entry: str) -> bytes:
    digest = hashlib.sha256(entry.encode())
    while block := file.read(2**20):
        digest.update(block)
    return digest.digest()


@cache
def _warn_once(warning: str) -> None:
    log.warning("Warning: %s", warning)


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[IO[bytes]]:
    """Open a temporary file that replaces `path` atomically, unless the block raises.

    A file that is there keeps its mode. If `durable`, the content reaches the disk first.
    """
    handle, name = tempfile.mkstemp(dir=path.parent, prefix=".partial-")
    try:
        with os.fdopen(handle, "w+b") as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        if path.is_file() and not path.is_symlink():
            Path(name).chmod(path.stat().st_mode)
        Path(name).replace(path)  # Windows renames only a file that is closed.
    finally:
        Path(name).unlink(missing_ok=True)


@contextmanager
def sharing() -> Iterator[None]:
    """Let the runs inside the block share their corpus and features in memory.

    Their data files must not change meanwhile.
    """
    token = _shared.set({})
    try:
        yield
    finally:
        _shared.reset(token)


def shared(key: object, compute: Callable[[], Value]) -> Value:
    """Return `compute()`. Inside `sharing`, reuse the result of a recent call with this key."""
    if (kept := _shared.get()) is None:
        return compute()
    name = repr(key)
    kept[name] = kept.pop(name) if name in kept else compute()
    if len(kept) > _MOST_SHARED:
        del kept[next(iter(kept))]
    return kept[name]
