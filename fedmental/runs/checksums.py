"""Record the checksums of a stored folder's files, and verify them when it is read.

They catch damage and edits, and are no signature: anyone can compute new ones.
"""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path

from fedmental.errors import InputError


def checksum(name: str, content: bytes) -> str:
    """Return the SHA-256 of a file's content. A text file's line endings do not count."""
    is_text = not name.endswith(".safetensors")
    return hashlib.sha256(content.replace(b"\r\n", b"\n") if is_text else content).hexdigest()


def file_checksum(path: Path) -> str:
    """Return `checksum` of a file, without holding large weights in memory."""
    if path.suffix != ".safetensors":
        return checksum(path.name, path.read_bytes())
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def verify(
    folder: Path, recorded: Mapping[str, str], record: str, may_be_absent: Callable[[str], bool]
) -> None:
    """Raise InputError, naming the file, unless each is as the file `record` says it was."""
    for name, expected in recorded.items():
        path = folder / name
        if not path.is_file():
            if not may_be_absent(name):
                raise InputError(f"{path}: missing, though {record} lists it. Restore the folder.")
        elif file_checksum(path) != expected:
            raise changed(path, record)
    for path in folder.glob("schemas/*.yaml"):
        if path.relative_to(folder).as_posix() not in recorded:
            raise InputError(f"{path}: {record} does not list it. Move it out of the folder.")


def changed(path: Path, record: str) -> InputError:
    """Return the error for a file that does not have its recorded checksum."""
    return InputError(
        f"{path}: damaged or edited, since it does not match its checksum in {record}. Restore "
        "it. To change an option, give it on the command line."
    )
