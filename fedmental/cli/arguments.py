"""What the commands' parsers share."""

import argparse
from typing import Any, NoReturn

from fedmental.errors import InputError

_FLAGS = ("--print_config", "--resume", "--dry-run", "--dry_run", "--json", "--confirm")


class Parser(argparse.ArgumentParser):
    """One command's parser, with its arguments. It raises InputError instead of exiting."""

    def __init__(self, command: str, description: str | None, arguments: list[str]) -> None:
        super().__init__(f"fedmental {command}".strip(), None, description, allow_abbrev=False)
        self.arguments = arguments
        self._repeatable: set[str] = set()

    def add_list(self, option: str, **how: Any) -> None:
        """Add an option that may be repeated, and gives the list of its values."""
        self._repeatable.add(option)
        self.add_argument(option, action="append", default=[], **how)

    def check_repeats(self) -> None:
        """Refuse two values for an option that takes one, since the first would be dropped."""
        given: dict[str, str] = {}
        for argument in self._joined():
            option, _, value = argument.partition("=")
            if not option.startswith("--") or option in self._repeatable:
                continue
            key = option.replace("-", "_").replace(".init_args.", ".")
            if key.endswith("+"):  # It adds to a list, and later arguments are the new entry's.
                given = {k: v for k, v in given.items() if not k.startswith(key[:-1] + ".")}
                given.setdefault(key[:-1], argument)
            elif given.setdefault(key, value) != value:
                self.error(
                    f"{option} is given twice. Give it once, as '[a, b]' if it takes several values"
                )

    def error(self, message: str) -> NoReturn:
        """Raise InputError with argparse's message and a pointer to the help."""
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def options(self) -> dict[str, Any]:
        """Parse the arguments, and refuse any that are unknown."""
        self.check_repeats()
        return vars(self.parse_args(self.arguments))

    def with_overrides(self, paths_first: bool = False) -> dict[str, Any]:
        """Parse the arguments, and give the unknown ones as `overrides`."""
        self.check_repeats()
        joined = self._joined()
        if paths_first:
            joined.sort(key=lambda argument: argument.startswith("-"))
        options, overrides = self.parse_known_args(joined)
        return vars(options) | {"overrides": overrides}

    def _joined(self) -> list[str]:
        """Turn `--seed 1` into `--seed=1`, so that a value before CONFIG is not taken for it."""
        joined: list[str] = []
        for argument in self.arguments:
            last = joined[-1] if joined else ""
            awaits_value = last.startswith("--") and "=" not in last and last not in _FLAGS
            if awaits_value and not argument.startswith("--"):
                joined[-1] += f"={argument}"
            else:
                joined.append(argument)
        return joined
