"""Read a study file, and expand it into its settings. docs/how-to/studies.md describes the file."""

import itertools
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from fedmental.config.files import Part, read_options, shipped_documents
from fedmental.config.settings import PathLike
from fedmental.errors import InputError

MAX_RUNS = 100_000


class Block(Part):
    """Configs to run with the same options and over the same grid.

    An axis of the grid is an option with its values, or a name with named sets of options.
    """

    configs: list[str] = []
    options: dict[str, Any] = {}
    grid: dict[str, list[Any] | dict[str, dict[str, Any]]] = {}
    tune: list[str] = []


class Study(Block):
    """A study file. Its own options, grid and tuned axes apply to every block."""

    format: int = 1
    seeds: list[int] = Field([0], min_length=1)
    blocks: list[Block] = []
    baseline: str | bool | int | float | None = None
    margin: float = Field(0.03, gt=0)
    audit: bool = False
    explain: bool = False


@dataclass(frozen=True)
class Point:
    """One setting, to be run with each seed. `axes` holds its place in the grid.

    `named` are the axes whose values are names, and `apart` the options in which its block differs
    from another of the same config and axes.
    """

    config: str
    options: dict[str, Any]
    axes: dict[str, Any]
    tuned: list[str]
    named: Sequence[str] = ()
    apart: dict[str, Any] = field(default_factory=dict)

    @property
    def config_name(self) -> str:
        """A shipped config's name, or a file's without its folder and extension."""
        return Path(self.config).stem if Path(self.config).is_absolute() else self.config


def load_study(name: PathLike) -> tuple[Study, Path]:
    """Load and check a study, given its path or shipped name. Returns it with its file."""
    shipped = {f"studies/{stem}": path for stem, path in shipped_documents("studies").items()}
    if not (path := Path(name).expanduser()).is_file():
        if (key := os.fspath(name).removesuffix(".yaml")) not in shipped:
            raise InputError(f"{name}: no such study. Give a file or one of: {', '.join(shipped)}.")
        path = shipped[key]
    try:
        study = Study.model_validate(read_options(path))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = "".join(f", {part}" for part in first["loc"][:3])
        cause = first["msg"]
        if any(one["loc"][-1:] == ("[key]",) for one in error.errors(include_input=False)):
            cause = "YAML reads a name such as off, no or 1 as a value. Put it in quotes"
        raise InputError(f"{path}{place}: {cause}. See docs/how-to/studies.md.") from error
    sizes = [len(b.configs) * math.prod(map(len, b.grid.values())) for b in _blocks(study)]
    if not (sizes and min(sizes) > 0 and sum(sizes) * len(study.seeds) <= MAX_RUNS):
        raise InputError(f"{path}: needs `configs`, no empty axis and at most {MAX_RUNS:,} runs.")
    for block in _blocks(study):
        if "seed" in block.grid | block.options or not block.grid.keys() >= set(block.tune):
            raise InputError(f"{path}: give seeds under `seeds`, and `tune` only axes of the grid.")
    has_null = any(None in axis for block in _blocks(study) for axis in block.grid.values())
    if has_null and study.baseline is None and "baseline" in study.model_fields_set:
        study = study.model_copy(update={"baseline": "null"})  # Such as no epsilon.
    return study, path


def _blocks(study: Study) -> list[Block]:
    """Return the study's blocks, each merged with the study's own options and grid."""
    return [
        Block(
            configs=block.configs,
            options=study.options | block.options,
            grid=study.grid | block.grid,
            tune=study.tune + block.tune,
        )
        for block in [Block(configs=study.configs)] * bool(study.configs) + study.blocks
    ]


def points_of(study: Study, folder: Path) -> Iterator[Point]:
    """Yield a point for each config and each combination of its block's grid.

    A config that is a file is looked for beside the study, in `folder`.
    """
    blocks = _blocks(study)
    for block in blocks:
        named = [name for name, axis in block.grid.items() if isinstance(axis, dict)]
        for config, *values in itertools.product(block.configs, *block.grid.values()):
            options, axes = dict(block.options), dict(zip(block.grid, values, strict=True))
            for name, axis in block.grid.items():
                options |= axis[axes[name]] if isinstance(axis, dict) else {name: axes[name]}
            alike = [b for b in blocks if config in b.configs and b.grid.keys() == axes.keys()]
            apart = {
                name: value
                for name, value in block.options.items()
                if name not in axes and any(one.options.get(name) != value for one in alike)
            }
            own = (folder / config).absolute()
            path = str(own) if own.is_file() else config
            yield Point(path, options, axes, block.tune, named, apart)
