"""Find the files besides its data on which a setting's results depend."""

import inspect
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fedmental.config.sections import Component
from fedmental.config.settings import Config, as_list
from fedmental.errors import InputError
from fedmental.runs.checksums import file_checksum

_OURS = ("fedmental.", "lightning_modules.", "strategies.")
_CLASS_OPTIONS = ("class_path", "reader", "client_rule", "mechanism")


def input_checksums(config: Config) -> dict[str, str]:
    """Return the checksum of each schema, markers file, split key and plug-in source, by path."""
    named = [
        *as_list(config.data.schema),
        config.features.markers,
        *as_list(config.data.split_keys),
    ]
    paths = [
        *map(Path, named),
        *(one for name in _classes(asdict(config)) for one in _sources(name)),
    ]
    return {str(path): file_checksum(path) for path in paths if path.is_file()}


def _classes(options: Any) -> Iterator[str]:
    if isinstance(options, list):
        for one in options:
            yield from _classes(one)
    for key, value in options.items() if isinstance(options, dict) else ():
        if key in _CLASS_OPTIONS and isinstance(value, str) and "." in value:
            yield value
        yield from _classes(value)


def _sources(class_path: str) -> Iterator[Path]:
    """Yield the files of a user's class and its ancestors, but none of an installed library."""
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    with suppress(InputError):  # The run itself says that it cannot be imported.
        for ancestor in getattr(Component(class_path).resolve(), "__mro__", ()):
            with suppress(TypeError, OSError):  # Built in, or defined in a notebook.
                path = Path(inspect.getfile(ancestor))
                if not (
                    ancestor.__module__.startswith(_OURS)
                    or any(map(path.is_relative_to, libraries))
                ):
                    yield path
