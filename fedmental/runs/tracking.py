"""Log each run to W&B from the server. W&B gets only aggregates and hyperparameters."""

import hashlib
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fedmental.config.files import shipped_documents
from fedmental.config.parsing import MODEL_OPTIONS
from fedmental.config.settings import Component, Config, WandbSettings, as_list
from fedmental.errors import InputError
from fedmental.privacy.mechanism import mechanism_of
from fedmental.privacy.public import public_scores
from fedmental.runs.folder import CHECKPOINTS
from fedmental.runs.progress import step_name
from fedmental.training.monitor import validation_row


class Tracker:
    """Logs to one W&B run, or does nothing if W&B is disabled.

    A run that resumes first records again the steps that it has `done`. W&B has the first `known`.
    """

    def __init__(self, run: Any, is_simulated: bool, done: int, known: int) -> None:
        self._run = run
        self.done = done
        self._known = known
        self._steps = 0
        self._epsilon = "simulated_epsilon" if is_simulated else "epsilon"

    def log(self, row: dict[str, float]) -> None:
        """Log one epoch's or round's scores."""
        if self._run and self._steps >= self._known:
            row = {self._epsilon if k == "epsilon" else k: v for k, v in row.items()}
            self._run.log(row, self._steps, commit=True)  # Offline, W&B would count from 0 again.
        self._steps += 1

    def log_result(self, result: dict[str, Any], config: Config) -> None:
        """Log the test scores, the baselines and any privacy releases."""
        if not self._run:
            return
        import wandb

        rows = public_scores(result)
        self._run.summary.update(
            {f"{key}/{name}": score for key in rows for name, score in rows[key].items()}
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
                name: wandb.Table(
                    list(records[0]), [list(map(row.get, records[0])) for row in records]
                )
                for name, records in tables.items()
            },
            self._steps,
            commit=True,
        )


@contextmanager
def tracking(folder: Path, config: Config, done: int = 0) -> Iterator[Tracker]:
    """Start the folder's W&B run, or go on with it after `done` steps."""
    stored = folder / CHECKPOINTS / "wandb-id"
    run_id = stored.read_text() if stored.is_file() else None
    name = config.wandb.name or config.name
    with wandb_run(folder, config.wandb, name, _hyperparameters(config), run_id) as run:
        if run:
            stored.write_text(run.id)
            run.define_metric("*", step_metric=step_name(config))
        yield Tracker(run, config.privacy.is_simulated, done, done if run_id else 0)


def _hyperparameters(config: Config) -> dict[str, Any]:
    """Return the config without any path, and the commit of the working directory's code."""
    hyperparameters: dict[str, Any] = asdict(config) | {"git_commit": _git_commit()}
    data = hyperparameters["data"]
    del data["split_keys"], hyperparameters["sites"]["names"]
    data["reader"] = data["reader"] and Component.of(data["reader"], "data.reader").class_path
    data["test_sets"] = list(data["test_sets"])
    # These may name files. A short hash still tells two runs apart.
    for key in ("path", "schema", "surveys", "left_out", "outcomes"):
        data[key] = [_without_path(key, one) for one in as_list(data[key])] or None
    data["files"] = data.pop("path")
    for key in ("callbacks", "logger"):  # Their arguments may be paths too.
        hyperparameters["trainer"][key] = [
            one["class_path"] for one in getattr(config.trainer, key)
        ]
    for section, key in [*MODEL_OPTIONS, ("features", "markers")]:
        if (model := Path(hyperparameters[section][key] or "")).is_absolute():
            hyperparameters[section][key] = model.name
    return hyperparameters


def _without_path(option: str, value: str) -> str:
    is_plain = option == "outcomes" and "/" not in value
    is_shipped = option in ("schema", "surveys") and value in shipped_documents("schemas")
    return value if is_plain or is_shipped else hashlib.sha256(value.encode()).hexdigest()[:8]


def _git_commit() -> str | None:
    """Return the commit that the working directory is at, ending in `-dirty` if files differ."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    except OSError:
        return None


@contextmanager
def wandb_run(
    folder: Path,
    options: WandbSettings,
    name: str,
    hyperparameters: dict[str, Any],
    run_id: str | None = None,
) -> Iterator[Any]:
    """Start a W&B run with its system metadata turned off. Yields None if W&B is disabled."""
    mode: Any = options.chosen_mode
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
            entity=options.entity,
            group=options.group,
            tags=as_list(options.tags) or None,
            id=run_id,
            resume="allow" if run_id and mode == "online" else None,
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
    exit_code = 1
    try:  # `with run` would print a traceback before each of our own messages.
        yield run
        exit_code = 0
    finally:
        run.finish(exit_code)
