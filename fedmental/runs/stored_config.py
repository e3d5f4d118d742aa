"""A finished run's config, for working with its model."""

from pathlib import Path

from fedmental.config.parsing import Overrides, as_arguments, load_config
from fedmental.config.settings import Config, PathLike
from fedmental.hardware import check_device
from fedmental.runs.folder import CONFIG, MARKERS


def stored_config(run: PathLike, overrides: Overrides = ()) -> Config:
    """With the run's own copy of its markers, since their file may have been edited."""
    own = {"features.markers": path} if (path := Path(run, MARKERS)).is_file() else {}
    config = load_config(Path(run, CONFIG), as_arguments(own) + as_arguments(overrides))
    check_device(config.trainer)
    return config
