"""Keep an export's checksums as one more tensor among its weights.

They are not in a file of their own, so that the tensors' values stay the only bytes that depend on
what the training people said.
"""

import json
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from fedmental.errors import InputError
from fedmental.runs.checksums import changed, checksum, verify
from fedmental.runs.folder import MODEL
from fedmental.runs.stored_model import CHECKSUMS_TENSOR, METADATA


def sealed(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return an export's files, with every one's checksum added to the weights."""
    tensors = load(files[MODEL])
    # No answer depends on the card, which its holder may add to.
    checked = {name: own for name, own in files.items() if not name.endswith(".md")}
    recorded = {
        name: checksum(name, own) for name, own in (checked | {MODEL: save(tensors)}).items()
    }
    text = json.dumps(recorded, sort_keys=True).encode()
    tensors[CHECKSUMS_TENSOR] = torch.tensor(list(text), dtype=torch.uint8)
    return {**files, MODEL: save(tensors, METADATA)}


def verify_export(folder: Path) -> bool:
    """Raise InputError if a file has changed. Returns False for an export with no checksums."""
    path = folder / MODEL
    try:
        tensors = load(path.read_bytes())
        if CHECKSUMS_TENSOR not in tensors:
            return False
        recorded = json.loads(tensors.pop(CHECKSUMS_TENSOR).numpy().tobytes())
        is_whole = recorded.pop(MODEL) == checksum(MODEL, save(tensors))
    except (OSError, ValueError, KeyError, TypeError, AttributeError, SafetensorError) as error:
        raise InputError(f"{path}: missing or damaged. Restore it.") from error
    if not is_whole:
        raise changed(path, "that file")
    verify(folder, recorded, MODEL, lambda name: False)
    return True
