"""Read a schema by path or shipped name."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from fedmental.config.files import MAX_CONFIG_BYTES
from fedmental.errors import InputError
from fedmental.records.surveys.schema import Schema
from fedmental.records.table import column_key


class _Loader(yaml.BaseLoader):
    """Every value is text, so that the answers `no` and `1-5` need no quotes."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.MarkedYAMLError(problem_mark=node.start_mark)
        return mapping


def shipped_schemas() -> dict[str, Path]:
    folder = Path(str(files("fedmental.shipped")), "schemas")
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_schema(name: str) -> Schema:
    shipped = shipped_schemas()
    by_key = {column_key(stem): path for stem, path in shipped.items()}
    path = Path(name).expanduser()
    if not path.is_file():
        if column_key(name) not in by_key:
            raise InputError(
                f"{name}: no such schema. Give a YAML file or one of: {', '.join(shipped)}."
            )
        path = by_key[column_key(name)]
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise InputError(f"{path}: over 1 MiB, so not a schema. Data goes in --data.path.")
    try:
        content = yaml.load(path.read_bytes(), _Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(
            f"{path}{f', line {mark.line + 1}' if mark else ''}: not valid YAML. Check indents and "
            "quotes, and that no name is given twice."
        ) from error
    try:
        return Schema.model_validate(content)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = "".join(f", {part}" for part in first["loc"])
        raise InputError(
            f"{path}{place}: {first['msg'].removeprefix('Value error, ')}. Correct the schema; "
            "`fedmental schema PATH` drafts one."
        ) from error


def dump_schema(schema: Schema) -> str:
    content = {"format": schema.format, **schema.model_dump(mode="json", exclude_defaults=True)}
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
