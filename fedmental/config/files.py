"""Find and read YAML files, by path or shipped name: configs, schemas and markers."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from fedmental.config.settings import CONFIG_FORMAT, KNOWN_FORMATS, PathLike
from fedmental.errors import InputError

MAX_DEPTH = 50
MAX_EXPANDED_CHARACTERS = 2**22
_CHARACTERS_A_VALUE = 4

MAX_CONFIG_BYTES = 2**20


def config_chain(
    config: PathLike, shipped: Mapping[str, Path] | None = None
) -> tuple[str, list[Path]]:
    """Return the run's name, and the files to apply in order, each `base` first.

    `shipped` maps names to files, in place of today's shipped configs.
    """
    shipped = shipped or shipped_configs()
    path, name = _locate(os.fspath(config), Path(), shipped)
    content = read_options(path)
    name, chain = str(content.get("name", name)), [path]
    while base := content.get("base"):
        path, _ = _locate(str(base), path.parent, shipped)
        if path in chain:
            raise InputError(f"{path}: the config is its own base. Remove one `base`.")
        chain.insert(0, path)
        content = read_options(path)
    return name, chain


def _locate(config: str, folder: Path, shipped: Mapping[str, Path]) -> tuple[Path, str]:
    """Find a config as a file relative to `folder`, or else by its shipped name."""
    if os.path.isfile(path := folder / Path(config).expanduser()):  # noqa: PTH113
        return path.resolve(), path.stem
    if (name := config.removesuffix(".yaml")) in shipped:
        return shipped[name], name
    raise InputError(f"{config}: no such config. Give a YAML file or one of: {', '.join(shipped)}.")


@cache
def shipped_configs(folder: str = "") -> Mapping[str, Path]:
    """Map each shipped config's name, such as `posts/dp`, to its file."""
    root = Path(str(files("fedmental.shipped")), folder)
    return {
        path.relative_to(root).with_suffix("").as_posix(): path
        for path in sorted(root.rglob("*.yaml"))
        if path.relative_to(root).parts[0] in ("posts", "surveys", "paper")
    }


def read_options(path: Path) -> dict[str, Any]:
    """Read one config file, and check its size, its syntax and its format."""
    content = deepcopy(_read_yaml(path, yaml.SafeLoader, "over 1 MiB, so not a config"))
    if not isinstance(content, dict) or any(" " in str(key) for key in content):
        raise InputError(
            f"{path}: not a config of `option: value` lines. Data goes in --data.path."
        )
    if content.get("format", CONFIG_FORMAT) not in KNOWN_FORMATS:
        raise InputError(
            f"{path}: is of format {content['format']}, and this version reads 1 to "
            f"{CONFIG_FORMAT}. Upgrade FedMental."
        )
    return content


def given_options(files: Sequence[Path], overrides: Sequence[str]) -> dict[str, Any]:
    """Return what the files and the command line set, by dotted name. The last value stands.

    A class is under its option's own name, with its arguments beside it: `{"strategy":
    "strategies.FedAvg", "strategy.clip_norm": 1.0}`.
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
        return deepcopy(_parsed(text, yaml.SafeLoader))
    return text


def _flat(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield nested options under dotted names, without `class_path` and `init_args`."""
    wrappers = ("class_path", "init_args", "dict_kwargs")
    parts = name.split(".")
    is_empty_argument = value == {} and len(parts) > 1 and parts[-1] not in wrappers
    if isinstance(value, dict) and not is_empty_argument:
        for key, inner in value.items():
            yield from _flat(f"{name}.{key}", inner)
    else:
        yield ".".join(part for part in parts if part not in wrappers), value


