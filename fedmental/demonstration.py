"""`fedmental demo`: every setting on the same synthetic users, and a report."""

from pathlib import Path
from typing import Any

from fedmental.analysis.report import report
from fedmental.config.settings import PathLike
from fedmental.experiment import run
from fedmental.runs.folder import new_folder

# Shorter than the shipped configs, so that the whole demo takes about a minute.
_SHORT = {"federation.rounds": 40, "federation.fraction": 0.3}
_SMALL = {"data.synthetic_users": 400}
_RUNS: dict[str, dict[str, Any]] = {
    "posts/centralized": {},
    "posts/fedavg": _SHORT,
    "posts/fedprox": _SHORT,
    "posts/fedopt": _SHORT,
    "posts/dp": {"privacy.epsilon": 8},
    "posts/dp-paper": {**_SHORT, "privacy.epsilon": 8},
}


def demo(out: PathLike | None = None) -> Path:
    """Returns the path of the report, which lies beside the run folders."""
    folder = new_folder(out, "demo")
    for number, (config, overrides) in enumerate(_RUNS.items(), 1):
        run(config, _SMALL | overrides, out=folder / f"{number}-{Path(config).name}")
    return report(folder)
