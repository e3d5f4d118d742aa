"""Tell one pretrained model from another, and apply one as a stored model's run did.

The hashes are of what was loaded and not of files, so a copy that was saved again is the same
model. They are cached by the files' sizes and times.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import BaseModel

from fedmental.config.settings import FeatureSettings, TrainerSettings
from fedmental.features.tokens import loading_pretrained
from fedmental.system.cache import read_cached, write_cached
from lightning_modules.int8 import has_int8
from lightning_modules.pooling import Pooling, own_prefix
from lightning_modules.pretrained import (
    COMMITS_VARIABLE,
    load_encoder,
    load_pretrained,
    pretrained_file,
)

# In the environment, so that a run's other processes follow it too.
_RECORD_VARIABLE = "FEDMENTAL_PRETRAINED"
_PROBE = "I CAN'T sleep,  Café\tİß 3.14… 眠れない 😞\nw/o e-mail"
_CHANGES_NO_OUTPUT = (
    *("_name_or_path", "architectures", "transformers", "dtype", "label", "dropout", "use_cache"),
    *("gradient_checkpointing", "initializer_range", "problem_type", "task"),
)


class Identity(BaseModel):
    """A model's hashes, and its commit if it came from the Hub."""

    weights: str
    tokenizer: str
    config: str
    commit: str | None = None

    @property
    def key(self) -> str:
        """All three hashes, for the key of a cache."""
        return self.weights + self.tokenizer + self.config


class Record(BaseModel):
    """The models that a run built on, by option, and how it ran them. An older run names none."""

    format: Literal[1] = 1
    models: dict[str, Identity]
    prefix: str
    int8: bool
    precision: str


OLDER = Record(models={}, prefix="", int8=True, precision="")
"""Stands for a folder with no record, whose encoder had mean pooling and no prefix."""


@contextmanager
def following(record: Record, commits: dict[str, str]) -> Iterator[None]:
    """Within the block, load the named models at these commits, and run them by the record."""
    values = {_RECORD_VARIABLE: record.model_dump_json(), COMMITS_VARIABLE: json.dumps(commits)}
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


def followed() -> Record | None:
    """Return the record that `following` has set, if any."""
    text = os.environ.get(_RECORD_VARIABLE)
    return Record.model_validate_json(text) if text else None


def is_older() -> bool:
    """Whether the model being applied is from before runs recorded their encoder."""
    return followed() == OLDER


def runs_in_int8(settings: FeatureSettings, hardware: TrainerSettings) -> bool:
    """Whether sentences are embedded in 8 bits: if asked, as recorded, and if this machine can."""
    is_wanted = settings.int8 and (followed() or OLDER).int8
    return is_wanted and hardware.device == "cpu" and hardware.precision == "32-true" and has_int8()


def prefix_of(name: str) -> str:
    """Return what goes before each sentence. A record's holds whatever its copy is called."""
    record = followed()
    return record.prefix if record else own_prefix(name)


def identity_of(name: str, load: Callable[[str], Any] | None = load_encoder) -> Identity:
    """Hash a model on the Hub or in a folder. With no `load`, only its tokenizer counts."""
    with loading_pretrained():
        path = pretrained_file(name, "config.json" if load else "tokenizer_config.json")
        folder = Path(path).parent if path else None
        found = folder and read_cached(_entry(folder, load), json.load)
        if not found:
            found = _hashes(name, load)
            if folder:  # Loading may have added files to it.
                text = json.dumps(found).encode()
                write_cached(_entry(folder, load), text, lambda file, own: file.write(own))
    commit = folder.name if folder and not Path(name).is_dir() else None
    return Identity(**found, commit=commit)


def _entry(folder: Path, load: object) -> str:
    paths = sorted(one for one in (*folder.glob("*"), *folder.glob("[0-9]_*/*")) if one.is_file())
    stats = [
        (str(one), (own := one.stat()).st_size, own.st_ctime_ns, own.st_mtime_ns) for one in paths
    ]
    return f"identities/{_hash(stats, getattr(load, '__name__', ''), version('transformers'))}"


def _hashes(name: str, load: Callable[[str], Any] | None) -> dict[str, str]:
    if not load:
        return {"weights": "", "tokenizer": _tokenizer_hash(name), "config": ""}
    with torch.random.fork_rng([]):  # So that a warm cache leaves the same random state.
        model, pooling = load(name), Pooling(name)
    weights = hashlib.sha256()
    for weight in (*model.parameters(), *pooling.parameters()):
        weights.update(weight.detach().contiguous().view(-1).view(torch.uint8).numpy().data)
    # Without the defaults, to which each release of Transformers adds.
    stated = load_pretrained("AutoConfig", name)
    defaults = type(stated)().to_dict()
    config = {
        key: value
        for key, value in stated.to_dict().items()
        if value != defaults.get(key) and not any(word in key for word in _CHANGES_NO_OUTPUT)
    }
    layers = [type(layer).__name__ for layer in pooling.dense]
    return {
        "weights": weights.hexdigest(),
        "tokenizer": _tokenizer_hash(name),
        "config": _hash(stated.model_type, config, pooling.mode, layers),
    }


def _tokenizer_hash(name: str) -> str:
    """Hash the vocabulary, and what the tokenizer makes of it and of awkward text."""
    try:
        tokenizer = load_pretrained("AutoTokenizer", name)
    except OSError:  # A language model may borrow another's.
        return ""
    vocabulary = sorted(tokenizer.get_vocab().items())
    words = " ".join(word for word, _ in vocabulary)
    # Its own words, disguised, since the probe's may all be unknown to it.
    texts = [_PROBE, words, words.upper(), words.replace("e", "é")]
    tokens = tokenizer(texts, verbose=False)["input_ids"]
    return _hash(vocabulary, tokens, tokenizer.model_max_length, tokenizer.chat_template)


def _hash(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()
