"""A class that a config names, from outside FedMental's packages or inside."""

import sys
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

from fedmental.errors import InputError

Plugin = dict[str, Any] | str | None
"""A class path, or `class_path` and `init_args`."""


@dataclass(frozen=True)
class Component:
    """A class named in a config, with the arguments that the config gives it."""

    class_path: str
    init_args: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, plugin: Plugin, option: str) -> "Component":
        given = {"class_path": plugin} if isinstance(plugin, str) else plugin or {}
        path = given.get("class_path")
        arguments: Any = given.get("init_args") or {}
        is_sound = isinstance(path, str) and isinstance(arguments, dict)
        if not is_sound or given.keys() - {"class_path", "init_args"}:
            raise InputError(f"--{option}: give a class path, or `class_path` and `init_args`.")
        return cls(str(path), arguments)

    def resolve(self) -> Any:
        try:
            return resolve_name(self.class_path)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"{self.class_path}: cannot be imported ({error}). Check its spelling, and that "
                "its file is in the working directory or on PYTHONPATH."
            ) from error


def class_path_of(given: type) -> str:
    """A class that no import finds, as in a function or some notebooks, is given a path here."""
    path = f"{given.__module__}.{given.__qualname__}"
    if getattr(sys.modules.get(given.__module__), given.__qualname__, None) is given:
        return path
    name = f"Given{given.__name__}"
    number = 1
    while name in globals() and globals()[name].__bases__ != (given,):
        number += 1
        name = f"Given{given.__name__}{number}"
    if name not in globals():
        globals()[name] = type(given)(name, (given,), {"__module__": __name__})
    return f"{__name__}.{name}"
