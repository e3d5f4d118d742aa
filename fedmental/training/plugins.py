"""The callbacks and loggers that a config names, and where each may run."""

import logging
from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

from lightning.pytorch import callbacks as built_in
from lightning.pytorch.callbacks import Callback
from lightning.pytorch.loggers import Logger, WandbLogger

from fedmental.config.classes import instantiate
from fedmental.config.parsing import Overrides
from fedmental.config.settings import Config
from fedmental.errors import InputError
from fedmental.privacy.mechanism import mechanism_of
from fedmental.training.trainers import BATCH_HOOKS, ignore

log = logging.getLogger(__name__)

_STEP_HOOKS = (*BATCH_HOOKS, "on_before_optimizer_step")
# Lightning's own that only watch, though some count batches to do so.
_WATCHERS = (
    built_in.Checkpoint,
    built_in.DeviceStatsMonitor,
    built_in.EarlyStopping,
    built_in.LearningRateMonitor,
    built_in.ModelSummary,
    built_in.ProgressBar,
    built_in.Timer,
)


def build_plugins(
    config: Config, given: Sequence[Callback | Logger] = ()
) -> tuple[list[Callback], list[Logger]]:
    """Build the callbacks and loggers of the run's own Trainer. Refuse any that break privacy.

    `given` are objects that the caller has built already.
    """
    built = [one for one in given if isinstance(one, Callback)]
    for callback in built:
        if config.trainer.processes > 1 or (
            config.setting == "federated" and joins_in_training(callback)
        ):
            raise InputError(
                f"--trainer.callbacks: each client or process builds its own "
                f"{type(callback).__name__}. Give {{'class_path': ..., 'init_args': ...}} in place "
                "of the object."
            )
    callbacks = _build_callbacks(config) + built
    if mechanism_of(config).noises_updates:
        for callback in callbacks:
            _check_private(callback)
    if config.setting == "federated":
        callbacks = server_callbacks(callbacks)
    loggers = [_in_runs_mode(one, config) for one in config.trainer.logger]
    own_loggers = [one for one in given if isinstance(one, Logger)]
    return callbacks, instantiate(loggers, Logger, "trainer.logger") + own_loggers


def _in_runs_mode(logger: dict[str, Any], config: Config) -> dict[str, Any]:
    """Keep a `WandbLogger` that a config names offline, unless the user has chosen otherwise."""
    if not issubclass(resolve_name(logger["class_path"]), WandbLogger):
        return logger
    is_offline = (logger.get("init_args") or {}).get("offline")
    mode = {"mode": "offline" if is_offline else config.wandb.chosen_mode}
    return logger | {"dict_kwargs": mode | logger.get("dict_kwargs", {})}


def without_objects(overrides: Overrides) -> tuple[Overrides, list[Callback | Logger]]:
    """Take callback and logger objects out of a caller's overrides, since no config holds them."""
    if not isinstance(overrides, Mapping):
        return overrides, []
    rest, objects = dict(overrides), []
    for option in overrides.keys() & {"trainer.callbacks", "trainer.logger"}:
        given = overrides[option]
        listed = list(given) if isinstance(given, list | tuple) else [given]
        if own := [one for one in listed if isinstance(one, Callback | Logger)]:
            objects += own
            rest[option] = [one for one in listed if one not in own]
    return rest, objects


def _build_callbacks(config: Config) -> list[Callback]:
    return instantiate(config.trainer.callbacks, Callback, "trainer.callbacks")


def configured_client_callbacks(config: Config) -> list[Callback]:
    """Build one client's callbacks afresh, so that they carry nothing over."""
    return [one for one in _build_callbacks(config) if joins_in_training(one)]


def joins_in_training(callback: Callback) -> bool:
    """Return whether a callback sees or changes steps, and so must run at the data."""
    if _is_built_in(callback):
        return not isinstance(callback, _WATCHERS) or bool(_own_step_hooks(callback))
    return bool(_own_step_hooks(callback)) or isinstance(callback, built_in.BaseFinetuning)


def server_callbacks(callbacks: Sequence[Callback]) -> list[Callback]:
    """Return the callbacks that can run at a server, which has no batch or optimiser."""
    kept = []
    for callback in callbacks:
        if isinstance(callback, built_in.LearningRateMonitor):
            log.warning("LearningRateMonitor does nothing here: each client has its own optimiser.")
        elif not joins_in_training(callback):
            kept.append(callback)
        elif not _is_built_in(callback) and not isinstance(callback, built_in.BaseFinetuning):
            vars(callback).update(dict.fromkeys(_STEP_HOOKS, ignore))
            kept.append(callback)
    return kept


def as_callbacks(configured: Any) -> list[Callback]:
    """Return the result of a module's `configure_callbacks` as a list."""
    return list(configured) if isinstance(configured, Sequence) else [configured]


def _check_private(callback: Callback) -> None:
    if joins_in_training(callback):
        hooks = _own_step_hooks(callback)
        how = f"through `{hooks[0]}`" if hooks else "as it trains"
        raise InputError(
            f"--trainer.callbacks: {type(callback).__name__} would see training data before its "
            f"noise, {how}. In a private run, use epoch and validation hooks only."
        )


def _is_built_in(callback: Callback) -> bool:
    return type(callback).__module__.startswith("lightning.")


def _own_step_hooks(callback: Callback) -> list[str]:
    """Return the names of the step hooks that the user's code defines on a callback."""
    modules = {name: getattr(getattr(callback, name), "__module__", "") for name in _STEP_HOOKS}
    return [name for name, module in modules.items() if not module.startswith("lightning.")]
