"""Choose how a task trains: its setting, its strategy and its privacy plan."""

import json
import logging
from collections.abc import Sequence, Sized
from pathlib import Path
from typing import Any

import numpy as np
from lightning import Callback
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.loggers import Logger

from fedmental.errors import InputError
from fedmental.privacy.mechanism import mechanism_of
from fedmental.privacy.planning import plan_rounds
from fedmental.training.centralized import train_centralized
from fedmental.training.class_weights import (
    class_counting,
    class_weights,
    set_class_weights,
    takes_class_weights,
)
from fedmental.training.components import build_strategy
from fedmental.training.epochs import Session, run_steps
from fedmental.training.model_checks import check_model
from fedmental.training.monitor import Monitor
from fedmental.training.plugins import build_plugins
from fedmental.training.split import train_split
from fedmental.training.state import digest, get_weights, trainable
from fedmental.training.task import FitResult, RemoteClients, Runtime, Task
from lightning_modules import CentredClassifier, LinearClassifier, MarkerClassifier
from strategies import CentredLogistic, ClosedForm, FedAvg, PrivacyPlan
from strategies.flower_adapter import FlowerAdapter

log = logging.getLogger(__name__)


class Fit:
    """Trains a task's model in the setting that its config names.

    Building one makes the strategy and the privacy plan. It raises InputError for a bad config,
    before any file is written.

    With `is_trained`, the task's model already has its weights, and is only validated. Without
    `takes_steps`, training is planned and then skipped.
    """

    def __init__(
        self,
        task: Task,
        runtime: Runtime | None = None,
        is_trained: bool = False,
        takes_steps: bool = True,
        plugins: Sequence[Callback | Logger] = (),
    ) -> None:
        self._task = task
        self._takes_steps = takes_steps
        config = task.config
        self._trains = config.trains_a_joint_model and not is_trained
        self._plugins = build_plugins(config, plugins)
        self.strategy: FedAvg | None = None
        self.plan: PrivacyPlan | None = None
        self._class_weights: list[float] | None = None
        if not self._trains:
            return
        check_model(task)
        mechanism = mechanism_of(config)
        of_people = config.task == "posts" or mechanism.trains_by_person
        one_batch = of_people and config.setting == "federated"
        accumulates = config.trainer.accumulate_grad_batches > 1
        if one_batch and accumulates and not mechanism.sites_train_batches:
            log.warning("--trainer.accumulate_grad_batches does nothing: a user has one batch.")
        if config.setting == "federated":
            self.strategy = build_strategy(config, task.model_arguments)
        if isinstance(self.strategy, FlowerAdapter):
            self.strategy.names = [n for n, w in task.model.named_parameters() if w.requires_grad]
        if self.strategy and isinstance(task.train, Sized):
            plan_rounds(config, self.strategy, len(task.train), mechanism.noises_updates)
        if self.strategy and self.strategy.takes_class_weights:
            self.strategy.class_weights = config.trainer.class_weights
        # Sites that correct the joint model for its noise need that noise to be even.
        is_corrected = config.sites.model == "personal" and mechanism.noises_updates
        if isinstance(self.strategy, CentredLogistic) and is_corrected:
            self.strategy.rescales_questions = False
        # Randomised and synthetic respondents are private already, and need no plan.
        if mechanism.noises_updates and isinstance(task.train, Sized):
            size = sum(weight.numel() for weight in trainable(task.model))
            counting = class_counting(task) if self._trains_the_model else "never"
            self.plan = mechanism.plan(len(task.train), self.strategy, size, counting)
        if self.strategy:
            # Imported here, so that other settings do without Flower's internals.
            from fedmental.training.federated.server import Federation

            self._federation = Federation(task, self.strategy, self.plan, runtime)
        if self._trains_the_model:
            self._weigh_classes(class_weights(task, self.plan))
        else:
            self._warn_of_idle_options()

    def check_sites(self) -> None:
        """Ask remote sites whether they would serve a new run.

        A run that resumes asks them later, once it knows which rounds are left.
        """
        if self.strategy:
            self._federation.check_sites()

    @property
    def _trains_the_model(self) -> bool:
        """Whether the model's own loss and optimiser act."""
        return self.strategy is None or self.strategy.uses_model_optimizer

    def _warn_of_idle_options(self) -> None:
        config = self._task.config
        weighs = config.trainer.class_weights not in ("auto", "none")
        if weighs and self.strategy and not self.strategy.takes_class_weights:
            log.warning("--trainer.class_weights does nothing: the strategy minimises no loss.")
        if config.federation.local_epochs > 1:
            log.warning("--federation.local_epochs does nothing: the strategy takes the steps.")

    def _weigh_classes(self, weights: list[float] | None) -> None:
        self._class_weights = weights
        set_class_weights(self._task.model, weights)
        if self.strategy and weights:
            self.strategy.run_facts["class_weights"] = json.dumps(weights)

    def run(self, monitor: Monitor, folder: Path) -> FitResult:
        """Train, and leave the model with the weights that `monitor` kept."""
        task = self._task
        session = Session(task, monitor, folder, *self._plugins)
        if not (self._trains and self._takes_steps):
            run_steps(session, 1, lambda: None)
            return FitResult(self.plan)
        # A resumed run keeps its first start's, since a second noisy count would be a new release.
        self._weigh_classes(monitor.settled.setdefault("class_weights", self._class_weights))
        initial = digest(task.model) if not monitor.resumed else None
        try:
            outcome = self._train(session)
        except MisconfigurationException as error:
            cause = " ".join(str(error).split())
            raise InputError(f"Lightning refuses the model or --trainer.*: {cause}") from error
        monitor.restore_best()
        if digest(task.model) == initial:
            log.warning(
                "Warning: training moved no weight. Check the learning rate, its schedule, and "
                "that the loss depends on the weights."
            )
        return outcome

    def released(self) -> dict[str, Any] | None:
        """Return what a private run's released class shares tell of its logits, if it has any."""
        task, weights = self._task, self._class_weights
        # A deep model's gradients are all clipped, which undoes the weights of its classes.
        is_linear = isinstance(task.model, LinearClassifier | CentredClassifier | MarkerClassifier)
        is_counted = bool(self.plan and self.plan.count_multiplier) and is_linear
        is_synthetic = mechanism_of(task.config).draws_respondents and self._trains
        is_weighed = takes_class_weights(task.model) and self._trains_the_model
        found = None
        if self.plan and isinstance(self.strategy, CentredLogistic | ClosedForm):
            found = self.strategy.released(get_weights(task.model))
        elif (is_counted or is_synthetic) and is_weighed and task.class_counts:
            # The weights even out a class that the counts show to be rare.
            even = np.ones(sum(map(len, task.class_counts)))
            is_balanced = task.config.trainer.class_weights in ("auto", "balanced")
            found = {"shift": -np.log(weights or even)} if is_balanced else None
        return {name: own.tolist() for name, own in found.items()} if found else None

    def _train(self, session: Session) -> FitResult:
        """Hand over to federated, split or centralized training."""
        train = self._task.train
        if self.strategy:
            return self._federation.run(session)
        assert not isinstance(train, RemoteClients)
        if train.batch_size:  # The clients are institutions.
            return train_split(session, train)
        return train_centralized(session, train, self.plan)
