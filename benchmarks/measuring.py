"""What the benchmarks share."""

import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from fedmental.config.parsing import load_config
from fedmental.config.settings import Config
from fedmental.tools.studies.study_file import load_study, points_of


def alone(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The result, and the peak memory in MB, of a call in a new process. Needs Linux."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, *arguments).result()


def _with_peak(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    result = function(*arguments)
    # `getrusage` would include the parent's peak.
    (peak,) = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return result, int(peak) / 1000


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Call a function, and return its result and its seconds."""
    started = time.perf_counter()
    result = function(*arguments)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, time.perf_counter() - started


def settings_of(study: str) -> list[Config]:
    """Return the config of each of a shipped study's runs."""
    plan, path = load_study(study)
    points = points_of(plan, path.parent)
    return [load_config(point.config, point.options) for point in points] * len(plan.seeds)


class _Unscored:
    """A task with these examples to train on, and nobody to validate."""

    fingerprint = ""
    privacy_warnings: list[str] = []
    validation = None
    class_counts = None

    def __init__(self, config: Config, examples: Any) -> None:
        self.config = config
        self.train = examples
        self.model_arguments = examples.inputs.model_arguments | {"num_classes": 2}
        self.model = self.build_model()

    def build_model(self) -> Any:
        """Build the config's model."""
        from fedmental.training.components import build_model

        return build_model(self.config, self.model_arguments)


def federate(config: Config, examples: Any) -> tuple[list[Any], float]:
    """A federated run's weights and seconds, through Flower, with nothing validated."""
    from fedmental.training.fit import Fit
    from fedmental.training.monitor import Monitor

    task: Any = _Unscored(config, examples)
    fit = Fit(task)
    monitor = Monitor(task.model, dict, config.stopping, lambda step, row: None)
    with tempfile.TemporaryDirectory() as folder:
        _, seconds = timed(fit.run, monitor, Path(folder))
    assert fit.strategy is not None
    return fit.strategy.weights, seconds
