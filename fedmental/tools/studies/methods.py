"""What a study calls each of its settings, and which one each is compared with."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedmental.data.corpus import first_few
from fedmental.errors import InputError
from fedmental.tools.studies.study_file import Point


def places(axes: Mapping[str, Any]) -> list[str]:
    """Word each axis with its value, such as `epsilon 1`."""
    return [f"{axis.rpartition('.')[2]} {_worded(value)}" for axis, value in axes.items()]


def _worded(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def method_name(point: Point, points: Sequence[Point]) -> str:
    """Name a setting by the user's words for it. Its rivals on a tuned axis share the name."""
    fixed = _fixed(point)
    names = [str(fixed.pop(axis)) for axis in point.named if axis in fixed]
    if not names or any(one.config != point.config for one in points):
        names.insert(0, point.config_name)
    return ", ".join([*names, *places(fixed)])


def baselines(baseline: object, points: Sequence[Point], study: Path) -> dict[str, str]:
    """Return the name of each method's baseline.

    Where several settings answer to `baseline`, as one method does at each skew, a method takes
    the one that has its own values on the other axes.
    """
    if baseline is None:
        return {}
    wanted = _worded(baseline)
    named = {method_name(point, points): point for point in points}
    found = {name: one for name, one in named.items() if wanted.casefold() in _names(one)}
    if exact := [name for name in named if name.casefold() == wanted.casefold()]:
        found = {exact[0]: named[exact[0]]}
    if not found:
        raise InputError(
            f"{study}: the baseline {wanted!r} is none of its settings. Choose from: "
            f"{first_few([repr(name) for name in named])}."
        )
    axes = [_fixed(one) for one in found.values()]
    varied = {
        axis for own in axes for axis in own if any(one.get(axis) != own[axis] for one in axes)
    }
    has_configs = len({one.config for one in found.values()}) > 1

    def place(point: Point) -> list[Any]:
        return [point.config * has_configs, *map(_fixed(point).get, varied)]

    against = {}
    for name, point in named.items():
        matches = [other for other in found if place(found[other]) == place(point)]
        if len(matches) != 1:
            raise InputError(
                f"{study}: several settings are called {wanted!r}, and it is unclear which is the "
                f"baseline of {name!r}. Give one whole name, such as {next(iter(found))!r}."
            )
        against[name] = matches[0]
    return against


def _fixed(point: Point) -> dict[str, Any]:
    return {k: v for k, v in (point.axes | point.apart).items() if k not in point.tuned}


def _names(point: Point) -> set[str]:
    """What a setting answers to: its config, and each of its values in the grid."""
    values = list(map(_worded, _fixed(point).values()))
    classes = [value.rpartition(".")[2] for value in values if value[:1].isalpha()]
    files = [point.config_name, Path(point.config).name]
    return {name.casefold() for name in (*files, *values, *classes, *places(_fixed(point)))}
