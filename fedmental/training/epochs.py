"""What a Trainer does between epochs: validate, checkpoint, and take up where a run stopped."""

from collections.abc import Callable
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from fedmental.training.monitor import Monitor
from strategies import Ledger, PrivacyPlan


class Epochs(Callback):
    """Under DDP only the first process has a monitor, and all have what it `resumed` from."""

    def __init__(
        self,
        monitor: Monitor | None,
        resumed: dict[str, Any] | None,
        plan: PrivacyPlan | None = None,
    ) -> None:
        self._monitor, self._resumed, self._plan = monitor, resumed, plan
        self.current = resumed["epochs"] if resumed else 0
        self.ledger = Ledger()
        self.extra_state: Callable[[], Any] = lambda: None
        if resumed:
            self.ledger.load_state_dict(resumed["ledger"])

    def fit(self, trainer: Trainer, model: LightningModule, data: Any) -> None:
        if self._resumed and self._resumed["stopped"]:
            return
        progress: Any = trainer.fit_loop.epoch_progress.current
        progress.ready = progress.started = progress.processed = progress.completed = self.current
        trainer.fit(model, data)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not (state := self._resumed):
            return
        self._resumed = None
        for part, own in zip(_stateful(trainer), state["optimisers"], strict=True):
            part.load_state_dict(own)
        torch.set_rng_state(state["random"])
        if state["cuda_random"]:
            torch.cuda.set_rng_state_all(state["cuda_random"])

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.current, epsilon, go_on = trainer.current_epoch + 1, None, True
        if self._plan and trainer.max_epochs:
            steps = self.current * self._plan.rounds // trainer.max_epochs
            self.ledger = self._plan.ledger_after(steps)
            epsilon = self.ledger.epsilon(self._plan.delta)
        if self._monitor:
            go_on = self._monitor.observe(self.current, epsilon, lambda: self._state(trainer))
        trainer.should_stop = not trainer.strategy.broadcast(go_on)

    def _state(self, trainer: Trainer) -> dict[str, Any]:
        on_gpu = trainer.strategy.root_device.type == "cuda"
        return {
            "epochs": self.current,
            "ledger": self.ledger.state_dict(),
            "optimisers": [part.state_dict() for part in _stateful(trainer)],
            "random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state_all() if on_gpu else [],
            "extra": self.extra_state(),
        }


def _stateful(trainer: Trainer) -> list[Any]:
    return [*trainer.optimizers, *(one.scheduler for one in trainer.lr_scheduler_configs)]


class ByEpoch:
    """What `draw` gives for the current epoch, also when the earlier ones were another start's."""

    def __init__(self, draw: Callable[[], Any], epochs: Epochs) -> None:
        self._draw, self._epochs, self._drawn = draw, epochs, 0

    def __call__(self) -> Any:
        while self._drawn <= self._epochs.current:
            self._latest, self._drawn = self._draw(), self._drawn + 1
        return self._latest
