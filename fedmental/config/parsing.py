"""Parse a config file and options into a checked `Config`, and write one back as YAML."""

import json
import os
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, fields
from datetime import timedelta
from functools import cache, partial
from pathlib import Path
from typing import Any, get_args

import yaml
from jsonargparse import SUPPRESS, ArgumentError, ArgumentParser, Namespace

from fedmental.config import privacy, settings, surveys
from fedmental.config.classes import (
    PLUGIN_LISTS,
    add_class_options,
    explain_refusal,
    left_to_the_data,
)
from fedmental.config.files import (
    check_options,
    config_chain,
    given_options,
    schemas_in,
    shipped_configs,
)
from fedmental.config.migration import migrated_chain
from fedmental.config.sections import DecisionSettings, SiteSettings, class_path_of
from fedmental.config.settings import Component, Config, PathLike, as_list
from fedmental.errors import InputError

Overrides = Mapping[str, Any] | Sequence[str]

# Each names a model on Hugging Face, or a folder.
MODEL_OPTIONS = [("features", "encoder"), ("prompts", "model"), ("prompts", "tokenizer")]

_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_CLOSED_FORM_OPTIONS = {"strategy.estimator", "strategy.first_share", "strategy.ridge"}

SECTIONS = {
    "data": settings.DataSettings,
    "features": settings.FeatureSettings,
    "trainer": settings.TrainerSettings,
    "stopping": settings.StoppingSettings,
    "decision": DecisionSettings,
    "federation": settings.FederationSettings,
    "privacy": privacy.PrivacySettings,
    "aggregation": privacy.AggregationSettings,
    "prompts": surveys.PromptSettings,
    "sites": SiteSettings,
    "shards": surveys.ShardSettings,
    "split": surveys.SplitSettings,
    "wandb": settings.WandbSettings,
}


def load_config(config: PathLike, overrides: Overrides = ()) -> Config:
    """Load a config, given its path or shipped name, and apply the overrides.

    `overrides` is `{"seed": 1}`, or the same as on a command line: `["--seed", "1"]`. Raises
    InputError for a bad file or option.
    """
    name, files = config_chain(config)
    given = as_arguments(overrides)
    check_options(given)
    given = with_names_quoted(given)
    if "format" in given_options((), given):
        raise InputError("--format: is no option. CHANGELOG.md says how to repeat an earlier run.")
    files = _for_local_trust(files, given)
    arguments = [*(f"--config={one}" for one in migrated_chain(files)), f"--name={name}", *given]
    values = _parse(config, arguments, left_to_the_data(files, given))
    _check_blanks(config, values)
    values["privacy"]["noise"] = _noise(files, given)
    for key in PLUGIN_LISTS:
        values["trainer"][key] = _as_plugin_list(values["trainer"][key])

    # Absolute, so that the resolved config repeats the run from any folder.
    if paths := [_absolute(path) for path in as_list(values["data"]["path"]) if path]:
        values["data"]["path"] = paths[0] if len(paths) == 1 else paths
    if keys := as_list(values["data"]["split_keys"]):
        values["data"]["split_keys"] = list(map(_absolute, keys))
    if schemas := schemas_in(as_list(values["data"]["schema"])):
        values["data"]["schema"] = [_absolute_if(os.path.isfile, schema) for schema in schemas]
    values["features"]["markers"] = _absolute_if(os.path.isfile, values["features"]["markers"])
    for section, key in MODEL_OPTIONS:
        if model := values[section][key]:
            values[section][key] = _absolute_if(os.path.isdir, model)
    try:
        return Config(
            **{key: values[key] for key in ("name", "setting", "seed", "supply")},
            **{key: _component(key, values[key]) for key in ("model", "strategy")},
            **{key: section(**values[key]) for key, section in SECTIONS.items()},
        )
    except InputError as error:
        raise InputError(f"{config}: {error}") from error


def _for_local_trust(files: list[Path], given: Sequence[str]) -> list[Path]:
    """Replace `posts/dp` with its closed form under local trust, where only two rounds work."""
    if (private := shipped_configs()["posts/dp"]) not in files:
        return files
    later = files[files.index(private) + 1 :]
    options = given_options(later, given)
    strategy, model = (str(options.get(key)).rpartition(".")[2] for key in ("strategy", "model"))
    if options.get("privacy.trust") == "local" and strategy != "CentredLogistic":
        return config_chain("posts/dp-closed-form")[1] + later
    is_closed_form = strategy == "ClosedForm" or model == "MarkerClassifier"
    if is_closed_form or options.keys() & _CLOSED_FORM_OPTIONS:
        raise InputError("posts/dp: these options are the closed form's. Run posts/dp-closed-form.")
    return files


def _noise(files: Sequence[Path], given: Sequence[str]) -> str:
    """Return `secure`, unless there is noise and the user asked for it to be seeded.

    A resolved config lists every option, so the `noise` of one that adds none asks for nothing.
    """

    def adds_noise(options: dict[str, Any], unless_told: bool) -> bool:
        return bool(options.get("privacy.epsilon", unless_told) or options.get("split.noise_ratio"))

    if not adds_noise(given_options(files, given), False):
        if given_options((), given).get("privacy.noise") == "secure":
            raise InputError("--privacy.noise secure adds no noise alone. Give --privacy.epsilon.")
        return "secure"
    asking = [file for file in files if adds_noise(given_options([file], ()), True)]
    return "seeded" if given_options(asking, given).get("privacy.noise") == "seeded" else "secure"


def _check_blanks(config: PathLike, values: dict[str, Any]) -> None:
    """Raise InputError for an option that is blank or null, and needs a value."""
    blank = [key for key in ("setting", "seed", "supply", *SECTIONS) if values[key] is None]
    blank += [
        f"{section}.{one.name}"
        for section, settings_class in SECTIONS.items()
        for one in fields(settings_class)
        if values[section] and one.name not in PLUGIN_LISTS and values[section][one.name] is None
        if type(None) not in get_args(one.type)
    ]
    if blank:
        raise InputError(f"{config}: --{blank[0]} is blank. Give it a value, or leave it out.")