class Part(BaseModel):
    """A frozen section of a YAML document, which refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, ser_json_inf_nan="strings")


class Document(Part):
    """A whole YAML document, such as a schema, which names its format."""

    format: Literal[1] = 1

    @field_validator("format", mode="before")
    @classmethod
    def _known_format(cls, value: Any) -> int:
        if str(value) != "1":
            raise ValueError("this version reads format 1. Upgrade FedMental")
        return 1


Kind = TypeVar("Kind", bound=Document)


def load_document(name: str, kind: type[Kind], folder: str, remedy: str) -> Kind:
    """Load and validate a document, given its path or its name in the shipped `folder`."""
    path, shipped = Path(name).expanduser(), shipped_documents(folder)
    if not os.path.isfile(path):  # noqa: PTH113 - Path's raises for a name that is too long
        by_key = {stem.replace("-", ""): path for stem, path in shipped.items()}
        if (key := name.casefold().replace("-", "").replace("_", "")) not in by_key:
            raise InputError(
                f"{name}: not among the {folder}. Give a YAML file or one of: {', '.join(shipped)}."
            )
        path = by_key[key]
    content = _read_yaml(
        path, _Loader, "over the limit of 1 MiB", ", and that no name is given twice"
    )
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = "".join(f", {part}" for part in first["loc"])
        cause = first["msg"].removeprefix("Value error, ")
        raise InputError(f"{path}{place}: {cause}. {remedy}.") from error


def dump_document(document: Document) -> str:
    """Return a document as YAML, without the values that are defaults."""
    content = {"format": document.format} | json.loads(
        document.model_dump_json(exclude_defaults=True)
    )
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True)


def shipped_documents(folder: str) -> dict[str, Path]:
    """Map the name of each YAML file in a shipped folder, such as `schemas`, to its path."""
    paths = Path(str(files("fedmental.shipped")), folder).glob("*.yaml")
    return {path.stem: path for path in sorted(paths)}


class _Loader(yaml.BaseLoader):
    """A YAML loader that keeps every value as text, so that `no` and `1-5` need no quotes."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """Build a mapping, and refuse a key that is given twice."""
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.MarkedYAMLError(problem_mark=node.start_mark)
        return mapping


@lru_cache(maxsize=256)  # A config is read many times, and data is tried against every schema.
def _parsed(text: bytes | str, loader: Any) -> Any:
    return yaml.load(text, loader)


def _read_yaml(path: Path, loader: Any, too_large: str, also_check: str = "") -> Any:
    """Parse a file, within the limits on its size and its nesting."""
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise InputError(f"{path}: {too_large}. Data goes in --data.path.")
    check_yaml(text := path.read_bytes(), path)
    try:
        return _parsed(text, loader)
    except yaml.YAMLError as error:
        # The parser's own message quotes the line, and the file may be data given by mistake.
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        remedy = f"Check indents and quotes{also_check}"
        raise InputError(f"{place}: not valid YAML. {remedy}.") from error


def check_yaml(text: bytes | str, where: object) -> None:
    """Raise InputError if YAML nests too deeply or its aliases expand too far.

    Text that is not YAML passes, since whatever loads it has its own message.
    """
    if fault := _fault(text):
        raise InputError(f"{where}: {fault}.")


def check_options(arguments: Iterable[str]) -> None:
    """Apply `check_yaml` to the values of options, which are read as YAML too."""
    for argument in arguments:
        value = argument.partition("=")[2] if argument.startswith("--") else argument
        if "[" in value or "{" in value:
            check_yaml(value, "An option's value")


@lru_cache(maxsize=64)
def _fault(text: bytes | str) -> str:
    """Return which limit the YAML exceeds, or an empty string. No alias is expanded."""
    too_deep = f"nests deeper than the limit of {MAX_DEPTH} levels. Flatten it"
    anchored: dict[str | None, tuple[int, int]] = {}  # Each anchor's size, and its depth.
    opened: list[tuple[str | None, int]] = []  # Each open collection's anchor, and where it began.
    depths = [0]
    size = 0
    try:
        for event in yaml.parse(text, yaml.BaseLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, size))
                depths.append(0)
                size += _CHARACTERS_A_VALUE
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, start = opened.pop()
                depth = depths.pop() + 1
                anchored[anchor] = size - start, depth
                depths[-1] = max(depths[-1], depth)
            elif isinstance(event, yaml.ScalarEvent):
                anchored[event.anchor] = len(event.value) + _CHARACTERS_A_VALUE, 0
                size += anchored[event.anchor][0]
            elif isinstance(event, yaml.AliasEvent):
                if any(anchor == event.anchor for anchor, _ in opened):
                    return too_deep
                repeated, depth = anchored.get(event.anchor, (0, 0))
                size += repeated
                depths[-1] = max(depths[-1], depth)
            if len(opened) + depths[-1] > MAX_DEPTH:
                return too_deep
            if size > MAX_EXPANDED_CHARACTERS:
                return "its aliases expand past the limit of 4 MiB. Use fewer"
    except yaml.YAMLError:
        pass
    return ""


def schemas_in(names: Sequence[str]) -> list[str]:
    """Replace each folder among `--data.schema`'s values with the schema files that it holds."""
    found: list[str] = []
    for name in names:
        folder = Path(name).expanduser()
        files = sorted(folder.glob("*.y*ml")) if os.path.isdir(folder) else []  # noqa: PTH112
        found += list(map(str, files)) or [name]
    return found
