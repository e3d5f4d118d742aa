"""What training needs of a study, and what it reports back."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from flwr.app import Context
from flwr.serverapp import Grid
from lightning import LightningModule

from fedmental.config.settings import Config
from fedmental.features.examples import Examples
from fedmental.metrics.decision import Array
from fedmental.privacy.public import PublicFacts
from fedmental.training.monitor import Row
from strategies import FedAvg, PrivacyPlan


@dataclass(frozen=True)
class FitResult:
    """What training reports back: the privacy plan that ran, and what clients sent.

    A resumed run's plan is the one from its first start.
    """

    plan: PrivacyPlan | None = None
    client_updates: int = 0
    failed_updates: int = 0
    bytes_up: int = 0
    bytes_down: int = 0


ServerMain = Callable[[Grid, Context], None]

Runtime = Callable[[ServerMain], None]
"""Starts the nodes, and calls the server's main function with a grid that reaches them."""


@dataclass(frozen=True)
class RemoteClients:
    """Clients at sites. The coordinator knows how many each node has, and how to reach them.

    `check` asks the sites whether they would serve the strategy up to this round, and raises if
    not. It returns the last round that any of them has already been charged for.
    """

    roster: dict[str, int]
    runtime: Runtime
    check: Callable[[FedAvg, int], int]

    def __len__(self) -> int:
        return sum(self.roster.values())


class Task(Protocol):
    """One config's data and model, from the files to the test scores.

    A task with its own data is built from a config alone, so another process can build it again.
    """

    config: Config
    model: LightningModule
    model_arguments: dict[str, Any]
    """What the data tells a model or a strategy, such as `num_features`."""
    fingerprint: str
    """Changes with the data, so that a run cannot resume on other files."""
    facts: PublicFacts
    privacy_warnings: list[str]
    class_counts: list[Array] | None
    """Training's examples of each class, for each outcome. None where sites keep them.

    Where noise must hide them, a person's examples add up to at most 1.
    """

    @property
    def train(self) -> Examples | RemoteClients:
        """The training data, in the form that the config's setting needs."""
        ...

    @property
    def validation(self) -> Examples | None:
        """The validation data, or None where validation people are at sites."""
        ...

    def build_model(self) -> LightningModule:
        """Another model with the same initial weights."""
        ...

    def validate(self) -> Row:
        """The model's scores on validation people."""
        ...

    def test(self, folder: Path, outcome: FitResult, seconds: float) -> dict[str, Any]:
        """Write the test predictions, and return this task's part of `result.json`."""
        ...
