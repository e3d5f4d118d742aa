"""Log a study's summary table and trade-off chart as one more W&B run in its group."""

from pathlib import Path
from typing import Any

from fedmental.config.settings import WandbSettings
from fedmental.reports.cells import read_study
from fedmental.runs.tracking import wandb_run


def log_summary(folder: Path, options: WandbSettings) -> None:
    """Log each setting's mean score, and plot the private ones against `epsilon_replace`."""
    with wandb_run(folder, options, "summary", {}) as run:
        if run is None:
            return
        import wandb

        cells = read_study(folder).cells
        columns: list[str | int] = ["run", "family", "epsilon", "seeds", "score", "constant"]
        columns.append("epsilon_replace")
        rows = [
            [
                one.label,
                one.family,
                one.epsilon,
                len(one.seeds),
                one.mean(),
                one.mean("constant"),
                one.epsilon_replace,
            ]
            for one in cells
        ]
        logged: dict[str, Any] = {"summary": wandb.Table(columns, rows)}
        if private := [row for row in rows if row[2] is not None]:
            table = wandb.Table(columns, private)
            logged["trade_off"] = wandb.plot.line(
                table, "epsilon_replace", "score", "family", "Trade-off"
            )
        run.log(logged)
