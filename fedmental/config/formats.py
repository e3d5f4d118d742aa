"""A config that says `format: 1` keeps the defaults that it ran with."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from fedmental.config.files import read_options, shipped_configs
from fedmental.config.settings import CONFIG_FORMAT

_FORMAT_1_DEFAULTS = (
    "--data.partition=stratified",
    "--data.duplicates=drop",
    "--features.share_items=false",
    "--trainer.class_weights=none",
    "--decision.rule=likeliest",
    "--decision.calibrate=false",
)


def file_arguments(files: Sequence[Path], overrides: Sequence[str]) -> list[str]:
    """The arguments that load a config's chain of files, each `base` first.

    Format 1's defaults come after the shipped files, which have moved on, and before the user's.
    """
    shipped = set(shipped_configs().values())
    ours = [f"--config={file}" for file in files if file in shipped]
    theirs = [f"--config={file}" for file in files if file not in shipped]
    if format_of(files, overrides) != "1":
        return ours + theirs
    return [*ours, *_FORMAT_1_DEFAULTS, *theirs]


def format_of(files: Sequence[Path], overrides: Sequence[str]) -> str:
    found = CONFIG_FORMAT
    for file in files:
        found = read_options(file).get("format", found)
    words = [word for argument in overrides for word in argument.split("=", 1)]
    given = [value for option, value in pairwise(words) if option == "--format"]
    return given[-1] if given else str(found)
