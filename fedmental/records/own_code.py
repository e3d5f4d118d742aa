"""Build and call a class of the user's that sees people's text, and so may quote it in an error."""

import copy
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedmental.config.components import Component
from fedmental.errors import InputError


def build(component: Component, option: str) -> Any:
    """With its own copy of the arguments, so that two instances share nothing through them."""
    own_class = component.resolve()
    try:
        return own_class(**copy.deepcopy(component.init_args))
    except Exception as error:  # It has seen no data yet, so its message can be shown.
        cause = " ".join(str(error).split())
        raise InputError(
            f"--{option}: {component.class_path} cannot be built ({type(error).__name__}: "
            f"{cause}). Check its init_args."
        ) from error


@contextmanager
def quoting_nothing(place: str, remedy: str) -> Iterator[None]:
    """Whatever is raised inside becomes one message, with its type and line but not its words."""
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        # The first is this function's, and the second its caller's.
        own = frames[min(2, len(frames) - 1)]
        raise InputError(
            f"{place} raised {type(error).__name__} at {Path(own.filename).name}, line "
            f"{own.lineno}. Its message is withheld, since it may quote somebody. {remedy}."
        ) from None
