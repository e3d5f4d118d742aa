"""`fedmental run`: file -> records -> split -> features -> training -> run folder."""

import logging
import time
from typing import Any

from fedmental.config.parsing import Overrides, dump_config, load_config
from fedmental.config.settings import Config, PathLike
from fedmental.hardware import check_device
from fedmental.runs import folder as run_folder
from fedmental.runs.model_file import write_model
from fedmental.runs.progress import recording
from fedmental.runs.result import versions
from fedmental.runs.tracking import tracking
from fedmental.tasks.posts import PostsTask
from fedmental.tasks.surveys import SurveysTask
from fedmental.training.federated import Runtime
from fedmental.training.monitor import Monitor

log = logging.getLogger(__name__)


def run(
    config: PathLike, overrides: Overrides = (), *, out: PathLike | None = None
) -> dict[str, Any]:
    """Train and test one config, a file or a shipped name. Returns what `result.json` holds.

    `overrides` maps options to values: `{"data.path": "posts.csv", "privacy.epsilon": 8}`.
    """
    return execute(load_config(config, overrides), out)


def execute(config: Config, out: PathLike | None, runtime: Runtime | None = None) -> dict[str, Any]:
    # Whatever can refuse the input comes before the folder is made.
    run_folder.check_unused(out)
    check_device(config.trainer)
    if config.data.path is None:
        log.warning("No --data.path was given: this run uses synthetic data.")
    task = SurveysTask(config, runtime) if config.task == "surveys" else PostsTask(config, runtime)

    folder = run_folder.new_folder(out, config.name)
    run_folder.claim(folder, dump_config(config))
    log.info("Run folder: %s", folder)
    with tracking(folder, config) as tracker:
        with recording(folder, config, tracker.log) as record:
            monitor = Monitor(task.model, task.validate, config.stopping, record)
            started = time.perf_counter()
            outcome = task.fit(monitor)
            seconds = time.perf_counter() - started
        if outcome.failed_updates:
            log.warning("%d client updates failed and were left out.", outcome.failed_updates)
        monitor.restore_best()
        write_model(folder, task.model, config)
        result = {
            "format": run_folder.RUN_FORMAT,
            "name": config.name,
            "task": config.task,
            "setting": config.setting,
            "seed": config.seed,
            **task.test(folder, outcome, seconds),
            "constant_answer": run_folder.gave_one_answer(folder),
            "validation": monitor.best_scores,
            "steps": {"done": monitor.steps, "kept": monitor.best_step},
            "versions": versions(),
        }
        tracker.log_result(result)
    run_folder.write_json(folder / run_folder.RESULT, result)
    return result
