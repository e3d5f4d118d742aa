"""Run an analysis as federated rounds, so that clipping, noise and ledgers are those of a run."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fedmental.config.settings import Config
from fedmental.errors import InputError
from fedmental.features.examples import Examples
from fedmental.privacy.mechanism import mechanism_of
from fedmental.privacy.public import PublicFacts
from fedmental.tools.statistics.variables import Layout
from fedmental.training.components import build_model
from fedmental.training.epochs import Session
from fedmental.training.federated.server import Federation
from fedmental.training.task import RemoteClients
from strategies import DistributedPlan, FedAvg, PrivacyPlan
from strategies.randomness import Vector

log = logging.getLogger(__name__)

Row = dict[str, Any]


@dataclass
class Findings:
    """An analysis's table, and what a reader must know of it."""

    rows: list[Row]
    notes: list[str] = field(default_factory=list)


class Analysis(FedAvg):
    """A strategy that asks for sums over everybody, and trains no model.

    A subclass gives `client_rule`, `broadcast` and `update_size`, and receives each round's sum.
    """

    needs_people = True
    uses_model_optimizer = False

    def __init__(self, layout: Layout, is_private: bool) -> None:
        super().__init__()
        self.layout, self.is_private = layout, is_private
        self.is_done = False
        self.released: list[tuple[list[float], float]] = []
        """Each round's sum and the deviation of its noise.

        All that is reported follows from these.
        """

    def receive(self, total: Vector, noise: float) -> None:
        """Take in a round's sum, each of whose numbers has noise of this deviation."""
        raise NotImplementedError

    def findings(self) -> Findings:
        """Return the table. Raises InputError if the sums give none that can be trusted."""
        raise NotImplementedError

    def longest_update(self, weights: int) -> int:
        """Return the messages' length, which is the same in every round."""
        return self.update_size(1)

    def server_step(self, mean_update: Vector) -> Vector:
        """Hand the round's sum to `receive`, and leave the weights as they are."""
        people = self._sampler.users
        noise = _noise_in_sum(self.plan, self.rounds_done + 1, people)
        self.released.append(((mean_update * people).tolist(), noise))
        self.receive(mean_update * people, noise)
        return np.zeros(sum(array.size for array in self.weights))


def _noise_in_sum(plan: PrivacyPlan | None, number: int, people: int) -> float:
    """Return the deviation of all the noise in a round's sum."""
    if isinstance(plan, DistributedPlan):  # Every node adds its share, not only those counted on.
        summed = plan.secure_sum
        return (plan.node_noise_variance(number) * summed.quorum.nodes) ** 0.5 / summed.scale
    return plan.noise_in_mean(number) * people if plan else 0.0


def model_arguments(layout: Layout) -> dict[str, int]:
    """Return the size of the untrained model whose weights a round must carry."""
    return {"num_features": layout.width, "num_classes": 2}


class _Task:
    """The least that federated rounds need of a task."""

    validation = None

    def __init__(self, config: Config, clients: Examples | RemoteClients, layout: Layout) -> None:
        self.config, self.train, self._layout = config, clients, layout
        self.model = self.build_model()

    def build_model(self) -> Any:
        """Build the model that a round carries, which is never trained."""
        return build_model(self.config, model_arguments(self._layout))


class _UntilDone:
    """Takes a monitor's place, and ends the rounds when the analysis has converged."""

    resumed, steps = None, 0

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis

    def observe(self, *_: Any) -> bool:
        """Return whether another round is needed."""
        return not self._analysis.is_done


def require_covered(config: Config, facts: PublicFacts, caveats: Sequence[str]) -> None:
    """Raise InputError if a private analysis would tell what its epsilon does not cover."""
    if config.privacy.epsilon is None:
        return
    what = "This private analysis"
    if "schemas" in facts.undeclared and config.data.path and not config.data.schema:
        what = "Without --data.schema, which `fedmental schema PATH` drafts, this private analysis"
    facts.require_declared(what)
    if caveats:
        raise InputError(" ".join(["The epsilon would not be true.", *dict.fromkeys(caveats)]))


def run_analysis(
    analysis: Analysis, clients: Examples | RemoteClients, config: Config
) -> dict[str, Any] | None:
    """Run an analysis's rounds over these people or sites, and return its privacy record."""
    task: Any = _Task(config, clients, analysis.layout)
    plan = None
    if analysis.is_private:
        plan = mechanism_of(config).plan(len(clients), analysis, analysis.update_size(1), "never")
    monitor: Any = _UntilDone(analysis)
    with tempfile.TemporaryDirectory() as folder:
        Federation(task, analysis, plan, None).run(Session(task, monitor, Path(folder)))
    return mechanism_of(config).record(plan, None, None) if plan else None
