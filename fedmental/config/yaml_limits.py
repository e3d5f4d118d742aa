"""Refuse YAML that is small as text, and would be huge or bottomless as values."""

from collections.abc import Iterable
from functools import lru_cache

import yaml

from fedmental.errors import InputError

MAX_DEPTH = 50
MAX_EXPANDED_CHARACTERS = 2**22
_CHARACTERS_A_VALUE = 4


def check_yaml(text: bytes | str, where: object) -> None:
    """Text that is not YAML passes, since whatever loads it has its own message."""
    fault = _fault(text)
    if fault:
        raise InputError(f"{where}: {fault}.")


def check_options(arguments: Iterable[str]) -> None:
    """Their values are read as YAML too."""
    for argument in arguments:
        value = argument.partition("=")[2] if argument.startswith("--") else argument
        if "[" in value or "{" in value:
            check_yaml(value, "An option's value")


@lru_cache(maxsize=64)
def _fault(text: bytes | str) -> str:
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
