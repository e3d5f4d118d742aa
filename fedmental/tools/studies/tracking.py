"""Log a study's summary table and trade-off chart as one more W&B run in its group."""

from pathlib import Path
from statistics import fmean
from typing import Any

from fedmental.config.settings import WandbSettings
from fedmental.privacy.public import public_scores
from fedmental.runs.tracking import wandb_run
from fedmental.tools.reports.cells import Cell, read_study


def log_summary(folder: Path, options: WandbSettings) -> None:
    """Log each setting's mean score, and plot the private ones against `epsilon_replace`."""
    with wandb_run(folder, options, "summary", {}) as run:
        if run is None:
            return
        import wandb

        cells = read_study(folder).cells
        columns: list[str | int] = ["run", "family", "epsilon", "seeds", "score", "constant"]
        columns += ["epsilon_replace", "simulated"]
        rows = [
            [
                one.label,
                one.family,
                one.epsilon,
                len(one.seeds),
                one.mean(),
                _public_constant(one),
                one.epsilon_replace,
                one.is_simulated,
            ]
            for one in cells
        ]
        logged: dict[str, Any] = {"summary": wandb.Table(columns, rows)}
        if private := [row for row in rows if row[2] is not None]:
            table = wandb.Table(columns, private)
            title = "Trade-off" + ", simulated epsilon" * any(row[-1] for row in private)
            logged["trade_off"] = wandb.plot.line(
                table, "epsilon_replace", "score", "family", title
            )
        run.log(logged)


def _public_constant(cell: Cell) -> float | None:
    """Return the constant answer's mean score, in the form that may leave a private run."""
    if not cell.trust:
        return cell.mean("constant")
    results = [run.record.model_dump(exclude_unset=True) for run in cell.runs]
    return fmean(public_scores(result)["constant"][cell.metric] for result in results)
