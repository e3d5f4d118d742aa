"""Bring a config of an earlier format up to today's, in memory, as it is opened.

`fedmental.runs.migration` does the same for results, audits, checkpoints and sweeps.
"""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from fedmental.config.files import given_options, read_options, shipped_configs
from fedmental.config.settings import CONFIG_FORMAT

log = logging.getLogger(__name__)

Content = dict[str, Any]

# What a stored config meant by leaving out an option that a later format added.
_BEFORE_FORMAT: dict[int, Content] = {
    2: {
        "data": {"partition": "stratified", "duplicates": "drop"},
        "features": {"share_items": False},
        "trainer": {"class_weights": "none"},
        "decision": {"rule": "likeliest", "calibrate": False},
    },
    3: {
        "data": {"hide_outcomes": False},
        "features": {"characters": False, "global_attention": False},
        "aggregation": {"colluding_nodes": 0},
    },
    4: {
        "data": {
            "hide_own_items": False,
            "keep_placeholders": True,
            "time_column": "none",
            "speaker_column": "none",
            "ordered_labels": False,
        },
        "features": {"standard_cosines": False, "even_share": 0.0},
    },
}


def migrated_config(content: Content, version: int | None = None) -> Content:
    """Return a config file's content in today's format. `version` replaces its own."""
    version = version or content.get("format", CONFIG_FORMAT)
    migrated: Content = {}
    for sections in (own for later, own in _BEFORE_FORMAT.items() if version < later):
        migrated |= {name: migrated.get(name, {}) | own for name, own in sections.items()}
    for name, own in content.items():
        migrated[name] = migrated.get(name, {}) | own if isinstance(own, dict) else own
    if isinstance(migrated.get("data"), dict):
        migrated["data"].pop("count_everybody", None)
    if version < 4 and isinstance(sites := migrated.get("sites"), dict) and sites.get("count"):
        sites.setdefault("may_be_empty", True)
    if version < 4 and isinstance(features := migrated.get("features"), dict):
        # A model whose encoder is a local folder worked offline, and must go on doing so.
        encoder = str(features.get("encoder") or ".")
        if features.get("kind") == "answers" and (os.path.isabs(encoder) or os.path.isdir(encoder)):  # noqa: PTH112, PTH117
            features.setdefault("sentiment", False)
    return migrated | {"format": CONFIG_FORMAT}


def migrated_chain(files: Sequence[Path]) -> list[str]:
    """Return a config's files, each `base` first, as paths or as their migrated YAML."""
    version = given_options(files, ()).get("format", CONFIG_FORMAT)
    if version == CONFIG_FORMAT:
        return list(map(str, files))
    if files[0] in shipped_configs().values():
        log.warning("%s: is of format %d, and runs on today's base config.", files[-1], version)
        version = CONFIG_FORMAT
    first, *later = map(read_options, files)
    contents = [
        migrated_config(first, version),
        *(migrated_config(c, CONFIG_FORMAT) for c in later),
    ]
    return [yaml.safe_dump(content, sort_keys=False) for content in contents]


def as_read_then(stored: Path) -> Content:
    """Return the options that read a stored run's own files as that run did.

    Before format 4, nobody was asked about ids that recur, and they were different people.
    """
    options = given_options([stored], ()) if stored.is_file() else {}
    was_asked = options.get("format", CONFIG_FORMAT) >= 4 or options.get("data.same_people")
    return {} if was_asked else {"data.same_people": False}
