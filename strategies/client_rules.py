"""What a client computes in a round, where that is more than training from the global weights.

A rule sees one client at a time, and is built afresh for each. Whatever it returns is weighted,
clipped and noised outside it, so it cannot weaken a guarantee.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, Protocol

from numpy.typing import NDArray

from strategies.randomness import Vector
from strategies.weights import NDArrays


@dataclass(frozen=True)
class Training:
    """One client's local training. Both vectors follow the flattened weights."""

    update: Vector
    mean_gradient: Vector
    """The mean over its steps of the loss's own gradient, before any correction."""


class Client(Protocol):
    """One client in one round, as a rule sees it."""

    round_number: int
    weights: NDArrays
    broadcast: NDArrays
    """What the strategy's `broadcast` sent beside the weights."""
    state: dict[str, NDArray[Any]]
    """The client's own arrays, empty at first. They stay with it, and are checkpointed."""
    own_weights: Vector
    """The client's own model, flattened. It is the global one until a rule assigns to it.

    It then stays with the client, and is what the client's test people are scored with.
    """

    def train(
        self, correction: Vector | None = None, start: Vector | None = None, mu: float | None = None
    ) -> Training:
        """Train from the global weights, or from `start`. `update` is the move from there.

        `correction` is added to every step's gradient, and so is `mu` times the distance from the
        global weights. Without a `mu`, it is the strategy's.
        """
        ...

    def batches(self) -> list[tuple[Any, Any]]:
        """Return the client's inputs and labels, with arrays in place of tensors."""
        ...


class ClientRule(Protocol):
    """Computes what one client sends in a round."""

    def update(self, client: Client) -> Vector:
        """Return this client's message: as many numbers as the strategy's `update_size`."""
        ...


# A class in a notebook or a function cannot be imported by its path.
_GIVEN: dict[str, type] = {}


@dataclass(frozen=True)
class Rule:
    """A `ClientRule` by its class path and JSON arguments, so that any node can build it."""

    class_path: str
    init_args: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, rule: type, **init_args: Any) -> "Rule":
        """Describe a rule class and its arguments.

        This process can build the rule even if its class cannot be imported.
        """
        path = f"{rule.__module__}.{rule.__qualname__}"
        _GIVEN[path] = rule
        return cls(path, init_args)

    def build(self) -> ClientRule:
        """Return a new instance of the rule."""
        rule = _GIVEN.get(self.class_path) or resolve_name(self.class_path)
        return rule(**self.init_args)

    def to_text(self) -> str:
        """Return the rule as JSON, for a round's instructions."""
        return json.dumps([self.class_path, dict(self.init_args)])

    @classmethod
    def from_text(cls, text: str) -> "Rule":
        """Read a rule that `to_text` wrote."""
        class_path, init_args = json.loads(text)
        return cls(str(class_path), dict(init_args))
