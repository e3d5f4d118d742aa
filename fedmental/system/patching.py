"""Change an object's methods or the environment for the length of a `with` block.

These are for the places where Lightning, Flower, Ray or torch offers no argument or hook.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def overriding(owner: Any, **methods: Any) -> Iterator[None]:
    """Replace methods or attributes of one instance, and put them back afterwards.

    Unlike a wrapper, this leaves the real object with whoever holds it, such as a Trainer's
    callbacks or Flower's client proxies.
    """
    before = {name: vars(owner)[name] for name in methods if name in vars(owner)}
    vars(owner).update(methods)
    try:
        yield
    finally:
        for name in methods:
            vars(owner).pop(name, None)
        vars(owner).update(before)


@contextmanager
def environment_variables(**variables: str) -> Iterator[None]:
    """Set environment variables, and afterwards restore the whole environment.

    Variables that a library sets inside the block, as Ray does, are undone too.
    """
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
