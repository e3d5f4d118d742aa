"""The records of a JSON file: an object a line, an array of them, or an object that holds one."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

from fedmental.errors import InputError
from fedmental.records.files import MAX_JSON_CHARACTERS, as_text, json_lines, lines_of, parse_json

Records = Iterator[tuple[int, dict[str, Any]]]


def json_records(file: IO[bytes], path: Path, encoding: str) -> tuple[Records, str]:
    """Numbered records, and what the numbers count."""
    text = as_text(file, encoding)
    start = text.read(2**12).lstrip()
    is_document = start.startswith("[") or start.split("\n")[0].rstrip().endswith(("{", "[", ","))
    text.seek(0)
    if not is_document:
        text.detach()
        records = json_lines(lines_of(file, path, encoding), path)
        head = [one for one in (next(records, None), next(records, None)) if one]
        if len(head) != 1:
            return chain(head, records), "line"
        return _unpacked(head[0][1], path), "record"
    content = text.read(MAX_JSON_CHARACTERS + 1)
    if len(content) > MAX_JSON_CHARACTERS:
        raise InputError(f"{path}: over the limit of 1 GiB for JSON. Save it as JSON Lines.")
    try:
        return _unpacked(parse_json(content), path), "record"
    except (ValueError, RecursionError) as error:
        place = f", line {error.lineno}" if hasattr(error, "lineno") else ""
        raise InputError(
            f"{path}{place}: not valid JSON. Give an array of objects, or one on each line."
        ) from error


def _unpacked(content: Any, path: Path) -> Records:
    """What stands beside an object's one array of objects, such as a label, holds for each."""
    shared: dict[str, Any] = {}
    if isinstance(content, dict):
        arrays = [name for name, one in content.items() if _holds_objects(one)]
        if len(arrays) > 1:
            raise InputError(f"{path}: holds several arrays of objects. Save each on its own.")
        shared = {name: one for name, one in content.items() if name not in arrays}
        content = content[arrays[0]] if arrays else [{}]
    for number, record in enumerate(content, 1):
        if not isinstance(record, dict):
            raise InputError(f"{path}, record {number}: not a JSON object. Mend or remove it.")
        yield number, shared | record


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(one, dict) for one in value)
