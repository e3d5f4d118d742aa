"""The run's own Trainer: after each epoch or round it validates and checkpoints."""

import io
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, LearningRateMonitor
from lightning.pytorch.loggers import Logger
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.profilers import AdvancedProfiler, PyTorchProfiler, SimpleProfiler
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch.utils.data import BatchSampler, DataLoader

from fedmental.system.patching import overriding
from fedmental.training.averaging import Average
from fedmental.training.monitor import Monitor, Row, State, validation_row
from fedmental.training.plugins import as_callbacks, joins_in_training
from fedmental.training.state import digest
from fedmental.training.task import Task
from fedmental.training.trainers import (
    EpochProgress,
    TrainLoss,
    ignore,
    numbers,
    quiet_lightning,
    quiet_trainer,
    skip_to,
    without_batches,
)
from lightning_modules import Classifier
from lightning_modules.traits import traits_of

_PROFILERS = {"simple": SimpleProfiler, "advanced": AdvancedProfiler, "pytorch": PyTorchProfiler}


@dataclass(frozen=True)
class Session:
    """What training needs from the start or resume of a run until it stops.

    Under DDP, only the first process has a monitor.
    """

    task: Task
    monitor: Monitor | None
    folder: Path
    callbacks: Sequence[Callback] = ()
    loggers: Sequence[Logger] = ()
    follows: State | None = None
    """What the first process resumed from."""

    @property
    def resumed(self) -> State | None:
        """The training state that this start resumes from, or None for a new run."""
        return self.monitor.resumed if self.monitor else self.follows

    @property
    def has_plugins(self) -> bool:
        """Whether the run's Trainer has any callback, logger or profiler of the user's."""
        return bool(self.callbacks or self.loggers or self.task.config.trainer.profiler)

    @property
    def runs_validation_step(self) -> bool:
        """Whether the model's own `validation_step` runs after each epoch."""
        task = self.task
        if task.validation is None or not is_overridden("validation_step", task.model):
            return False
        # Models of these features log scores that the run's own validation does not have.
        is_scored = task.config.features.kind not in ("prompts", "columns")
        repeats_scores = is_scored and traits_of(task.model).logs_only_standard_scores
        return self.has_plugins or not repeats_scores


class _Scores(Callback):
    """Validates before other callbacks run, so that they and schedulers can monitor the scores."""

    def __init__(self, monitor: Monitor | None) -> None:
        self._monitor = monitor
        self.scores: Row = {}
        self.offered: dict[str, torch.Tensor] = {}

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        average = Average.of(trainer)
        with average.in_place() if average else nullcontext():
            scores = self._monitor.validate() if self._monitor else {}
        self.scores = trainer.strategy.broadcast(scores)
        metrics = trainer.callback_metrics
        is_ours = type(pl_module).validation_step is Classifier.validation_step
        for name, value in validation_row(self.scores).items():
            if is_ours or metrics.get(name) is self.offered.get(name):
                self.offered[name] = torch.tensor(value, device=pl_module.device)
                metrics[name] = self.offered[name]

    def logged(self, trainer: Trainer) -> Row:
        """What the module and callbacks logged."""
        metrics = trainer.callback_metrics
        return numbers({k: v for k, v in metrics.items() if v is not self.offered.get(k)})


