"""How an option is refused."""

import math

from fedmental.errors import InputError


def require(holds: bool, option: str, value: object, rule: str) -> None:
    if not holds:
        raise InputError(f"--{option} is {value}; it must be {rule}.")


def require_positive(settings: object, section: str, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        require(value is None or 0 < value < math.inf, f"{section}.{name}", value, "above 0")
