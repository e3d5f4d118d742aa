"""Find a config by path or shipped name, with the configs that it builds on."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from fedmental.config.settings import CONFIG_FORMAT, PathLike
from fedmental.config.yaml_limits import check_yaml
from fedmental.errors import InputError

MAX_CONFIG_BYTES = 2**20


def shipped_configs() -> dict[str, Path]:
    root = Path(str(files("fedmental.shipped")))
    return {
        path.relative_to(root).with_suffix("").as_posix(): path
        for path in sorted(root.rglob("*.yaml"))
        if path.parent.name not in ("schemas", "markers", "studies", "wandb")
    }


def config_chain(config: PathLike) -> tuple[str, list[Path]]:
    """The run's name, and the files to apply in order: each `base` before what names it."""
    path, name = _locate(os.fspath(config), Path())
    content = read_options(path)
    name, chain = str(content.get("name", name)), [path]
    while base := content.get("base"):
        path, _ = _locate(str(base), path.parent)
        if path in chain:
            raise InputError(f"{path}: the config is its own base. Remove one `base`.")
        chain.insert(0, path)
        content = read_options(path)
    return name, chain


def _locate(config: str, folder: Path) -> tuple[Path, str]:
    if (path := folder / Path(config).expanduser()).is_file():
        return path.resolve(), path.stem
    shipped = shipped_configs()
    if (name := config.removesuffix(".yaml")) in shipped:
        return shipped[name], name
    raise InputError(f"{config}: no such config. Give a YAML file or one of: {', '.join(shipped)}.")


def read_options(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise InputError(f"{path}: over 1 MiB, so not a config. Data goes in --data.path.")
    check_yaml(path.read_bytes(), path)
    try:
        content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        # The parser's own message quotes the line, and the file may be data given by mistake.
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{path}{place}: not valid YAML. Check indents and quotes.") from error
    if not isinstance(content, dict) or any(" " in str(key) for key in content):
        raise InputError(
            f"{path}: not a config of `option: value` lines. Data goes in --data.path."
        )
    if content.get("format", CONFIG_FORMAT) not in (1, CONFIG_FORMAT):
        raise InputError(
            f"{path}: format {content['format']} is not the 1 or {CONFIG_FORMAT} that this version "
            "reads. Upgrade FedMental."
        )
    return content


def given_options(files: Sequence[Path], overrides: Sequence[str]) -> dict[str, Any]:
    """What the files and the command line set, by dotted name. The last value of each stands.

    A class is under its option's own name, with its arguments beside it:
    `{"strategy": "strategies.FedAvg", "strategy.clip_norm": 1.0}`.
    """
    given = [pair for file in files for pair in read_options(file).items()]
    words = iter(overrides)
    for word in words:
        name, equals, text = word.partition("=")
        if name.startswith("--"):
            given.append((name.removeprefix("--"), _as_value(text if equals else next(words, ""))))
    return {name: value for key, content in given for name, value in _flat(str(key), content)}


def _as_value(text: str) -> Any:
    with suppress(yaml.YAMLError, ValueError):  # The parser refuses it later, naming the option.
        return yaml.safe_load(text)
    return text


def _flat(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flat(f"{name}.{key}", inner)
    else:
        wrappers = ("class_path", "init_args", "dict_kwargs")
        yield ".".join(part for part in name.split(".") if part not in wrappers), value
