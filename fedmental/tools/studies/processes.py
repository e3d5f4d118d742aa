"""Run a sweep's jobs in worker processes on this machine.

The standard library's pools fail every pending job when one worker dies, and leave their workers
running when the parent is killed. Here a death fails one job, and no worker outlives the sweep.
"""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

import psutil

from fedmental.tools.studies.jobs import Job, Outcome, Outcomes, Worker, died, import_training

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2


def in_processes(jobs: Sequence[Job], workers: int) -> Outcomes:
    """Run the jobs, and yield each with its outcome as it finishes.

    Closing the iterator ends the workers.
    """
    _warn_if_crowded(jobs, workers)
    context = multiprocessing.get_context(_start_method(jobs))
    import_training()  # Once, for every forked worker.
    waiting = deque(jobs)
    busy: list[_Process] = []
    try:
        while waiting or busy:
            while waiting and len(busy) < workers:
                busy.append(_Process(context, _least_busy_gpu(busy, waiting[0])))
                busy[-1].give(waiting.popleft())
            wait([process.pipe for process in busy], _POLL_SECONDS)
            for process in list(busy):
                outcome = process.outcome()
                if outcome is None:
                    continue
                yield process.job, outcome
                if waiting and process.is_alive():
                    process.give(waiting.popleft())
                else:
                    process.end()
                    busy.remove(process)
    finally:
        for process in busy:
            process.end()


def _start_method(jobs: Sequence[Job]) -> str:
    """Choose `fork` where it is safe, and otherwise `spawn`.

    A fork saves ten seconds of imports, but CUDA and OpenMP's threads do not survive one.
    """
    import torch

    has_threads = any(job.threads > 1 for job in jobs)
    if sys.platform != "linux" or has_threads or torch.cuda.device_count():
        return "spawn"
    return "fork"


def _least_busy_gpu(busy: Sequence["_Process"], job: Job) -> int | None:
    """Return the GPU that the fewest workers use, or None if the job chooses its own devices."""
    import torch

    trainer = job.config.trainer
    if trainer.device != "cuda" or trainer.processes > 1:
        return None
    used = [process.gpu for process in busy]
    return min(range(torch.cuda.device_count()), key=used.count, default=None)


def _warn_if_crowded(jobs: Sequence[Job], workers: int) -> None:
    threads = max(job.threads for job in jobs)
    cores = os.cpu_count() or 1
    if min(workers, len(jobs)) * threads > cores:
        remedy = "Lower --workers" if threads == 1 else "Lower --workers or OMP_NUM_THREADS"
        message = "Warning: %d workers with %d threads in all will crowd %d cores. %s."
        log.warning(message, workers, workers * threads, cores, remedy)


class _Process:
    """The sweep's handle on one worker. `job` is the last that it was given."""

    job: Job

    def __init__(self, context: Any, gpu: int | None) -> None:
        self.gpu = gpu
        self.pipe, theirs = context.Pipe()
        arguments = (theirs, os.getpid(), log.getEffectiveLevel(), gpu)
        self._process = context.Process(target=_serve, args=arguments)
        self._process.start()
        theirs.close()

    def is_alive(self) -> bool:
        """Whether the worker is still running."""
        return self._process.is_alive()

    def give(self, job: Job) -> None:
        """Send the worker a job."""
        self.job = job
        with suppress(ConnectionError):  # It has died, which `outcome` will say.
            self.pipe.send(job)

    def outcome(self) -> Outcome | None:
        """Return the job's outcome, or None while it runs. A worker's death is a failure."""
        # The pipe alone may not tell of a death: the worker's own children can hold it open.
        was_alive = self.is_alive()
        if self.pipe.poll():
            with suppress(EOFError, OSError):
                return self.pipe.recv()
        elif was_alive:
            return None
        self._process.join(timeout=5)
        self._kill()
        status = self._process.exitcode
        cause = f"signal {-status}" if status < 0 else f"exit status {status}"
        return died(f"with {cause}. If memory ran out, lower --workers.")

    def end(self) -> None:
        """Kill the worker, and close its pipe."""
        self._kill()
        self.pipe.close()

    def _kill(self) -> None:
        """Kill the worker and all that it started.

        A run's files are replaced atomically, so any moment is safe.
        """
        _kill_with_children(self._process.pid)
        self._process.join()


def _serve(pipe: Connection, parent: int, log_level: int, gpu: int | None) -> None:
    """Run jobs from the pipe in a worker, until the pipe closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the sweep's, which ends its workers.
    if hasattr(os, "setsid"):
        os.setsid()
    if gpu is not None:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[gpu] if visible else str(gpu)
    threading.Thread(target=_end_with, args=[psutil.Process(parent)], daemon=True).start()
    worker = Worker(log_level)
    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send(worker.do(pipe.recv()))
    _kill_with_children(os.getpid())


def _end_with(parent: psutil.Process) -> None:
    """Kill this worker when its parent dies, also by `kill -9`."""
    with suppress(psutil.Error):
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_POLL_SECONDS)
    _kill_with_children(os.getpid())


def _kill_with_children(worker: int) -> None:
    """Kill a worker and its descendants. Its process group also has those that it orphaned."""
    with suppress(ProcessLookupError, PermissionError):
        if hasattr(os, "killpg"):
            os.killpg(worker, signal.SIGKILL)
    with suppress(psutil.Error):
        process = psutil.Process(worker)
        for child in (*process.children(recursive=True), process):
            with suppress(psutil.Error):
                child.kill()
