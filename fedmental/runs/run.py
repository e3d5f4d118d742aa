"""`fedmental run`: one experiment, from its config to its run folder."""

import logging
import math
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedmental.config.alone import as_run
from fedmental.config.parsing import Overrides, changed_options, dump_config, load_config
from fedmental.config.settings import Config, PathLike, StoppingSettings, TrainerSettings
from fedmental.data.corpus import log as notes_log
from fedmental.data.files import with_tables_saved
from fedmental.data.posts.partition import Split
from fedmental.data.surveys.partition import SurveySplit
from fedmental.errors import InputError, reporting_memory
from fedmental.features.prepared import featurise, load, partition, privatise
from fedmental.privacy.mechanism import mechanism_of
from fedmental.privacy.planning import planned_rounds
from fedmental.runs import folder as run_folder
from fedmental.runs.checkpoints import Checkpoints, holding, stored_draw, write_draw
from fedmental.runs.folder import CHECKPOINTS, CONFIG, PREDICTIONS, RESULT
from fedmental.runs.pretrained import as_trained, record_of, write_record
from fedmental.runs.progress import recording
from fedmental.runs.result import versions
from fedmental.runs.sites import too_small_sites, with_site_clients
from fedmental.runs.stored_model import write_model
from fedmental.runs.task import LocalTask
from fedmental.runs.tracking import Tracker, tracking
from fedmental.system.cache import replacing
from fedmental.system.hardware import check_device, threads_by_size, warn_of_slow_bfloat16
from fedmental.training.federated.rule_client import CLIENT_STATES
from fedmental.training.fit import Fit
from fedmental.training.monitor import Monitor
from fedmental.training.plugins import without_objects
from fedmental.training.task import FitResult, Runtime, Task

log = logging.getLogger(__name__)

SYNTHETIC = "No --data.path was given: this run uses synthetic data."


def run(
    config: PathLike,
    overrides: Overrides = (),
    *,
    out: PathLike | None = None,
    resume: bool = False,
) -> dict[str, Any]:
    """Train and test one config, a file or a shipped name. Returns what `result.json` holds.

    `overrides` maps options to values: `{"data.path": "posts.csv", "privacy.epsilon": 8}`.
    `trainer.callbacks` and `trainer.logger` may hold objects, which `config.yaml` leaves out.
    `resume` goes on with the run in `out`, or with the one whose `config.yaml` is given.
    """
    if resume and out is None:
        if not (Path(config).parent / CHECKPOINTS).is_dir():
            raise InputError("--resume: needs the run's folder. Give it as --out.")
        out = Path(config).parent
    overrides, plugins = without_objects(with_tables_saved(overrides))
    return execute(load_config(config, overrides), out, resume=resume, plugins=plugins)


@reporting_memory()
def execute(
    config: Config,
    out: PathLike | None,
    runtime: Runtime | None = None,
    resume: bool = False,
    task: Task | None = None,
    received: dict[str, Any] | None = None,
    trains: bool = True,
    plugins: Sequence[Any] = (),
) -> dict[str, Any]:
    """A whole run: load, partition, privatise, featurise, build, train, score and write.

    A coordinator brings its own `task`, whose data is at the sites. With `received`, the task's
    model was trained elsewhere, and those keys go into its result. Without `trains`, everything
    is done but the training steps, which is how an audit checks what else a run stores.
    """
    mechanism_of(config)  # It refuses options that would break the guarantee.
    config = as_run(config)
    begun = _begun_folder(out, config, resume)
    check_device(config.trainer)
    warn_of_slow_bfloat16(config)

    with ExitStack() as scope:
        if begun and (begun / CONFIG).exists():
            scope.enter_context(as_trained(begun, config))
        draw = None
        if task is None:
            draw = stored_draw(begun, config) if begun else None
            _warn_of_data_options(config)
            records = load(config)
            people = partition(records, config)
            split = _within_limits(privatise(records, people, config, draw), config.trainer)
            data = featurise(records, split, config)
            task = LocalTask(config, data)  # It builds the model.
            draw = split.draw if isinstance(split, SurveySplit) else None
        scope.enter_context(threads_by_size(task.model))
        pretrained = record_of(config)
        # The strategy and the privacy plan.
        fit = Fit(
            task, runtime, is_trained=received is not None, takes_steps=trains, plugins=plugins
        )
        if not begun:
            fit.check_sites()
        is_private = config.privacy.epsilon is not None and received is None
        for warning in (*task.privacy_warnings, *(task.facts.warnings if is_private else ())):
            notes_log.warning("Warning: %s", warning)

        # Whatever can refuse the input has now had its say, so a refusal leaves no folder.
        folder = begun or run_folder.new_folder(out, config.name)
        log.info("Run folder: %s", folder)
        scope.enter_context(holding(folder))
        if not begun and (folder / CONFIG).exists():
            raise InputError(f"{folder}: another run has taken this folder. Change --out.")
        checkpoints = Checkpoints(folder, task.fingerprint, config.privacy.epsilon is not None)
        if (folder / RESULT).exists():
            return run_folder.read_run(folder).record.model_dump(exclude_unset=True)
        write_record(folder, pretrained)
        _write_start(folder, config, draw)

        done = len(checkpoints.stored["rows"]) if checkpoints.stored else 0
        with tracking(folder, task.config, done) as tracker:
            monitor, outcome, seconds = _train(task, fit, folder, checkpoints, tracker)
            scores = task.test(folder, outcome, seconds)
            result = _result(task, monitor, scores, folder)
            tracker.log_result(result, task.config)

        if released := fit.released():
            result["released"] = released
        result |= received or {}
        run_folder.write_result(folder, result)
        checkpoints.save(None)  # Optimisers' state is several times the model's size.
        shutil.rmtree(folder / CLIENT_STATES, ignore_errors=True)
    return result


