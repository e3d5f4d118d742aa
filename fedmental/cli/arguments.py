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

    def error(self, message: str) -> NoReturn:
        """Raise InputError with argparse's message and a pointer to the help."""
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def options(self) -> dict[str, Any]:
        """Parse the arguments, and refuse any that are unknown."""
        return vars(self.parse_args(self.arguments))

    def with_overrides(self, paths_first: bool = False) -> dict[str, Any]:
        """Parse the arguments, and give the unknown ones as `overrides`."""
        # `--seed 1` becomes `--seed=1`, so that a value before CONFIG is not taken for it.
        joined: list[str] = []
        for argument in self.arguments:
            last = joined[-1] if joined else ""
            awaits_value = last.startswith("--") and "=" not in last and last not in _FLAGS
            if awaits_value and not argument.startswith("--"):
                joined[-1] += f"={argument}"
            else:
                joined.append(argument)
        if paths_first:
            joined.sort(key=lambda argument: argument.startswith("-"))
        options, overrides = self.parse_known_args(joined)
        return vars(options) | {"overrides": overrides}
