"""Record the pretrained models that a run builds on, and hold every later use to that record."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fedmental.config.settings import Config
from fedmental.errors import InputError
from fedmental.features.pretrained import (
    OLDER,
    Identity,
    Record,
    followed,
    following,
    identity_of,
    prefix_of,
    runs_in_int8,
)
from fedmental.runs.folder import PRETRAINED, read_json, write_json
from lightning_modules.checkpoints import load_language_model
from lightning_modules.pretrained import load_encoder, pretrained_file

log = logging.getLogger(__name__)

_ENCODER = "features.encoder"


def _language_model(name: str) -> Any:
    return load_language_model(name, "bfloat16")  # Half the memory, and as good for a hash.


def _identity(option: str, names: dict[str, str]) -> Identity:
    """Identify an option's model, with the tokenizer that it is really given."""
    loaders = {_ENCODER: load_encoder, "prompts.model": _language_model}
    found = identity_of(names[option], loaders.get(option))
    if lender := names.get("prompts.tokenizer"):
        found.tokenizer = identity_of(lender, None).tokenizer
    return found


def _named(config: Config) -> dict[str, str]:
    """Return the pretrained models that the config reads, by option."""
    features, prompts = config.features, config.prompts
    names = {_ENCODER: features.encoder}
    if features.class_path or features.kind in ("ngrams", "columns"):
        names = {}
    elif features.kind == "prompts":
        names = {"prompts.model": prompts.model, "prompts.tokenizer": prompts.tokenizer}
    return {option: str(name) for option, name in names.items() if name}


def record_of(config: Config) -> Record | None:
    """Describe the config's pretrained models as they run here. None if it has none."""
    if not (names := _named(config)):
        return None
    if followed() == OLDER:
        return OLDER
    models = {}
    for option in names:
        # One that training needs is reported there. A coordinator may have no copy.
        with suppress(InputError):
            models[option] = _identity(option, names)
    features = config.features
    embeds_sentences = features.kind == "markers" and features.unit == "sentences"
    return Record(
        models=models,
        prefix=prefix_of(names[_ENCODER]) if _ENCODER in names else "",
        int8=embeds_sentences and runs_in_int8(features, config.trainer),
        precision=config.trainer.precision,
    )


def write_record(folder: Path, record: Record | None) -> None:
    """Store the record in a run's folder. It names no model, since a name may be a local path."""
    if record and record != OLDER and not (folder / PRETRAINED).exists():
        write_json(folder / PRETRAINED, record.model_dump())


def read_record(folder: Path) -> Record:
    """Read the record of a run or an export."""
    if not (path := folder / PRETRAINED).exists():
        return OLDER
    try:
        return Record.model_validate(read_json(path))
    except ValidationError as error:
        raise InputError(f"{path}: damaged. Restore it.") from error


@contextmanager
def as_trained(folder: Path, config: Config) -> Iterator[None]:
    """Within the block, use a stored folder's models at their commits and in its arithmetic.

    Raises InputError if the config names another model than the one that was recorded.
    """
    record, names, commits = read_record(folder), _named(config), {}
    for option, recorded in record.models.items():
        name, commit = names.get(option), recorded.commit
        # Where that commit cannot be had, the latest will do if it is the same model.
        files = ("config.json", "tokenizer_config.json")
        if name and commit and any(pretrained_file(name, file, commit) for file in files):
            commits[name] = commit
    with following(record, commits):
        for option, recorded in record.models.items():
            _check_same(folder, option, recorded, names)
        is_int8 = record.int8 and runs_in_int8(config.features, config.trainer)
        then, now = (record.int8, record.precision), (is_int8, config.trainer.precision)
        if record.models and then != now:
            log.warning(
                "Warning: the model was trained in %s and runs here in %s, so its scores may "
                "differ by a few hundredths.",
                *("8-bit integers" if int8 else precision for int8, precision in (then, now)),
            )
        yield


def _check_same(folder: Path, option: str, recorded: Identity, names: dict[str, str]) -> None:
    if not (name := names.get(option)):
        raise InputError(f"{folder}: was trained with a --{option}. Give that one.")
    found, parts = _identity(option, names), ("weights", "tokenizer", "config")
    if other := [part for part in parts if getattr(found, part) != getattr(recorded, part)]:
        commit = f" (Hub commit {recorded.commit})" if recorded.commit else ""
        raise InputError(
            f"{name}: is not the model that {folder} was trained with{commit}. It differs in its "
            f"{' and '.join(other)}. Give that model, or a copy of it, as --{option}."
        )