class Epochs(Checkpoint):
    """Runs the Trainer, and hands each epoch's scores and state to the monitor.

    As a Checkpoint it runs after the module and the other callbacks.

    A setting fills in `facts`, for an epoch's row of `metrics.csv`, and `own_state`.
    """

    def __init__(self, session: Session, done: int | None = None) -> None:
        self._session = session
        self._resumed = session.resumed
        self.current = (self._resumed or {}).get("epochs", 0) if done is None else done
        self.facts: Callable[[], Row] = dict
        self.own_state: Callable[[], State] = dict
        self._scores = _Scores(session.monitor)
        self._loss = TrainLoss()
        self._at_end: bytes | None = None

    def fit(
        self,
        epochs: int,
        batches: Any,
        callbacks: Sequence[Callback] = (),
        sees_data: bool = True,
        **options: Any,
    ) -> None:
        """Train until `epochs` are done, counting those before a resume.

        Without `sees_data`, the batches are step numbers, and their loss means nothing.
        """
        session = self._session
        config = session.task.config
        if self.current >= epochs or (self._resumed and self._resumed["stopped"]):
            return
        self._hides_training = sees_data and config.privacy.epsilon is not None
        losses = [self._loss] if sees_data and not self._hides_training else []
        progress = [EpochProgress()] if session.monitor and len(batches) > 1 else []
        every = [*progress, self._scores, *losses, *callbacks, *session.callbacks, self]
        settings, folder = config.trainer, session.folder / "lightning"
        if settings.profiler:
            options["profiler"] = _PROFILERS[settings.profiler](folder, "profile")
        # It refuses to run with no logger, though its rates reach metrics.csv and W&B through us.
        is_logging = any(isinstance(one, LearningRateMonitor) for one in session.callbacks)
        with quiet_lightning():
            trainer = quiet_trainer(
                config.trainer,
                epochs,
                every,
                logger=session.loggers or (DummyLogger() if is_logging else False),
                max_steps=settings.max_steps or -1,
                limit_train_batches=settings.limit_train_batches,
                enable_checkpointing=True,
                default_root_dir=folder,
                limit_val_batches=1.0 if session.runs_validation_step else 0,
                **options,
            )
            skip_to(trainer, self.current, (self._resumed or {}).get("steps", 0))
            trainer.fit(session.task.model, batches, self._validation_batches())
        # A user's callback may put its result in place only as training ends.
        if session.monitor and self._at_end not in (None, digest(session.task.model)):
            session.monitor.keep_present()

    def _validation_batches(self) -> DataLoader | None:
        task = self._session.task
        if task.validation is None or not self._session.runs_validation_step:
            return None
        rows = BatchSampler(range(len(task.validation)), task.config.trainer.batch_size, False)
        # With its own generator, validating leaves training's dropout as it is.
        own = torch.Generator()
        return DataLoader(task.validation, None, sampler=rows, collate_fn=tuple, generator=own)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """After a resume, restore optimisers, schedulers, callbacks and generators."""
        state = self._resumed
        self._resumed = None
        if not state or "optimisers" not in state:
            return
        for part, own in zip(_stateful(trainer), state["optimisers"], strict=True):
            part.load_state_dict(own)
        # A plateau scheduler steps just after the checkpoint.
        for schedule in trainer.lr_scheduler_configs:
            is_due = schedule.reduce_on_plateau and self.current % schedule.frequency == 0
            if is_due and schedule.monitor in state.get("metrics", {}):
                schedule.scheduler.step(state["metrics"][schedule.monitor])
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if callback.state_key in state.get("callbacks", {}):
                callback.load_state_dict(state["callbacks"][callback.state_key])
        if average := Average.of(trainer):
            average.load_state_dict(state.get("average", []))
        torch.set_rng_state(state["random"])
        if trainer.strategy.root_device.type == "cuda":  # It may have begun on other hardware.
            torch.cuda.set_rng_state_all(state["cuda_random"][: torch.cuda.device_count()])

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Record and checkpoint the epoch, and stop if the monitor says so."""
        self.current = trainer.current_epoch + 1
        trainer.should_stop |= 0 < trainer.max_steps <= trainer.global_step
        go_on = not trainer.should_stop
        monitor, average = self._session.monitor, Average.of(trainer)
        if monitor:
            ours = self._loss.take() | self.facts()
            logged = self._scores.logged(trainer)
            if self._hides_training:
                logged = {name: value for name, value in logged.items() if "val" in name}
            go_on = monitor.observe(
                self.current,
                ours | logged,
                lambda: self._state(trainer) | self.own_state(),
                scores=self._scores.scores,
                stop=trainer.should_stop,
                scored=average.in_place if average else None,
            )
            row = {"epoch": self.current - 1} | validation_row(self._scores.scores) | ours
            for logger in trainer.loggers:
                logger.log_metrics(row, max(trainer.global_step, self.current) - 1)
        trainer.should_stop = not trainer.strategy.broadcast(go_on)
        if not average and (trainer.should_stop or self.current == trainer.max_epochs):
            self._at_end = digest(pl_module)

    def _state(self, trainer: Trainer) -> State:
        on_gpu = trainer.strategy.root_device.type == "cuda"
        callbacks = {one.state_key: one.state_dict() for one in trainer.callbacks}  # type: ignore[attr-defined]
        return {
            "epochs": self.current,
            "steps": trainer.global_step,
            "optimisers": [part.state_dict() for part in _stateful(trainer)],
            "metrics": numbers(trainer.callback_metrics),
            "callbacks": {key: own for key, own in callbacks.items() if own and _is_plain(own)},
            "average": average.state_dict() if (average := Average.of(trainer)) else [],
            "random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state_all() if on_gpu else [],
        }


def _stateful(trainer: Trainer) -> list[Any]:
    return [*trainer.optimizers, *(one.scheduler for one in trainer.lr_scheduler_configs)]


def _is_plain(state: Any) -> bool:
    """Return whether a checkpoint that held `state` would still load with `weights_only`."""
    held = io.BytesIO()
    try:
        torch.save(state, held)
        held.seek(0)
        torch.load(held, weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError):
        return False
    return True


class ByEpoch:
    """Batches that are drawn once an epoch, and each then made into what the Trainer gets.

    After a resume, it repeats the earlier draws to catch up.
    """

    def __init__(
        self, draw: Callable[[], list[Any]], make: Callable[[Any], Any], epochs: Epochs
    ) -> None:
        self._draw = draw
        self._make = make
        self._epochs = epochs
        self._drawn = 0

    def batches(self) -> list[Any]:
        """Return the present epoch's draw."""
        while self._drawn <= self._epochs.current:
            self._latest = self._draw()
            self._drawn += 1
        return self._latest

    def __len__(self) -> int:
        return len(self.batches())

    def __iter__(self) -> Iterator[Any]:
        return map(self._make, self.batches())


