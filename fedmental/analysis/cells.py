"""A folder's runs, with the seeds of one setting together in a cell."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml

from fedmental.analysis.comparison import find_runs, run_labels
from fedmental.config.settings import PathLike
from fedmental.runs.folder import CONFIG, RESULT, STUDY, FinishedRun, read_json, read_predictions


@dataclass(eq=False)
class Cell:
    label: str
    runs: list[FinishedRun]
    axes: dict[str, Any] = field(default_factory=dict)
    tuned: list[str] = field(default_factory=list)

    @property
    def first(self) -> dict[str, Any]:
        return self.runs[0].result

    @cached_property
    def config(self) -> dict[str, Any]:
        return _config_of(self.runs[0])

    @cached_property
    def predictions(self) -> list[list[dict[str, str]]]:
        return [read_predictions(run.folder) for run in self.runs]

    @property
    def metric(self) -> str:
        return "anls" if "anls" in self.first["test"] else "macro_f1"

    @property
    def metric_name(self) -> str:
        return "ANLS" if self.metric == "anls" else "Macro-F1"

    @property
    def epsilon(self) -> float | None:
        return self.config["privacy"]["epsilon"]

    @property
    def epsilon_replace(self) -> float | None:
        """For one person's data replaced: the only epsilon that compares across trusts."""
        return self.first["privacy"] and self.first["privacy"].get("epsilon_replace")

    @property
    def trust(self) -> str | None:
        return self.first["privacy"] and self.first["privacy"]["trust"]

    @property
    def family(self) -> str:
        """What stays the same along a privacy-utility curve."""
        parts = [one for one in self.label.split(", ") if not one.startswith(("epsilon", "trust"))]
        name = ", ".join(parts) if self.axes else self.first["name"]
        return f"{name}, {self.trust}" if self.trust else name

    @property
    def model(self) -> str:
        config = self.config
        language_model = config.get("prompts", {}).get("model")
        return repr(language_model or (config["features"], config["model"]["class_path"]))

    @property
    def data(self) -> str:
        """Cells with the same value here have the same test set at the same seed."""
        options = ("test_samples", "left_out", "split", "test_sets")
        data = self.config["data"]
        partition = data.get("partition", "stratified")
        return repr([self.first["data"]["checksum"], partition, *map(data.get, options)])

    def scores(self, part: str = "test", metric: str | None = None) -> dict[int, float]:
        """By seed."""
        found = {
            run.result["seed"]: run.result[part].get(metric or self.metric) for run in self.runs
        }
        return {seed: score for seed, score in found.items() if score is not None}

    def mean(self, part: str = "test") -> float:
        return fmean(self.scores(part).values())

    def extra(self, name: str) -> Any:
        return next(filter(None, (run.extra(name) for run in self.runs)), None)


@dataclass(frozen=True)
class StudyResults:
    """`cells` leaves out settings of a tuned axis that lost on validation; `tried` has them."""

    cells: list[Cell]
    tried: list[Cell]
    manifest: dict[str, Any]

    @property
    def margin(self) -> float:
        return self.manifest.get("margin", 0.03)

    def reference(self, cell: Cell) -> Cell | None:
        """The pooled, unprotected cell on the same test sets: the same model's, if there is one."""
        pooled = [
            one
            for one in self.cells
            if one.first["setting"] == "centralized" and not one.trust and one.data == cell.data
        ]
        found = max(pooled, key=lambda one: one.model == cell.model, default=None)
        return None if cell in pooled else found


def read_study(folder: PathLike) -> StudyResults:
    runs, cells = find_runs(folder), dict[Any, Cell]()
    manifest = read_json(Path(folder, STUDY)) if Path(folder, STUDY).exists() else {}
    if manifest:
        by_folder = {run.folder: run for run in runs}
        for planned in manifest["runs"]:
            if run := by_folder.get(Path(folder, planned["folder"])):
                new = Cell(planned["label"], [], planned["axes"], planned["tuned"])
                cells.setdefault(run.folder.parent, new).runs.append(run)
    else:
        for run in runs:
            setting = repr(_config_of(run) | {"seed": None, "wandb": None})
            key = setting, run.result["data"]["checksum"]
            repeats = key in cells and run.result["seed"] in cells[key].scores()
            cells.setdefault(run.folder if repeats else key, Cell("", [])).runs.append(run)
        labels = run_labels([cell.runs[0] for cell in cells.values()], folder)
        for cell, label in zip(cells.values(), labels, strict=True):
            cell.label = label
    tried = list(cells.values())
    return StudyResults(_best_on_validation(tried), tried, manifest)


def unfinished(folder: PathLike, manifest: dict[str, Any]) -> list[str]:
    if manifest:
        return [
            f"{run['label']}, seed {run['seed']}: {run['error'] or 'not run yet'}"
            for run in manifest["runs"]
            if run["error"] or not Path(folder, run["folder"], RESULT).exists()
        ]
    return [
        path.parent.relative_to(folder).as_posix()
        for path in sorted(Path(folder).rglob(CONFIG))
        if not path.with_name(RESULT).exists() and "wandb" not in path.relative_to(folder).parts
    ]


def _config_of(run: FinishedRun) -> dict[str, Any]:
    return yaml.safe_load((run.folder / CONFIG).read_bytes())


def _best_on_validation(cells: list[Cell]) -> list[Cell]:
    rivals: dict[Any, list[Cell]] = {}
    for cell in cells:
        fixed = {axis: value for axis, value in cell.axes.items() if axis not in cell.tuned}
        key = repr((cell.label.split(", ")[0], fixed)) if cell.tuned else cell
        rivals.setdefault(key, []).append(cell)
    return [max(group, key=lambda cell: cell.mean("validation")) for group in rivals.values()]
