"""One run of a sweep, done in the same way by the sweep's own process and by any worker."""

import logging
import sys
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partialmethod
from importlib import import_module
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from threading import RLock

from tqdm import tqdm

from fedmental.config.settings import Config
from fedmental.errors import InputError, TrainingError
from fedmental.runs.folder import AUDIT, EXPLANATION, RESULT
from fedmental.system.cache import sharing


@dataclass(frozen=True)
class Job:
    """A run, with its audit and explanation if they are wanted."""

    config: Config
    out: Path
    threads: int
    audit: bool
    explain: bool

    @property
    def is_done(self) -> bool:
        """Whether the run's folder has every file that the job asks for."""
        wanted = {RESULT: True, AUDIT: self.audit, EXPLANATION: self.explain}
        return all((self.out / name).exists() for name in wanted if wanted[name])


@dataclass
class Outcome:
    """How a job ended, and what it logged.

    An `error` fails one run. An `os_error`, such as a full disk, would fail every later one.
    """

    error: str | None = None
    os_error: OSError | None = None
    records: list[logging.LogRecord] = field(default_factory=list)


Outcomes = Generator[tuple[Job, Outcome], None, None]


def died(how: str) -> Outcome:
    """Return the outcome of a job whose worker died."""
    return Outcome(f"Its worker died {how} Start the sweep again to resume this run.")


def threads_for(config: Config) -> int:
    """Return how many threads a run uses, whatever the number of workers.

    Torch's sums depend on its number of threads.

    Small models gain little from a second thread. A transformer keeps what `fedmental run` has.
    """
    import torch

    is_transformer = config.features.kind in ("tokens", "prompts")
    return torch.get_num_threads() if is_transformer else 1


def import_training() -> None:
    """Import the slow modules now, so that the first job does not wait for them."""
    for name in ("runs.run", "tools.auditing.audit", "tools.explaining.explain"):
        import_module(f"fedmental.{name}")


def in_this_process(jobs: Sequence[Job]) -> Outcomes:
    """Do the jobs one by one, and yield each with its outcome."""
    with sharing():
        for job in jobs:
            yield job, _attempt(job)


class Worker:
    """Does jobs in a process of its own, and keeps the corpus and features between them.

    It draws no progress bars. Its log goes back with each outcome, for the sweep to show.
    """

    def __init__(self, log_level: int) -> None:
        self._records: SimpleQueue[logging.LogRecord] = SimpleQueue()
        log = logging.getLogger("fedmental")
        log.handlers = [QueueHandler(self._records)]
        log.propagate = False
        log.setLevel(log_level)
        # Tqdm's own lock is shared with the sweep, and a killed worker would never let go of it.
        tqdm.set_lock(RLock())
        # Tqdm reads TQDM_DISABLE only on import, and this process is the worker's for life.
        tqdm.__init__ = partialmethod(tqdm.__init__, disable=True)
        self._for_life = ExitStack()
        self._for_life.enter_context(sharing())
        import_training()

    def do(self, job: Job) -> Outcome:
        """Do one job, and return its outcome with its log records."""
        outcome = _attempt(job)
        while not self._records.empty():
            outcome.records.append(self._records.get())
        sys.stdout.flush()  # A worker is ended without notice.
        return outcome


def _attempt(job: Job) -> Outcome:
    """Do what is left of a job, and return any error in place of raising it."""
    from fedmental.runs.run import execute
    from fedmental.system.hardware import threads
    from fedmental.tools.auditing.audit import audit
    from fedmental.tools.explaining.explain import explain

    try:
        with threads(job.threads):
            if not (job.out / RESULT).exists():
                execute(job.config, job.out, resume=True)
            if job.audit and not (job.out / AUDIT).exists():
                audit(job.out)
            if job.explain and not (job.out / EXPLANATION).exists():
                explain(job.out)
    except OSError as error:
        return Outcome(os_error=error)
    except (InputError, TrainingError) as error:
        return Outcome(str(error))
    except Exception as error:  # The model may be anyone's code.
        return Outcome(repr(error))
    return Outcome()