# Clients call these, on their own copies.
_TRAINING_HOOKS = (
    "configure_optimizers",
    "on_train_start",
    "on_train_epoch_start",
    "on_train_epoch_end",
    "on_train_end",
)


def run_steps(
    session: Session,
    count: int,
    step: Callable[[], None],
    facts: Callable[[], Row] = dict,
    state: Callable[[], State] = dict,
) -> None:
    """Call `step` up to `count` times, with validation and a checkpoint after each.

    `step` leaves its result in the task's model. To a Trainer, each is an epoch.
    """
    monitor = session.monitor
    assert monitor is not None
    model = session.task.model
    if monitor.resumed and monitor.resumed["stopped"]:
        return
    # With nobody to watch it, a Trainer would only cost as much as a small model's round.
    is_watched = session.has_plugins or session.runs_validation_step
    if traits_of(model).needs_no_server_trainer and not is_watched:
        for number in range(monitor.steps + 1, count + 1):
            step()
            if not monitor.observe(number, facts(), state):
                return
        return

    def training_step(batch: int, batch_idx: int) -> None:
        step()
        # Callbacks such as ModelCheckpoint act only when the count of steps has moved.
        model.optimizers().step()  # type: ignore[union-attr]

    watchers = [c for c in as_callbacks(model.configure_callbacks()) if not joins_in_training(c)]
    methods: dict[str, Any] = without_batches(model) | dict.fromkeys(_TRAINING_HOOKS, ignore)
    methods |= {
        "training_step": training_step,
        "on_before_optimizer_step": ignore,
        "configure_callbacks": lambda: watchers,
        "_automatic_optimization": False,
    }
    epochs = Epochs(session, monitor.steps)
    epochs.facts = facts
    epochs.own_state = state
    with overriding(model, **methods):
        epochs.fit(count, range(1), sees_data=False)
