"""The part of a run's config that answering needs. Options are let in by name, never by default."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fedmental.config.parsing import MODEL_OPTIONS
from fedmental.config.settings import CONFIG_FORMAT, Config, as_list

_DATA_OPTIONS = {
    "posts": ("clean", "keep_placeholders", "remove_disclosures", "at_risk", "exclude_labels"),
    "surveys": ("hide_outcomes", "hide_own_items", "duplicates", "outcomes"),
}
_PATH = re.compile(
    r"^(/|~|\.\.?[/\\]|[a-z]:[/\\]|\w+://)|/.*/"
    r"|\.(csv|tsv|txt|jsonl?|ya?ml|xlsx|parquet|dic|vec|np[yz]|pth?|pkl|bin|ckpt|safetensors)$",
    re.IGNORECASE,
)


def minimal_config(config: Config) -> tuple[dict[str, Any], list[str]]:
    """The config's content, and the options that were taken out because they named a path."""
    content: dict[str, Any] = {
        "format": CONFIG_FORMAT,
        "setting": config.setting,
        "data": {name: getattr(config.data, name) for name in _DATA_OPTIONS[config.task]},
        "features": asdict(config.features),
        "model": asdict(config.model),
        "supply": config.supply,
        "trainer": {"batch_size": config.trainer.batch_size, "precision": config.trainer.precision},
    }
    del content["features"]["markers"]  # The export has its own copy.
    if len(as_list(config.data.text_column)) > 1:  # Together they make the text that it reads.
        content["data"]["text_column"] = config.data.text_column
    for name in ("time_column", "speaker_column", "speaker") if config.task == "posts" else ():
        if given := getattr(config.data, name):  # Without it, a file would be read another way.
            content["data"][name] = given
    if config.task == "surveys":
        content["stopping"] = {"monitor": "none"}
        content["shards"] = {"clients": config.shards.clients}
    if config.features.kind == "prompts":
        content["prompts"] = asdict(config.prompts)
    if config.setting == "split":
        content["split"] = asdict(config.split)
        content["federation"] = {"fraction": 1.0}
    if _answers_depend_on_seed(config):
        content["seed"] = config.seed
    if config.features.kind == "ngrams":
        content["features"]["encoder"] = None  # Never read.
    return content, _remove_paths(content)


def own_classes(config: Config) -> list[str]:
    """The classes that a recipient must be able to import, beyond FedMental's."""
    paths = [config.model.class_path, config.features.class_path, _head_of(config)]
    return [path for path in paths if path and not path.startswith("lightning_modules.")]


def _head_of(config: Config) -> str | None:
    head = config.model.init_args.get("head") if config.setting == "split" else None
    return head.get("class_path") if isinstance(head, dict) else head


def drops_duplicates(config: Config) -> bool:
    """Whether survey rows that are alike displace each other, which makes the partition matter."""
    return config.task == "surveys" and config.data.duplicates == "drop"


def _answers_depend_on_seed(config: Config) -> bool:
    # Somebody's own model may draw, as it is built, numbers that its weights do not hold.
    is_own = config.model.class_path in own_classes(config) or bool(_head_of(config))
    return config.split.noise_ratio > 0 or is_own


def _remove_paths(content: dict[str, Any]) -> list[str]:
    removed = []
    for section, key in MODEL_OPTIONS:
        name = content.get(section, {}).get(key)
        if name and Path(name).is_absolute():
            del content[section][key]
            removed.append(f"{section}.{key}")
    for section, prefix in (("model", "model"), ("features", "features.init_args")):
        arguments = content[section]["init_args"]
        for key in [key for key, value in arguments.items() if _holds_path(value)]:
            del arguments[key]
            removed.append(f"{prefix}.{key}")
    return removed


def _holds_path(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_path, value.values()))
    if isinstance(value, list | tuple):
        return any(map(_holds_path, value))
    if not isinstance(value, str):
        return False
    try:
        return bool(_PATH.search(value)) or ("/" in value and Path(value).exists())
    except OSError:  # Too long to be a path.
        return False
