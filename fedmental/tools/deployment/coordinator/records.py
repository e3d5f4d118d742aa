"""What a coordinator stores, and says in `result.json`, of data that it never sees."""

import hashlib
import re
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fedmental.config.settings import Config
from fedmental.errors import InputError
from fedmental.runs.folder import CHECKPOINTS, read_json, write_json
from fedmental.system.cache import replacing
from fedmental.tools.deployment.protocol import Description, Malformed, RunName

_RUN_ID = "name-at-sites"
_DESCRIPTIONS = "sites.json"
NOISED = "Sites added noise to their counts, so the scores are estimates."


def run_name(out: Path | None, config: Config) -> RunName:
    """Name a run for its sites. A resumed run keeps its id, wherever its folder is."""
    run_id = secrets.token_hex(16)
    if out and (path := out / CHECKPOINTS / _RUN_ID).exists():
        run_id = path.read_text(errors="replace")
        if not re.fullmatch("[0-9a-f]{32}", run_id):
            raise InputError(f"{path}: damaged. Restore it, or change --out.")
    label = re.sub(r"[^\w.-]+", "-", out.name if out else "", flags=re.ASCII).lstrip(".-")[:80]
    return RunName(id=run_id, label=label or "run", config=" ".join(config.name.split())[-200:])


def store_run_name(out: Path, name: RunName) -> None:
    """Store the run's id. Call this before anything is released under it."""
    with replacing(out / CHECKPOINTS / _RUN_ID) as file:
        file.write(name.id.encode())


def store_descriptions(out: Path, name: RunName, told: Mapping[str, Description]) -> None:
    """Store the sites' descriptions, so that the run can resume while one is away."""
    store_run_name(out, name)
    sites = {site: own.text() for site, own in told.items()}
    write_json(out / CHECKPOINTS / _DESCRIPTIONS, {"format": 1, "sites": sites})


def stored_descriptions(out: Path | None) -> dict[str, Description]:
    """Read the sites' descriptions from an earlier start of this run."""
    if out is None or not (out / CHECKPOINTS / _DESCRIPTIONS).exists():
        return {}
    path = out / CHECKPOINTS / _DESCRIPTIONS
    try:
        return {site: Description.read(text) for site, text in read_json(path)["sites"].items()}
    except (Malformed, KeyError) as error:
        raise InputError(f"{path}: damaged. Delete it, and resume with every site.") from error


def site_data_record(names: Iterable[str], fingerprint: str, noised: bool) -> dict[str, Any]:
    """Return the `data` part of a coordinator's `result.json`."""
    return {
        "synthetic": False,
        "sources": sorted(names),
        "checksum": hashlib.sha256(fingerprint.encode()).hexdigest(),
        "dropped": {},
        "warnings": [NOISED] if noised else [],
        "noised_scores": noised,
    }
