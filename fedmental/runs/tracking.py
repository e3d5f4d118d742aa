"""Log each run to W&B from the server. W&B gets only aggregates and hyperparameters."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fedmental.config.parsing import MODEL_OPTIONS
from fedmental.config.settings import Config, WandbSettings
from fedmental.errors import InputError
from fedmental.privacy.mechanism import mechanism_of
from fedmental.privacy.public import public_scores
from fedmental.runs.progress import step_name
from fedmental.training.monitor import validation_row


class Tracker:
    """Logs to one W&B run, or does nothing if W&B is disabled."""

    def __init__(self, run: Any, is_simulated: bool) -> None:
        self._run = run
        self._epsilon = "simulated_epsilon" if is_simulated else "epsilon"

    def log(self, row: dict[str, float]) -> None:
        """Log one epoch's or round's scores."""
        if self._run:
            self._run.log({self._epsilon if k == "epsilon" else k: v for k, v in row.items()})

    def log_result(self, result: dict[str, Any], config: Config) -> None:
        """Log the test scores, the baselines and any privacy releases."""
        if not self._run:
            return
        import wandb

        names = list(result["test"])
        rows = public_scores(result)
        self._run.summary.update(
            {f"{key}/{name}": rows[key][name] for key in rows for name in names}
        )
        # W&B would keep the last step's, and the model that is kept may be an earlier one.
        self._run.summary.update(validation_row(result["validation"]))
        # Numbered, because a source's name is a file's.
        for number, source in enumerate(result.get("by_source", {}).values(), 1):
            if source["test"]:  # Or it is withheld.
                rows[f"test, source {number}"] = source["test"]
        tables = {"scores": [{"answers": key, **scores} for key, scores in rows.items()]}
        if result["privacy"]:
            ledger = mechanism_of(config).public_ledger(result["privacy"])
            self._run.summary[self._epsilon] = ledger["epsilon"]
            self._run.summary[f"{self._epsilon}_replace"] = ledger["epsilon_replace"]
            tables["releases"] = ledger["releases"]
        self._run.log(
            {
                name: wandb.Table(list(records[0]), [list(row.values()) for row in records])
                for name, records in tables.items()
            }
        )


@contextmanager
def tracking(folder: Path, config: Config) -> Iterator[Tracker]:
    """Start a W&B run with the config's hyperparameters. The data options are left out."""
    hyperparameters = asdict(config)
    del hyperparameters["data"]  # Paths and column names.
    del hyperparameters["sites"]["names"]
    for key in ("callbacks", "logger"):  # Their arguments may be paths too.
        hyperparameters["trainer"][key] = [
            one["class_path"] for one in getattr(config.trainer, key)
        ]
    for section, key in [*MODEL_OPTIONS, ("features", "markers")]:
        if (model := Path(hyperparameters[section][key] or "")).is_absolute():
            hyperparameters[section][key] = model.name
    with wandb_run(folder, config.wandb, config.name, hyperparameters) as run:
        if run:
            run.define_metric("*", step_metric=step_name(config))
        yield Tracker(run, config.privacy.is_simulated)


@contextmanager
def wandb_run(
    folder: Path, options: WandbSettings, name: str, hyperparameters: dict[str, Any]
) -> Iterator[Any]:
    """Start a W&B run with its system metadata turned off. Yields None if W&B is disabled."""
    mode: Any = options.mode or os.environ.get("WANDB_MODE", "offline")
    if mode == "disabled":
        yield None
        return
    import wandb

    # By default W&B also collects the console, command line, host, packages and git state.
    settings = wandb.Settings(
        silent=True,
        console="off",
        host="fedmental",
        disable_git=True,
        disable_code=True,
        save_code=False,
        x_disable_meta=True,
        x_disable_stats=True,
        x_disable_machine_info=True,
        x_save_requirements=False,
    )
    try:
        run = wandb.init(
            project=options.project,
            group=options.group,
            name=name,
            dir=folder,
            mode=mode,
            config=hyperparameters,
            settings=settings,
            reinit="create_new",
        )
    except wandb.Error as error:
        raise InputError(
            f"W&B: {error} Run `wandb login`, or give --wandb.mode offline."
        ) from error
    with run:
        yield run
