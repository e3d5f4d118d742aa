"""Flower's long-lived processes, which end with the command that started them."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


def flower_environment(home: Path, **variables: str) -> dict[str, str]:
    programs = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    own = {"FLWR_HOME": str(home), "PATH": programs, "PYTHONPATH": os.pathsep.join(sys.path)}
    return {"FLWR_LOG_LEVEL": "WARNING", **os.environ, **own, **variables}


@contextmanager
def running(
    role: str, options: dict[str, Any], environment: dict[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-m", "fedmental.flower.guarded_runtime", role]
    command += [
        f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items()
    ]
    process = subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=sys.__stderr__,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
