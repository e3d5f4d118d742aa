"""Where things derived from users' text are cached."""

import os
from pathlib import Path

import platformdirs

CACHE_VARIABLE = "FEDMENTAL_CACHE"


def cache_root() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("fedmental"))


def private_cache(name: str) -> Path:
    """A folder that only its owner can enter: embeddings can be turned back into text."""
    folder = cache_root() / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    return folder
