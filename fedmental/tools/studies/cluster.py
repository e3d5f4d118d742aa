"""Run a sweep's jobs as actors on a Ray cluster. Ray ends them when the sweep ends or dies."""

import logging
import os
import socket
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedmental.data.files import content_digest
from fedmental.errors import InputError, TrainingError
from fedmental.runs.folder import STUDY, read_json
from fedmental.system.ray_home import check_ray, offline_ray
from fedmental.tools.studies.jobs import Job, Outcome, Outcomes, Worker, died

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 10


def on_cluster(
    jobs: Sequence[Job], workers: int, address: str, folder: Path, data: list[Path]
) -> Outcomes:
    """Run the jobs on the cluster, and yield each with its outcome as it finishes.

    `folder` and `data` are the sweep's, and every machine must have them at the same paths.
    """
    if any(job.config.federation.runtime == "ray" for job in jobs):
        raise InputError(
            "--ray-address: a run on the cluster cannot start Ray again. Give "
            "--federation.runtime in-process, which trains the same model."
        )
    trainers = [job.config.trainer for job in jobs]
    gpus = max(one.processes if one.device_type == "cuda" else 0 for one in trainers)
    manifest = read_json(folder / STUDY)
    environment = (os.fspath(Path.cwd()), sys.path, os.environ.get("WANDB_MODE", "offline"))
    with _connected(address) as ray:
        _warn_if_too_small(ray.cluster_resources(), gpus, workers)
        actor_class = ray.remote(num_cpus=1, num_gpus=gpus)(_Actor)
        waiting = deque(jobs)
        # An actor gets a job only once it has started: the cluster may have no room for it yet.
        starting: dict[Any, Any] = {}
        busy: dict[Any, tuple[Any, Job]] = {}
        while waiting or busy:
            while len(starting) < min(workers - len(busy), len(waiting)):
                actor = actor_class.remote(*environment)
                call = actor.start.remote(folder, manifest, data, log.getEffectiveLevel())
                starting[call] = actor
            [call], _ = ray.wait([*busy, *starting])
            if call in starting:
                actor = starting.pop(call)
                _check_started(ray, call, address)
            else:
                actor, job = busy.pop(call)
                try:
                    outcome = ray.get(call)
                except ray.exceptions.RayError as error:
                    ray.kill(actor)
                    yield job, died(f"on the cluster ({type(error).__name__}).")
                    continue
                yield job, outcome
            if waiting:
                job = waiting.popleft()
                busy[actor.do.remote(job)] = (actor, job)
            else:
                ray.kill(actor)


def check_address(address: str) -> None:
    """Raise InputError unless something answers at HOST:PORT.

    Ray itself would keep trying a wrong address for many minutes.
    """
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise InputError(f"--ray-address: {address!r} is not HOST:PORT. Give the head node's.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"--ray-address: nothing answers at {address} ({error}). Start the cluster, or "
            "correct the address."
        ) from error


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    check_ray("--ray-address")
    with offline_ray():
        import ray

        if ray.is_initialized():
            raise InputError("--ray-address: Ray is already in use. Call `ray.shutdown()` first.")
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.WARNING)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise InputError(
                f"--ray-address: cannot join {address}: {error} Start the sweep on one of the "
                "cluster's machines, with the same Python and Ray."
            ) from error
        try:
            yield ray
        finally:
            ray.shutdown()


def _warn_if_too_small(resources: dict[str, float], gpus: int, workers: int) -> None:
    """Warn if the cluster is too small for the workers. It may grow, so this is no error."""
    room = resources.get("CPU", 0)
    if gpus:
        room = min(room, resources.get("GPU", 0) // gpus)
    if room < workers:
        log.warning("Warning: the cluster now has room for %d of %d workers.", room, workers)


def _check_started(ray: Any, call: Any, address: str) -> None:
    try:
        missing = ray.get(call)
    except ray.exceptions.RayError as error:
        raise TrainingError(
            f"A worker at {address} could not start: {str(error).strip().splitlines()[-1]} "
            "Every machine needs this version of FedMental."
        ) from error
    if missing:
        raise InputError(
            f"{missing}: a machine of the cluster lacks it, or has another. Put --out and the data "
            "on a file system that all share, at the same paths."
        )


class _Actor:
    """A `Worker` with the sweep's working directory, import path and W&B mode."""

    def __init__(self, directory: str, import_path: list[str], wandb_mode: str) -> None:
        if Path(directory).is_dir():
            os.chdir(directory)
        sys.path.extend(entry for entry in import_path if entry not in sys.path)
        os.environ["WANDB_MODE"] = wandb_mode

    def start(
        self, folder: Path, manifest: dict[str, Any], data: list[Path], log_level: int
    ) -> str | None:
        """Start the worker, or return a path that this machine does not share with the sweep."""
        if not (folder / STUDY).exists() or read_json(folder / STUDY) != manifest:
            return str(folder)
        if content_digest(data) != manifest["data"]:
            return ", ".join(map(str, data))
        self._worker = Worker(log_level)
        return None

    def do(self, job: Job) -> Outcome:
        """Run one job, and return its outcome."""
        return self._worker.do(job)
