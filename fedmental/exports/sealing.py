"""Keep an export's checksums in the metadata of its weights.

They are not in a file of their own, so that the weights stay the only file that depends on what the
training people said.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedmental.errors import InputError
from fedmental.runs.checksums import changed, checksum, verify
from fedmental.runs.folder import MODEL

_KEY = "fedmental.checksums"
_LENGTH_BYTES = 8


def sealed(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return an export's files, with every one's checksum added to the weights' header."""
    header, data = _parts(files[MODEL])
    recorded = {name: checksum(name, own) for name, own in files.items() if name != MODEL}
    recorded[MODEL] = _tensors_checksum(header, data)
    header["__metadata__"] = {"format": "pt", _KEY: json.dumps(recorded, sort_keys=True)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)
    return {**files, MODEL: len(text).to_bytes(_LENGTH_BYTES, "little") + text + data}


def verify_export(folder: Path) -> bool:
    """Raise InputError if a file has changed. Returns False for an export with no checksums."""
    path = folder / MODEL
    try:
        header, data = _parts(path.read_bytes())
        if _KEY not in header.get("__metadata__", {}):
            return False
        recorded = json.loads(header["__metadata__"][_KEY])
        is_whole = recorded.pop(MODEL) == _tensors_checksum(header, data)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: missing or damaged. Restore it.") from error
    if not is_whole:
        raise changed(path, "its own header")
    # No answer depends on the card, which its holder may add to.
    recorded = {name: own for name, own in recorded.items() if not name.endswith(".md")}
    verify(folder, recorded, MODEL, lambda name: False)
    return True


def _parts(content: bytes) -> tuple[dict[str, Any], bytes]:
    """Split a safetensors file into its header and its tensors' bytes."""
    end = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")
    return json.loads(content[_LENGTH_BYTES:end]), content[end:]


def _tensors_checksum(header: dict[str, Any], data: bytes) -> str:
    layout = {name: own for name, own in header.items() if name != "__metadata__"}
    digest = hashlib.sha256(json.dumps(layout, sort_keys=True).encode())
    digest.update(data)
    return digest.hexdigest()
