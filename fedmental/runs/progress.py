"""Record each epoch's or round's scores in `metrics.csv`, a progress bar and W&B."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

from fedmental.config.settings import Config
from fedmental.runs.folder import METRICS
from fedmental.runs.predictions import write_cells
from fedmental.training.monitor import Row

log = logging.getLogger(__name__)

_SECONDS_TO_JUDGE_BY, _SECONDS_WORTH_SAYING = 2, 60


@contextmanager
def recording(
    folder: Path,
    config: Config,
    forward: Callable[[Row], None],
    rounds: int | None = None,
    done: int = 0,
) -> Iterator[Callable[[int, Row], None]]:
    """Yield a function that records one step's scores, and passes the row on to `forward`.

    `rounds` is how many the strategy plans, if that is fewer than the config allows. A run that
    resumes first records again the steps that it has `done`.
    """
    unit = step_name(config)
    total = (rounds or config.federation.rounds) if unit == "round" else config.trainer.epochs
    total = total if config.trains_a_joint_model else 1
    epsilon = "simulated epsilon" if config.privacy.is_simulated else "epsilon"
    texts = {"validation_macro_f1": "F1 {:.3f}", "epsilon": epsilon + " {:.3g}"}
    with (
        (folder / METRICS).open("w", newline="", encoding="utf-8") as file,
        tqdm(total=total, desc=config.name, unit=unit, mininterval=0.5) as bar,
    ):
        rows: list[Row] = []
        columns: dict[str, None] = {}
        forecast = _Forecast(unit, total, done)

        def record(step: int, scores: Row) -> None:
            row = {unit: step, **scores}
            rows.append(row)
            new = rows[-1:]
            if row.keys() - columns.keys():  # A module may log something only now and then.
                columns.update(dict.fromkeys(row))
                file.seek(0)
                file.truncate()
                write_cells(file, [list(columns)])
                new = rows
            write_cells(file, [[one.get(name, "") for name in columns] for one in new])
            file.flush()
            forward(row)
            shown = (text.format(row[key]) for key, text in texts.items() if key in row)
            bar.set_postfix_str(", ".join(shown), refresh=False)
            bar.update()
            forecast.after(step)

        yield record


class _Forecast:
    """Says once how long a long run has left: after its first step, unless that was very short."""

    def __init__(self, unit: str, total: int, done: int) -> None:
        self._unit, self._total, self._done = unit, total, done
        self._started = time.monotonic()
        self._is_judged = False

    def after(self, step: int) -> None:
        seconds = time.monotonic() - self._started
        if self._is_judged or step <= self._done or seconds < _SECONDS_TO_JUDGE_BY:
            return
        self._is_judged = True
        each, left = seconds / (step - self._done), self._total - step
        if each * left >= _SECONDS_WORTH_SAYING:
            message = "At %s for each %s, the %d left will take about %s, unless it stops early."
            log.info(message, _duration(each), self._unit, left, _duration(each * left))


def _duration(seconds: float) -> str:
    for name, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {name}"
    return f"{seconds:.3g} seconds"


def step_name(config: Config) -> str:
    """Return what this config's training counts in: `round` or `epoch`."""
    return "round" if config.setting in ("federated", "split") else "epoch"
