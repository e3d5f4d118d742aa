"""What the commands' parsers share."""

import argparse
from typing import Any, NoReturn

from fedmental.errors import InputError

_FLAGS = ("--print_config", "--resume", "--dry-run", "--dry_run", "--json", "--confirm")


class Parser(argparse.ArgumentParser):
    """An argument parser that raises InputError instead of exiting."""

    def __init__(self, command: str, description: str | None, **options: Any) -> None:
        super().__init__(f"fedmental {command}".strip(), None, description, **options)
        self.allow_abbrev = False

    def error(self, message: str) -> NoReturn:
        """Raise InputError with argparse's message and a pointer to the help."""
        raise InputError(f"{message}. See `{self.prog} --help`.")


def values_joined(arguments: list[str]) -> list[str]:
    """Rewrite `--seed 1` as `--seed=1`, so that a value before CONFIG is not taken for it."""
    joined: list[str] = []
    for argument in arguments:
        last = joined[-1] if joined else ""
        awaits_value = last.startswith("--") and "=" not in last and last not in _FLAGS
        if awaits_value and not argument.startswith("--"):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined
