"""`fedmental run`: one experiment, from its config to its run folder."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedmental.cache import replacing
from fedmental.config.alone import as_run
from fedmental.config.parsing import Overrides, changed_options, dump_config, load_config
from fedmental.config.settings import Config, PathLike, StoppingSettings
from fedmental.data.corpus import log as notes_log
from fedmental.errors import InputError
from fedmental.hardware import check_device, warn_of_slow_bfloat16
from fedmental.privacy.planning import planned_rounds
from fedmental.runs import folder as run_folder
from fedmental.runs.checkpoints import Checkpoints, holding, write_draw
from fedmental.runs.folder import CHECKPOINTS, CONFIG, PREDICTIONS, RESULT, SYNTHETIC
from fedmental.runs.posts import PostsTask
from fedmental.runs.progress import recording
from fedmental.runs.result import versions
from fedmental.runs.stored_model import write_model
from fedmental.runs.surveys import SurveysTask
from fedmental.runs.tracking import tracking
from fedmental.training.federated.rule_client import CLIENT_STATES
from fedmental.training.fit import Fit
from fedmental.training.monitor import Monitor
from fedmental.training.task import Runtime, Task


def task_class(config: Config) -> type[PostsTask | SurveysTask]:
    return SurveysTask if config.task == "surveys" else PostsTask


log = logging.getLogger(__name__)


def run(
    config: PathLike,
    overrides: Overrides = (),
    *,
    out: PathLike | None = None,
    resume: bool = False,
) -> dict[str, Any]:
    """Train and test one config, a file or a shipped name. Returns what `result.json` holds.

    `overrides` maps options to values: `{"data.path": "posts.csv", "privacy.epsilon": 8}`.
    `resume` goes on with the run in `out`, or with the one whose `config.yaml` is given.
    """
    if resume and out is None:
        if not (Path(config).parent / CHECKPOINTS).is_dir():
            raise InputError("--resume: needs the run's folder. Give it as --out.")
        out = Path(config).parent
    return execute(load_config(config, overrides), out, resume=resume)


def execute(
    config: Config,
    out: PathLike | None,
    runtime: Runtime | None = None,
    resume: bool = False,
    task: Task | None = None,
    received: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """With `received`, the task's model was trained elsewhere, and these go in its result."""
    config = as_run(config)
    # Whatever can refuse the input comes before the folder is made.
    begun = Path(out).absolute() if resume and out and Path(out, CHECKPOINTS).is_dir() else None
    if not begun:
        run_folder.check_unused(out)
    elif (begun / CONFIG).exists():
        _check_resumable(begun, config)
    check_device(config.trainer)
    warn_of_slow_bfloat16(config)
    if task is None:  # A coordinator brings its own.
        if config.data.path is None:
            log.warning("No --data.path was given: this run uses synthetic data.")
        if begun and (begun / CONFIG).exists():
            _check_responses(begun, config)
        has_drawn = begun and any((begun / name).exists() for name in (CONFIG, SYNTHETIC))
        if has_drawn and config.survey_mechanism == "synthetic":
            task = SurveysTask(config, begun)
        else:
            task = task_class(config)(config)
    fit = Fit(task, runtime, is_trained=received is not None)
    if not begun:
        fit.check_sites()
    if config.data.folds and config.data.fold is None:
        log.warning("No --data.fold was given: this is fold 0. `fedmental sweep` runs them all.")
    if config.data.folds and config.data.test_samples:
        notes_log.warning(
            "Warning: --data.test_samples caps each fold, so not everybody is tested."
        )

    for warning in task.privacy_warnings:
        notes_log.warning("Warning: %s", warning)

    folder = begun or run_folder.new_folder(out, config.name)
    log.info("Run folder: %s", folder)
    with holding(folder):
        if not begun and (folder / CONFIG).exists():
            raise InputError(f"{folder}: another run has taken this folder. Change --out.")
        checkpoints = Checkpoints(folder, task.fingerprint)
        if (folder / RESULT).exists():
            return run_folder.read_run(folder).result
        if isinstance(task, SurveysTask) and task.draw:
            write_draw(folder, task.draw)
        with replacing(folder / CONFIG) as file:
            file.write(dump_config(config).encode())
        result = _train_and_test(task, fit, folder, checkpoints) | (received or {})
        run_folder.write_json(folder / RESULT, result)
        checkpoints.save(None)  # Optimisers' state is several times the model's size.
        shutil.rmtree(folder / CLIENT_STATES, ignore_errors=True)
    return result


def _check_resumable(folder: Path, config: Config) -> None:
    stored = replace(load_config(folder / CONFIG), name=config.name, wandb=config.wandb)
    if changed := changed_options(stored, config):
        raise InputError(
            f"{folder}: was begun with another {', '.join(changed)}. Resume it with its own "
            f"{CONFIG}, or change --out."
        )


def _check_responses(folder: Path, config: Config) -> None:
    drawn_once = (
        config.survey_mechanism == "randomised-response" and config.privacy.noise == "secure"
    )
    if drawn_once and not (folder / RESULT).exists():
        raise InputError(
            f"{folder}: its secure responses were not stored, and new ones would spend epsilon "
            "again. Delete what it has sent or saved, and change --out."
        )


def _train_and_test(task: Task, fit: Fit, folder: Path, checkpoints: Checkpoints) -> dict[str, Any]:
    config = task.config
    is_alone = config.sites.model == "alone"
    (folder / PREDICTIONS).write_text("id,label,prediction\n")  # A coordinator gets none.
    with tracking(folder, config) as tracker:
        rounds = planned_rounds(config, fit.strategy) if fit.strategy else None
        with recording(folder, config, tracker.log, rounds) as record:
            monitor = Monitor(task.model, task.validate, config.stopping, record, checkpoints.save)
            if is_alone:  # There is no joint model to score.
                monitor = Monitor(task.model, dict, StoppingSettings("none"), record)
            if checkpoints.stored:
                monitor.load_state_dict(checkpoints.stored)
                log.info("Resuming after step %d.", monitor.steps)
            checkpoints.start_clock()
            outcome = fit.run(monitor, folder)
            seconds = checkpoints.seconds
        if outcome.failed_updates:
            log.warning("%d client updates failed and were left out.", outcome.failed_updates)
        if not is_alone:
            write_model(folder, task.model, config)
        result = {
            "format": run_folder.RUN_FORMAT,
            "name": config.name,
            "task": config.task,
            "setting": config.setting,
            "seed": config.seed,
            **(
                {"folds": config.data.folds, "fold": config.data.fold or 0}
                if config.data.folds
                else {}
            ),
            "validation": monitor.best_scores,
            **task.test(folder, outcome, seconds),
            "constant_answer": run_folder.gave_one_answer(folder),
            "steps": {"done": monitor.steps, "kept": monitor.best_step},
            "versions": versions(),
        }
        tracker.log_result(result)
    return result