def parse_config(text: str) -> Config:
    """Load a config from the text of `dump_config`, in a process that may be on another machine."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "config.yaml")).write_text(text, encoding="utf-8")
        return load_config(path)


def dump_config(config: Config) -> str:
    """Return the resolved config as YAML. Running that file repeats the run."""
    return yaml.safe_dump(
        {"format": settings.CONFIG_FORMAT} | asdict(config), sort_keys=False, allow_unicode=True
    )


def changed_options(stored: Config, given: Config) -> list[str]:
    """List the options by which `given` is another run than `stored`."""
    before, after = (dict(_options(asdict(one))) for one in (stored, given))
    # A run that was never asked about recurring ids took them as different people.
    if before["--data.same_people"] is None and after["--data.same_people"] is False:
        after["--data.same_people"] = None
    changed = (name for name in before | after if before.get(name) != after.get(name))
    incidental = ("--name", "--wandb.", "--trainer.device", "--trainer.processes")
    return sorted(name for name in changed if not name.startswith(incidental))


def _options(values: dict[str, Any], prefix: str = "--") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _options(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def as_arguments(overrides: Overrides) -> list[str]:
    """Convert overrides to command-line arguments."""
    if not isinstance(overrides, Mapping):
        return list(overrides)
    return [f"--{key}={_as_text(value)}" for key, value in overrides.items()]


def with_names_quoted(arguments: Sequence[str]) -> list[str]:
    """Quote the items of lists of names, so that YAML leaves `[no, yes]` and `[2019]` as text."""
    quoted = list(arguments)
    for at, argument in enumerate(arguments):
        option, sign, value = argument.partition("=")
        if not argument.startswith("--"):
            option, sign, value = arguments[at - 1], "", argument
        section, _, name = option.strip("-+").partition(".")
        kinds = get_args(getattr(SECTIONS.get(section), "__annotations__", {}).get(name))
        if value.startswith("[") and (list[str] in kinds or list[str | int] in kinds):
            with suppress(yaml.YAMLError):
                items = yaml.load(value, yaml.BaseLoader)
                if list[str | int] in kinds:  # Stored configs hold these as numbers.
                    items = [int(one) if _WHOLE.fullmatch(str(one)) else one for one in items]
                quoted[at] = (sign and option + sign) + json.dumps(items, ensure_ascii=False)
    return quoted


def _as_text(value: Any) -> str:
    if isinstance(value, type | os.PathLike):
        return _plain(value)
    return value if isinstance(value, str) else json.dumps(value, default=_plain)


def add_run_options(parser: ArgumentParser, skipped: Sequence[str] = ()) -> None:
    """Add the options that need no slow import, except the `skipped` ones."""
    parser.add_argument("--name", type=str, help="What reports call the run.")
    parser.add_argument(
        "--setting",
        type=settings.Setting,
        default="centralized",
        help="Train on pooled data, at clients or across a cut; or only prompt a model.",
    )
    parser.add_argument("--seed", type=int, default=0, help="Decides the split and the training.")
    parser.add_argument(
        "--supply",
        type=dict[str, str],
        default={},
        help="Model arguments that the data gives under other names: '{width: num_features}'.",
    )
    for section, settings_class in SECTIONS.items():
        parser.add_class_arguments(settings_class, section, skip=set(skipped))


@cache  # Building one takes as long as training a small model.
def _config_parser(skipped: frozenset[str], stock: bool) -> ArgumentParser:
    """Build the parser of all options. `skipped` are model arguments that the data supplies."""
    parser = ArgumentParser(prog="fedmental run CONFIG", exit_on_error=False, allow_abbrev=False)
    parser.add_argument("--config", action="config", help=SUPPRESS)
    parser.add_argument("--base", type=str, help=SUPPRESS)
    parser.add_argument("--format", type=int, help=SUPPRESS)
    add_run_options(parser, PLUGIN_LISTS)
    add_class_options(parser, set(skipped), stock)
    # Working out the defaults again would be a third of every parse.
    defaults = cache(partial(_without_class_arguments, parser.get_defaults))
    vars(parser)["get_defaults"] = lambda **options: defaults(**options).clone()
    return parser


def _without_class_arguments(get_defaults: Callable[..., Namespace], **options: Any) -> Namespace:
    """Return a parser's defaults without those of its default classes, which are added last.

    Another class would inherit them, as if they had been given.
    """
    defaults = get_defaults(**options)
    for key in ("model", "strategy"):
        defaults[key].pop("init_args", None)
    return defaults


def _parse(config: PathLike, arguments: list[str], skipped: set[str]) -> dict[str, Any]:
    """Parse the arguments, trying our own strategies first and then any of Flower's."""
    for stock in (False, True):
        try:
            with warnings.catch_warnings():
                # Given arguments carry over to another class. jsonargparse 5 will drop them.
                warnings.filterwarnings("ignore", r"\s*(Changing class_path|By default only one)")
                return _config_parser(frozenset(skipped), stock).parse_args(arguments).as_dict()
        except ArgumentError as error:
            if stock or not re.search(r"subclass of (\w+\.)*FedAvg", str(error)):
                cause = (
                    f"{' '.join(str(error).split())}. `fedmental run --help-all` lists the options."
                )
                raise InputError(explain_refusal(error) or f"{config}: {cause}") from error
    raise AssertionError("the second attempt returns or raises")


def _as_plugin_list(value: Any) -> list[Any]:
    """Convert callbacks or loggers to a list of plain values, which a config file can hold."""
    if value is None or isinstance(value, bool):
        return []
    return json.loads(json.dumps(value if isinstance(value, list) else [value], default=_plain))


def _plain(value: Any) -> Any:
    """Convert a value that JSON cannot hold, such as a class or a path."""
    if isinstance(value, Namespace):
        return value.as_dict()
    if isinstance(value, type):
        return class_path_of(value)
    if type(value).__module__ == "numpy":
        return value.tolist()
    if isinstance(value, timedelta):
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise InputError(
        f"A {type(value).__name__} cannot be written in a config. Give its class, or "
        "{'class_path': ..., 'init_args': {...}}."
    )


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def _absolute_if(exists: Callable[[Path], bool], name: str) -> str:
    return _absolute(name) if exists(Path(name).expanduser()) else name


def _component(key: str, value: dict[str, Any] | None) -> Any:
    if value is None:
        raise InputError(f"--{key} is empty. Give it a class_path.")
    return Component(value["class_path"], value.get("init_args", {}) | value.get("dict_kwargs", {}))
