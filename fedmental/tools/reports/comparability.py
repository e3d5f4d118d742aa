"""Whether two runs share their test people, or their model and features, by their stored configs.

Each function gives a key that is equal for runs that are alike. Options that an older config
lacks take the values that it ran with.
"""

import json
import re
from dataclasses import asdict
from typing import Any

from fedmental.config.sections import SiteSettings
from fedmental.config.settings import DataSettings, FeatureSettings, as_list
from fedmental.runs.folder import MARKERS, SCHEMAS, FinishedRun

Config = dict[str, Any]

_PLACING = ("partition", "test_samples", "folds")
_PLACING_RESPONDENTS = ("split", "test_sets", "duplicates")
_PLACING_LISTS = ("left_out", "split_keys", "outcomes", "surveys")
_MADE_UP_SITES = ("count", "label_skew", "size_skew")
_WORD_OPTIONS = ("longest_ngram", "count_power", "characters", "common_weight", "phrase_weight")
_ENCODER_OPTIONS = ("encoder", "chunk_tokens", "max_chunks", "projection", "unit")
# int8 changes only rounding. For the other two, see `extra_blocks_key`.
_SAME_MODEL_OPTIONS = ("int8", "layers", "word_buckets", "sentiment", "even_share")
# Arguments that say how a model is trained, and not what it is.
_TRAINING = re.compile(
    r"(^|_)(learning_rate|lr|optimi[sz]er|momentum|betas?|eps|decay|scheduler?|warmup|dropout"
    r"|l1|l2|ridge|penalty|regulari[sz]ation|shrinkage|checkpointing)(_|$)"
)
# Split learning cuts the language model in two, and cannot be run any other way.
_SPLIT_MODEL = "lightning_modules.SplitLanguageModel"
_WHOLE_MODEL = "lightning_modules.LoraLanguageModel"
_SPLIT_ARGUMENTS = ("head_width", "label_holder", "num_clients", "client_layers", "head")


def people_key(run: FinishedRun, is_whole: bool = False) -> str:
    """Return a key that is equal for runs with the same test people at the same seed and fold.

    With `is_whole`, it is as if the run had no folds and left no site out.
    """
    config = run.config
    data = asdict(DataSettings()) | config["data"]
    if is_whole:
        data |= {"left_out": None, "folds": None}
    task = run.record.task
    names = _PLACING + _PLACING_RESPONDENTS if task == "surveys" else _PLACING
    placing = [data[name] for name in names]
    lists = [as_list(data[name]) for name in _PLACING_LISTS]
    # Runs under different caps are never compared, and what a cap takes depends on the sites.
    cap = site_options(config)["train_people"]
    capped = cap and [cap, sites_key(config)]
    if limit := config["trainer"].get("limit_test_batches"):
        placing += [limit, config["trainer"]["batch_size"]]
    return _key(task, run.record.data.checksum, placing, lists, capped)


def sites_key(config: Config) -> str:
    """Return a key that is equal where the same data is divided into the same sites."""
    sites = site_options(config)
    return _key(config["data"].get("site_column"), [sites[name] for name in _MADE_UP_SITES])


def recipe_key(config: Config) -> str:
    """Return a key that is equal for runs that differ only in who is tested."""
    data = config["data"] | {"left_out": None, "fold": None}
    return _key(config | {"name": None, "seed": None, "wandb": None, "data": data})


def site_options(config: Config) -> dict[str, Any]:
    """Return a stored config's `sites` section, with defaults for what it lacks."""
    return asdict(SiteSettings()) | (config.get("sites") or {})


def model_key(run: FinishedRun) -> str:
    """Return a key that is equal for runs with the same model and features."""
    return _key(_features(run), _model(run.config["model"]))


def extra_blocks_key(config: Config) -> str:
    """Return a key for the optional blocks of a model of markers: middle layers, and words.

    `posts/dp` leaves out what `posts/linear` reads, since every weight gets noise. That is part of
    what privacy costs it, so the two still count as one model.
    """
    features = asdict(FeatureSettings()) | config["features"]
    if features["kind"] != "markers" or not features["blocks"]:
        return ""
    has_layers = features["encoder"] and features["unit"] == "sentences"
    words = features["word_buckets"] and [features[name] for name in _WORD_OPTIONS]
    return _key(features["layers"] if has_layers else [], features["word_buckets"], words)


def _features(run: FinishedRun) -> dict[str, Any]:
    config = run.config
    features = asdict(FeatureSettings()) | config["features"]
    if not features["class_path"]:
        unread = _ENCODER_OPTIONS if features["kind"] == "ngrams" else ("buckets", *_WORD_OPTIONS)
        for name in (*unread, *_SAME_MODEL_OPTIONS):
            del features[name]
    if features["kind"] == "prompts":
        features["prompts"] = config["prompts"] | {"answer_batch_size": None}
    data = asdict(DataSettings()) | config["data"]
    features["hidden"] = [data["hide_outcomes"], data["hide_own_items"]]
    # The run's own copies, since a file may have been edited between two runs.
    copies = [*run.folder.glob(MARKERS), *sorted(run.folder.glob(f"{SCHEMAS}/*.yaml"))]
    if copies:
        del features["markers"]
        features["files"] = [path.read_text("utf-8", "replace") for path in copies]
    return features


def _model(model: dict[str, Any]) -> list[Any]:
    class_path = model["class_path"]
    given = model.get("init_args") or {}
    arguments = {name: value for name, value in given.items() if not _TRAINING.search(name)}
    if class_path == _SPLIT_MODEL:
        kept = {name: value for name, value in arguments.items() if name not in _SPLIT_ARGUMENTS}
        return [_WHOLE_MODEL, {"freeze_a": False} | kept]
    return [class_path, arguments]


def _key(*parts: Any) -> str:
    return json.dumps(parts, sort_keys=True, default=str)
