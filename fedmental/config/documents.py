"""Read a schema or a markers file, by path or shipped name, into its pydantic model."""

import json
from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from fedmental.config.files import MAX_CONFIG_BYTES
from fedmental.config.yaml_limits import check_yaml
from fedmental.errors import InputError


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, ser_json_inf_nan="strings")


class Document(Part):
    format: Literal[1] = 1

    @field_validator("format", mode="before")
    @classmethod
    def _known_format(cls, value: Any) -> int:
        if str(value) != "1":
            raise ValueError("this version reads format 1. Upgrade FedMental")
        return 1


Kind = TypeVar("Kind", bound=Document)


class _Loader(yaml.BaseLoader):
    """Every value is text, so that `no` and `1-5` need no quotes."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.MarkedYAMLError(problem_mark=node.start_mark)
        return mapping


@lru_cache(maxsize=32)  # Each file of data is tried against every shipped schema.
def _parsed(text: bytes) -> Any:
    return yaml.load(text, _Loader)


def shipped_documents(folder: str) -> dict[str, Path]:
    paths = Path(str(files("fedmental.shipped")), folder).glob("*.yaml")
    return {path.stem: path for path in sorted(paths)}


def load_document(name: str, kind: type[Kind], folder: str, remedy: str) -> Kind:
    path, shipped = Path(name).expanduser(), shipped_documents(folder)
    if not path.is_file():
        by_key = {stem.replace("-", ""): path for stem, path in shipped.items()}
        if (key := name.casefold().replace("-", "").replace("_", "")) not in by_key:
            raise InputError(
                f"{name}: not among the {folder}. Give a YAML file or one of: {', '.join(shipped)}."
            )
        path = by_key[key]
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise InputError(f"{path}: over the limit of 1 MiB. Data goes in --data.path.")
    text = path.read_bytes()
    check_yaml(text, path)
    try:
        content = _parsed(text)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(
            f"{path}{f', line {mark.line + 1}' if mark else ''}: not valid YAML. Check indents and "
            "quotes, and that no name is given twice."
        ) from error
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = "".join(f", {part}" for part in first["loc"])
        cause = first["msg"].removeprefix("Value error, ")
        raise InputError(f"{path}{place}: {cause}. {remedy}.") from error


def dump_document(document: Document) -> str:
    content = {"format": document.format} | json.loads(
        document.model_dump_json(exclude_defaults=True)
    )
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
