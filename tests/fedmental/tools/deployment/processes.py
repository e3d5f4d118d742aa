"""Coordinators and sites as the processes that users start."""

import os
import subprocess
import sys
import time
from pathlib import Path

PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


class Processes:
    """Each one's output goes to a file in `logs`. Those still running at the end are killed."""

    def __init__(self, logs):
        self._logs = logs
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self._started:
            process.kill()
            process.wait()

    def start(self, folder, *arguments, inside=()):
        command = [*inside, folder / "start.sh", *arguments]
        log = self._logs / f"{len(self._started)}-{folder.name}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                list(map(str, command)),
                env=os.environ | {"PATH": PATH, "OMP_NUM_THREADS": "1"},
                stdout=file,
                stderr=file,
            )
        process.log = log
        self._started.append(process)
        return process


def wait_until(has_happened, process, seconds=400):
    deadline = time.monotonic() + seconds
    while not has_happened():
        assert process.poll() is None, process.log.read_text()
        assert time.monotonic() < deadline, process.log.read_text()
        time.sleep(0.01)


def assert_end_well(*processes, seconds=900):
    for process in processes:
        assert process.wait(seconds) == 0, process.log.read_text()
