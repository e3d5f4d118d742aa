"""The config's sections for classes, decisions and sites, and the checks that sections share."""

import math
import sys
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, Literal

from fedmental.errors import InputError

Plugin = dict[str, Any] | str | None
"""A class path, or `class_path` and `init_args`."""

MAX_SITES = 10_000


def require(holds: bool, option: str, value: object, rule: str) -> None:
    """Raise InputError unless `holds`, with the option, its value and the rule that it breaks."""
    if not holds:
        raise InputError(f"--{option} is {value}; it must be {rule}.")


def require_positive(settings: object, section: str, *names: str) -> None:
    """Raise InputError unless each named setting is None, or finite and above 0."""
    for name in names:
        value = getattr(settings, name)
        require(value is None or 0 < value < math.inf, f"{section}.{name}", value, "above 0")


@dataclass(frozen=True)
class Component:
    """A class named in a config, with the arguments that the config gives it."""

    class_path: str
    init_args: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, plugin: Plugin, option: str) -> "Component":
        """Build one from an option's value: a class path, or `class_path` and `init_args`."""
        given = {"class_path": plugin} if isinstance(plugin, str) else plugin or {}
        path = given.get("class_path")
        arguments: Any = given.get("init_args") or {}
        is_sound = isinstance(path, str) and isinstance(arguments, dict)
        if not is_sound or given.keys() - {"class_path", "init_args"}:
            raise InputError(f"--{option}: give a class path, or `class_path` and `init_args`.")
        return cls(str(path), arguments)

    def resolve(self) -> Any:
        """Import and return the class."""
        try:
            return resolve_name(self.class_path)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"{self.class_path}: cannot be imported ({error}). Check its spelling, and that "
                "its file is in the working directory or on PYTHONPATH."
            ) from error


def class_path_of(given: type) -> str:
    """Return a path by which the class can be imported.

    A class that no import finds, as in a function or some notebooks, is given a subclass in this
    module.
    """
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


@dataclass(frozen=True)
class DecisionSettings:
    """The operating point and calibration, both fitted on validation people.

    Args:
        rule: `auto` moves the operating point for macro-F1 where a class is rare or the model
            leans one way. `likeliest` takes the model's own answer.
        specificity: Flag so few that at least this share of those not at risk is left alone.
        sensitivity: Flag so many that at least this share of those at risk is found.
        calibrate: Rescale the model's scores, so that they can be read as probabilities.
    """

    rule: Literal["auto", "likeliest"] = "auto"
    specificity: float | None = None
    sensitivity: float | None = None
    calibrate: bool = True

    def __post_init__(self) -> None:
        for name in ("specificity", "sensitivity"):
            value = getattr(self, name)
            require(value is None or 0 < value < 1, f"decision.{name}", value, "in (0, 1)")
        rule = "left out when --decision.specificity is given: one threshold cannot fix both"
        is_alone = self.specificity is None or self.sensitivity is None
        require(is_alone, "decision.sensitivity", self.sensitivity, rule)

    @property
    def target(self) -> str | None:
        """The name of the operating point's target, or None if neither was given."""
        if self.specificity is not None:
            return "specificity"
        return None if self.sensitivity is None else "sensitivity"


@dataclass(frozen=True)
class SiteSettings:
    """Sites: each path, or each value of --data.site_column.

    Args:
        model: One `joint` model; each site's own, trained `alone` with no noise; or the joint one
            made `personal` at each site.
        as_clients: In a federated run, each site is one Flower client. Privacy stays by person.
        train_people: Use at most this many training people at each site.
        count: Cut the data into this many made-up sites.
        label_skew: Their Dirichlet concentration: 0.1 gives most sites one class, 100 the same mix.
        size_skew: The k-th made-up site's size goes as k to the minus this. 0 makes them equal.
        names: Every site that --data.site_column may name, declared beforehand.
        may_be_empty: Leave a made-up site empty if it draws nobody to train on.
    """

    model: Literal["joint", "alone", "personal"] = "joint"
    as_clients: bool = False
    train_people: int | None = None
    count: int | None = None
    label_skew: float | None = None
    size_skew: float = 0.0
    names: list[str | int] | None = None
    may_be_empty: bool = False

    def __post_init__(self) -> None:
        require_positive(self, "sites", "train_people", "label_skew")
        count = self.count
        require(count is None or 2 <= count <= MAX_SITES, "sites.count", count, f"2 to {MAX_SITES}")
        require(0 <= self.size_skew <= 10, "sites.size_skew", self.size_skew, "0 to 10")
        is_skewed = self.label_skew is not None or self.size_skew > 0
        require(bool(count) or not is_skewed, "sites.count", "not set", "given with a skew")
