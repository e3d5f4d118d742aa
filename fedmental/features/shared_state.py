"""What a class's instances share, so that a new one can be tried as a new process would find it.

This catches accidents, such as a vocabulary in a class attribute or a global. It is no sandbox.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FunctionType
from typing import Any

Container = dict[Any, Any] | list[Any] | set[Any]


class SharedState:
    """Remembers the dicts, lists and sets that a class's methods can name, as they are now."""

    def __init__(self, own_class: type) -> None:
        values = [
            value
            for ancestor in own_class.__mro__
            if ancestor.__module__.partition(".")[0] not in sys.stdlib_module_names
            for value in vars(ancestor).values()
        ]
        methods = [value for value in values if isinstance(value, FunctionType)]
        self._modules = list({id(one.__globals__): one.__globals__ for one in methods}.values())
        for module in self._modules:
            values += [value for name, value in module.items() if not name.startswith("__")]
        for method in methods:
            values += method.__defaults__ or ()
            for cell in method.__closure__ or ():
                with suppress(ValueError):  # An empty cell.
                    values.append(cell.cell_contents)
        containers = {id(one): one for one in values if isinstance(one, dict | list | set)}
        self._before = [(one, _contents(one)) for one in containers.values()]

    @contextmanager
    def as_in_a_new_process(self) -> Iterator[None]:
        """With containers that grew as they were, and another `hash` of text.

        After an error they stay as they were, so that the next attempt meets the same fault.
        """
        grown = [(one, before) for one, before in self._before if len(one) != len(before)]
        after = [(one, _contents(one)) for one, _ in grown]
        modules = [module for module in self._modules if "hash" not in module]
        _refill(grown)
        for module in modules:
            module["hash"] = _another_hash
        try:
            yield
        except Exception:
            _refill(grown)
            raise
        finally:
            for module in modules:
                del module["hash"]
        _refill(after)


def _contents(container: Container) -> Any:
    return dict(container) if isinstance(container, dict) else list(container)


def _refill(pairs: list[tuple[Any, Any]]) -> None:
    for container, contents in pairs:
        container.clear()
        if isinstance(container, list):
            container.extend(contents)
        else:
            container.update(contents)


def _another_hash(value: Any) -> int:
    return hash((value, "salt")) if _holds_text(value) else hash(value)


def _holds_text(value: Any) -> bool:
    if isinstance(value, tuple | frozenset):
        return any(map(_holds_text, value))
    return isinstance(value, str | bytes)
