"""Keep a module's arguments in its checkpoints, so that `load_from_checkpoint` needs none.

`save_hyperparameters` would keep whatever a subclass was given. A path or a layer there stops a
checkpoint from loading with `weights_only`, and an open file stops the module from being built.
"""

import copy
import inspect
import os
from types import FrameType
from typing import Any

import numpy as np
from lightning import LightningModule


def save_arguments(model: LightningModule) -> None:
    """Save the outermost class's plain arguments in `hparams`. Call it in `__init__`."""
    for name, value in _outermost_arguments(model).items():
        try:
            model.hparams[name] = _plain(value)
        except TypeError:
            continue  # Whoever reloads the module gives this one again.
    # This is the copy that loggers record.
    model._hparams_initial = copy.deepcopy(model.hparams)  # type: ignore[assignment]


def _outermost_arguments(model: LightningModule) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    frame: FrameType | None = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "__init__":
            names, unnamed, keywords, values = inspect.getargvalues(frame)
            if names and values.get(names[0]) is model:
                # What came as `*args` has its names in the parent's frame.
                inherited = arguments if unnamed and values.get(unnamed) else {}
                own = {name: values[name] for name in names[1:] if name in values}
                arguments = inherited | own | values.get(keywords or "", {})
        frame = frame.f_back
    return arguments


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic):
        return value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in (list, tuple):
        return type(value)(_plain(item) for item in value)
    if type(value) is dict:
        return {_plain(key): _plain(item) for key, item in value.items()}
    raise TypeError(f"a {type(value).__name__} is not a plain value")
