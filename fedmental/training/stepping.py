"""Steps that train elsewhere, such as rounds, each followed by validation and a checkpoint."""

from collections.abc import Callable
from typing import Any

from fedmental.training.epochs import Epochs, Session
from fedmental.training.monitor import Row, State
from fedmental.training.overriding import ignore, overriding, without_batches
from fedmental.training.plugins import as_callbacks, joins_in_training
from fedmental.training.state import is_shipped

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
    """`step` leaves its result in the task's model. To a Trainer, each is an epoch."""
    monitor = session.monitor
    assert monitor is not None
    model = session.task.model
    if monitor.resumed and monitor.resumed["stopped"]:
        return
    # With nobody to watch it, a Trainer would only cost as much as a small model's round.
    if is_shipped(model) and not (session.has_plugins or session.runs_validation_step):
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
