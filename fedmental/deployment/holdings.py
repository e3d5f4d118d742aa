"""A site's people, featurised for one study. Posts and surveys each have their own kind."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from flwr.common import NDArrays
from lightning import LightningModule

from fedmental.config.settings import Config
from fedmental.deployment.policy import Refused, Site
from fedmental.deployment.protocol import Study
from fedmental.features.examples import Clients
from fedmental.training.components import build_model
from fedmental.training.federated.local import LocalTrainer
from fedmental.training.state import set_weights, trainable
from fedmental.training.task import Task
from strategies.randomness import Vector


@dataclass(frozen=True)
class Trainees:
    """`speakers` is how many of each client's people an option has not silenced.

    Where each is one person, a made-up one comes last in `clients`.
    """

    clients: Clients
    speakers: list[int]


class Holdings(ABC):
    """`hosted` has the ids behind each client, and `held_out` those who are scored on each side.

    `variant` tells this study's replies from those of another with the same recipe.
    """

    hosted: list[list[str]]
    held_out: dict[str, list[str]]
    may_be_silent: bool
    variant: str

    def __init__(self, site: Site, config: Config, study: Study) -> None:
        self.site = site
        self.config = config
        self.study = study

    @property
    @abstractmethod
    def model_arguments(self) -> dict[str, Any]: ...

    @abstractmethod
    def trainees(self) -> Trainees:
        """Where respondents are randomised or synthetic, this is the release that is charged."""

    @abstractmethod
    def tally(self, side: str, model: LightningModule) -> Vector:
        """Confusion counts, and then sums such as the loss, which have no bound.

        Unless evaluation is exact, a person's counts add up to at most 1.
        """

    @property
    @abstractmethod
    def unbounded_sums(self) -> int:
        """How many of those a tally ends with."""

    @abstractmethod
    def own_task(self, config: Config) -> Task | None:
        """For a run on this site's people alone. None if a side has nobody."""

    def draw_charge(self) -> Any:
        """What `trainees` will charge for. None if it releases nothing, or already has."""
        return None

    @property
    def is_drawn(self) -> bool:
        return self.config.survey_mechanism in ("randomised-response", "synthetic")

    def scored(self, side: str) -> list[str]:
        """Nobody, if the side has fewer people than the policy allows in a sum."""
        people = self.held_out[side]
        return people if len(people) >= (self.site.policy.fewest_people or 1) else []

    @cached_property
    def trainer(self) -> LocalTrainer:
        return LocalTrainer(build_model(self.config, self.model_arguments), self.config)

    @cached_property
    def _model(self) -> LightningModule:
        """Apart from the trainer's, which holds whatever its last user left in it."""
        return build_model(self.config, self.model_arguments)

    def check_weights(self, weights: NDArrays) -> None:
        if [tuple(one.shape) for one in trainable(self._model)] != [one.shape for one in weights]:
            raise Refused("the weights do not have the model's shape.")
        if not all(np.isfinite(array).all() for array in weights):
            raise Refused("the weights are not finite.")

    def model_with(self, weights: NDArrays) -> LightningModule:
        self.check_weights(weights)
        set_weights(self._model, weights)
        return self._model