def check(config: Config) -> None:
    """Raise the InputError that would refuse a run, without training or writing anything.

    A config with a pretrained model is checked as far as its split, so that nothing is downloaded.
    """
    records = load(config)
    people = partition(records, config)
    is_pretrained = config.features.kind == "prompts" or (
        config.task == "posts" and config.features.encoder
    )
    if not (is_pretrained or mechanism_of(config).draws_respondents):
        data = featurise(records, privatise(records, people, config), config)
        Fit(LocalTask(config, data))
    elif isinstance(people, Split):
        with_site_clients(config, people.client_sites)
        too_small_sites(config, people)


def _within_limits(split: Any, settings: TrainerSettings) -> Any:
    """Keep as many validation and test rows as the limits on their batches allow, spread evenly."""
    limits = {"validation": settings.limit_val_batches, "test": settings.limit_test_batches}
    for side, limit in limits.items():
        rows = getattr(split, side)
        most = (limit or 0) * (len(rows) if isinstance(limit, float) else settings.batch_size)
        if 0 < (count := math.ceil(most)) < len(rows):
            places = {at * len(rows) // count: at for at in range(count)}
            changes: dict[str, Any] = {side: type(rows)(rows[at] for at in places)}
            if side == "test" and split.test_sets:
                named = split.test_sets.items()
                changes["test_sets"] = {
                    k: [places[at] for at in v if at in places] for k, v in named
                }
            split = replace(split, **changes)
    return split


def _begun_folder(out: PathLike | None, config: Config, resume: bool) -> Path | None:
    """The folder of this run's earlier start, or None for a new run."""
    if not (resume and out and Path(out, CHECKPOINTS).is_dir()):
        run_folder.check_unused(out)
        return None
    folder = Path(out).absolute()
    if (folder / CONFIG).exists():
        _check_resumable(folder, config)
    return folder


def _check_resumable(folder: Path, config: Config) -> None:
    if changed := changed_options(load_config(folder / CONFIG), config):
        raise InputError(
            f"{folder}: was begun with another {', '.join(changed)}. Resume it with its own "
            f"{CONFIG}, or change --out."
        )


def _warn_of_data_options(config: Config) -> None:
    data, features = config.data, config.features
    if features.encoder and features.kind in ("ngrams", "columns", "prompts"):
        log.warning(
            "Warning: --features.encoder does nothing, since this config reads %s. For an encoder, "
            "use posts/linear or posts/encoder.",
            features.kind,
        )
    if config.trainer.fast_dev_run:
        notes_log.warning(
            "Warning: --trainer.fast_dev_run only tries the config. Its scores mean nothing."
        )
    if data.path is None:
        log.warning(SYNTHETIC)
    if data.folds and data.fold is None:
        log.warning("No --data.fold was given: this is fold 0. `fedmental sweep` runs them all.")
    if data.folds and data.test_samples:
        notes_log.warning(
            "Warning: --data.test_samples caps each fold, so not everybody is tested."
        )


def _write_start(folder: Path, config: Config, draw: dict[str, Any] | None) -> None:
    """Store what a stopped run needs to go on."""
    if draw:
        write_draw(folder, config, draw)
    with replacing(folder / CONFIG) as file:
        file.write(dump_config(config).encode())
    (folder / PREDICTIONS).write_text("id,label,prediction\n")  # A coordinator gets none.


def _train(
    task: Task, fit: Fit, folder: Path, checkpoints: Checkpoints, tracker: Tracker
) -> tuple[Monitor, FitResult, float]:
    """Train from the last checkpoint, if there is one, and store the model that is kept."""
    config = task.config
    is_alone = config.sites.model == "alone"  # There is then no joint model to score or store.
    rounds = planned_rounds(config, fit.strategy) if fit.strategy else None
    with recording(folder, config, tracker.log, rounds, tracker.done) as record:
        monitor = Monitor(task.model, task.validate, config.stopping, record, checkpoints.save)
        if is_alone:
            monitor = Monitor(task.model, dict, StoppingSettings("none"), record)
        if checkpoints.stored:
            monitor.load_state_dict(checkpoints.stored)
            log.info("Resuming after step %d.", monitor.steps)
        checkpoints.start_clock()
        outcome = fit.run(monitor, folder)
        seconds = checkpoints.seconds
    if outcome.failed_updates:
        log.warning("%d client updates failed and were left out.", outcome.failed_updates)
    if monitor.was_still_improving and config.privacy.epsilon is None:
        log.warning(
            "Warning: the last step was kept, and validation was still improving, so training "
            "has not converged. Raise --%s.",
            "federation.rounds" if fit.strategy else "trainer.epochs",
        )
    if not is_alone:
        if isinstance(task, LocalTask):
            task.finish()
        write_model(folder, task.model, config)
    return monitor, outcome, seconds


def _result(task: Task, monitor: Monitor, scores: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Return what `result.json` holds."""
    config, data = task.config, task.config.data
    return {
        "format": run_folder.RUN_FORMAT,
        "name": config.name,
        "task": config.task,
        "setting": config.setting,
        "seed": config.seed,
        **({"folds": data.folds, "fold": data.fold or 0} if data.folds else {}),
        "validation": monitor.best_scores,
        **scores,
        "privacy": scores["privacy"] and task.facts.recorded_in(scores["privacy"]),
        "constant_answer": run_folder.gave_one_answer(folder),
        "steps": {"done": monitor.steps, "kept": monitor.best_step},
        "versions": versions(),
    }
