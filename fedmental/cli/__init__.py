"""The command line's entry point, which turns errors and Ctrl-C into exit statuses.

It imports little, so that Ctrl-C is handled at once.
"""

import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedmental.errors import InputError, TrainingError, reporting_memory

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status.

    The status is 2 for bad input and 1 for failed training, each with one message, and 130 after
    Ctrl-C.
    """
    log, handler = logging.getLogger("fedmental"), logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False  # Opacus gives the root logger a handler, which would repeat each line.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.path.append(str(Path.cwd()))  # So that `class_path` finds the user's own modules.
    try:
        with _interruptible(), reporting_memory():
            from fedmental.cli.commands import dispatch

            dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except (InputError, TrainingError, OSError) as error:
        print(f"fedmental: {error}", file=sys.stderr)
        return 1 if isinstance(error, TrainingError) else 2
    except KeyboardInterrupt:
        return _INTERRUPTED
    finally:
        log.removeHandler(handler)
        log.propagate = True
    return 0


@contextmanager
def _interruptible() -> Iterator[None]:
    """Make Ctrl-C end the block with KeyboardInterrupt, whatever a library does with it.

    Some turn an interrupt into an error of their own, or swallow it.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    interrupts = []
    report_unraisable = sys.unraisablehook

    def interrupt(number: int, frame: Any) -> None:
        interrupts.append(number)
        raise KeyboardInterrupt

    def interrupt_again(unraisable: Any) -> None:
        if isinstance(unraisable.exc_value, KeyboardInterrupt):  # It came during a finaliser.
            threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
        elif not interrupts:
            report_unraisable(unraisable)

    signal.signal(signal.SIGINT, interrupt)
    sys.unraisablehook = interrupt_again
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.unraisablehook = report_unraisable
        if interrupts:
            raise KeyboardInterrupt
