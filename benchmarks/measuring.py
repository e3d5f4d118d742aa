"""What the benchmarks share."""

import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from fedmental.config.settings import Config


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
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def federate(config: Config, examples: Any) -> tuple[list[Any], float]:
    """A federated run's weights and seconds, through Flower, with nothing validated."""
    from fedmental.training.components import build_model, build_strategy
    from fedmental.training.federated.server import federated_training
    from fedmental.training.monitor import Monitor

    def build() -> Any:
        return build_model(config, examples.inputs, 2)

    model, strategy = build(), build_strategy(config, examples.inputs)
    train = federated_training(model, build, examples, config, strategy, None, None)
    _, seconds = timed(train, Monitor(model, dict, config.stopping, lambda step, row: None))
    return strategy.weights, seconds
