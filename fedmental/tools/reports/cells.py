"""A folder's runs, with the seeds and folds of one setting together in a cell."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from fedmental.config.settings import PathLike, as_list
from fedmental.errors import InputError
from fedmental.metrics.predictions import Predictions, Target
from fedmental.runs.folder import AUDIT, CONFIG, RESULT, STUDY, FinishedRun, read_json
from fedmental.runs.stored_result import Result, Scored
from fedmental.tools.reports.bootstrap import Bootstrap, Draws, mean_draws, percentile_interval
from fedmental.tools.reports.comparability import model_key, people_key, site_options
from fedmental.tools.reports.comparison import find_runs, grouped, run_name
from fedmental.tools.reports.formatting import SIMULATED, epsilon_label, epsilon_text
from fedmental.tools.reports.intervals import Interval
from fedmental.tools.reports.seeds import Seed


@dataclass(eq=False)
class Cell:
    """The runs of one setting, over all its seeds and folds.

    In a sweep, `axes` has the setting's value on each axis, and `tuned` names the axes that are
    chosen on validation. `method` is its shortest name there.
    """

    label: str
    runs: list[FinishedRun]
    axes: dict[str, Any] = field(default_factory=dict)
    tuned: list[str] = field(default_factory=list)
    method: str = ""

    @property
    def first(self) -> Result:
        """The first run's `result.json`."""
        return self.runs[0].record

    @property
    def config(self) -> dict[str, Any]:
        """The first run's stored config."""
        return self.runs[0].config

    @cached_property
    def seeds(self) -> dict[int, Seed]:
        """The runs, grouped by seed."""
        groups = grouped(self.runs, lambda run: run.record.seed)
        return {runs[0].record.seed: Seed(runs) for runs in groups}

    @property
    def folds(self) -> int | None:
        """The planned number of folds, or None without cross-validation."""
        return self.first.folds

    @property
    def missing_folds(self) -> int:
        """How many folds are missing from the seeds that have any."""
        return (self.folds or 1) * len(self.seeds) - len(self.runs)

    @property
    def constant_runs(self) -> int:
        """How many runs gave everybody the same answer."""
        return sum(seed.constant_runs for seed in self.seeds.values())

    @property
    def is_constant(self) -> bool:
        """Whether every run gave everybody the same answer."""
        return self.constant_runs == len(self.runs)

    @property
    def predictions(self) -> list[Predictions]:
        """The predictions for each seed and outcome. A person may be in several seeds."""
        return [predictions for seed in self.seeds.values() for predictions in seed.predictions]

    @property
    def targets(self) -> list[Target]:
        """What the report screens for, except in outcomes that are withheld."""
        targets = dict.fromkeys(one for own in self.predictions for one in own.targets)
        return [one for one in targets if one.outcome not in self.withheld["outcome"]]

    def predictions_on(self, outcome: str) -> list[Predictions]:
        """Return the predictions for an outcome, one for each seed that tested it."""
        return [one for one in self.predictions if one.outcome == outcome]

    @property
    def setting(self) -> str:
        """How it was trained: centralized, federated, split or prompted."""
        return self.first.setting

    @property
    def has_sites(self) -> bool:
        """Whether its people belong to sites."""
        return bool(self.first.by_site)

    @property
    def site_model(self) -> str:
        """Whose model answers at a site: joint, personal or alone."""
        return self.first.site_model or site_options(self.config)["model"]

    @property
    def is_joint(self) -> bool:
        """Whether one model answers for everybody."""
        return self.site_model == "joint"

    @property
    def site_cap(self) -> int | None:
        """The most training people that a site may have, or None."""
        return site_options(self.config)["train_people"]

    @property
    def training_cap(self) -> float:
        """The most examples that it may train on, which may be infinite."""
        return self.config["data"].get("train_samples") or math.inf

    @property
    def left_out(self) -> list[str]:
        """The sources or sites that were kept out of training."""
        return as_list(self.config["data"].get("left_out"))

    @cached_property
    def withheld(self) -> dict[str, set[str]]:
        """Each `site`, `source` and `outcome` whose scores some seed must withhold."""
        each = [seed.withheld for seed in self.seeds.values()]
        return {kind: set().union(*(own[kind] for own in each)) for kind in each[0]}

    @property
    def is_protected(self) -> bool:
        """Whether it has an epsilon, or keeps the data apart by federated or split learning."""
        return bool(self.trust) or self.setting in ("federated", "split")

    @property
    def metric(self) -> str:
        """The key of the main score: ANLS for surveys, and macro-F1 for posts."""
        return self.first.metric

    @property
    def epsilon(self) -> float | None:
        """The epsilon that its config asked for, or None."""
        return self.config["privacy"]["epsilon"]

    @property
    def is_simulated(self) -> bool:
        """Whether it has an epsilon, but seeded noise."""
        return self.first.noise == "seeded"

    @property
    def epsilon_text(self) -> str:
        """Its epsilon, as the report prints it."""
        return epsilon_text(self.epsilon, self.first.noise, "g")

    @property
    def epsilon_replace(self) -> float | None:
        """Its epsilon for one person's data replaced, which alone compares across trusts."""
        return self.first.privacy.epsilon_replace if self.first.privacy else None

    @property
    def trust(self) -> str | None:
        """Its trust model, or None if it has no epsilon."""
        return self.first.privacy.trusted_party if self.first.privacy else None

    @property
    def family(self) -> str:
        """A name for the settings that differ from this one only in epsilon."""
        parts = [one for one in self.label.split(", ") if not one.startswith(("epsilon", "trust"))]
        name = ", ".join(parts) if self.axes else self.first.name
        if self.site_model not in ("joint", *name.split()):
            name += f", {self.site_model}"
        return f"{name}, {self.trust}{SIMULATED * self.is_simulated}" if self.trust else name

    @cached_property
    def model(self) -> str:
        """A key that is equal for cells with the same model and features."""
        return model_key(self.runs[0])

    @cached_property
    def data(self) -> str:
        """A key that is equal for cells with the same test people at the same seed and fold."""
        return people_key(self.runs[0])

    def scores(self, part: Scored = "test", metric: str | None = None) -> dict[int, float]:
        """Return one score for each seed that has it. See `Seed.score`."""
        metric = metric or self.metric
        found = {number: seed.score(part, metric) for number, seed in self.seeds.items()}
        return {number: score for number, score in found.items() if score is not None}

    def mean(self, part: Scored = "test", metric: str | None = None) -> float:
        """Return a score's mean over seeds."""
        return fmean(self.scores(part, metric).values())

    @property
    def validation(self) -> float:
        """The mean validation score, or zero if none is stored, as when sites train alone."""
        return self.mean("validation") if self.scores("validation") else 0.0

    @property
    def audit(self) -> Any:
        """The stored audit, if any, with the run's kind of noise."""
        audit = self.extra(AUDIT)
        return audit and audit | {"noise": self.first.noise}

    def extra(self, name: str) -> Any:
        """Return the stored audit or explanation of the first run that has that file."""
        return next(filter(None, (run.extra(name) for run in self.runs)), None)


def simulated_mark(cells: Collection[Cell]) -> str:
    """Return what follows the word "epsilon" where it stands for all of these settings'."""
    marks = {cell.is_simulated for cell in cells if cell.trust}
    return " (some simulated)" if len(marks) > 1 else SIMULATED * any(marks)


class Cohort:
    """The cells that are tested on the same people, and one bootstrap of those people."""

    def __init__(self, cells: list[Cell]) -> None:
        self.cells = cells
        sources = cells[0].first.data.sources
        self.data_name = "synthetic data" if sources == ["synthetic"] else ", ".join(sources)
        self.name = self.data_name
        if cells[0].site_cap:
            self.name += f", with at most {cells[0].site_cap:,} training people a site"
        self._draws: dict[Seed, Draws] = {}

    @cached_property
    def bootstrap(self) -> Bootstrap:
        """The resamples of everybody whom any of these cells tested."""
        return Bootstrap(predictions for cell in self.cells for predictions in cell.predictions)

    def draws(self, seeds: Collection[Seed]) -> Draws:
        """Return each resample's mean scores over these seeds, or none without predictions."""
        if not all(seed.predictions for seed in seeds):
            return {}
        for seed in seeds:
            if seed not in self._draws:
                self._draws[seed] = self.bootstrap.draws(seed.predictions)
        return mean_draws([self._draws[seed] for seed in seeds])

    def interval(self, cell: Cell, score: str | Target | None = None) -> Interval | None:
        """Return the 95% interval over people for a score, or for a target's AUROC."""
        return percentile_interval(self.draws(cell.seeds.values()).get(score or cell.metric))

    def is_near_chance(self, cell: Cell) -> bool:
        """Whether guessing could give a cell's macro recall.

        Macro-F1 is not used, since it rewards random answers over a constant one.
        """
        if cell.is_constant:
            return True
        interval = self.interval(cell, "above_chance")
        return interval is not None and interval[0] < 1e-9


@dataclass(frozen=True)
class StudyResults:
    """The finished runs in a folder, by setting.

    `tried` has every setting, and `cells` leaves out those of a tuned axis that lost on validation.
    `manifest` is a sweep's plan, and is empty for any other folder.
    """

    cells: list[Cell]
    tried: list[Cell]
    manifest: dict[str, Any]

    @property
    def results(self) -> list[Result]:
        """The result of every run that is shown."""
        return [run.record for cell in self.cells for run in cell.runs]

    @property
    def margin(self) -> float:
        """The largest difference in score that still counts as equivalent."""
        return self.manifest.get("margin", 0.03)

    @cached_property
    def cohorts(self) -> list[Cohort]:
        """The cells, grouped by their test people."""
        return [Cohort(cells) for cells in grouped(self.cells, lambda cell: cell.data)]

    def cohort(self, cell: Cell) -> Cohort:
        """Return the cohort that a cell is in."""
        return next(cohort for cohort in self.cohorts if cohort.cells[0].data == cell.data)

    def without(self, cells: Collection[Cell]) -> "StudyResults":
        """Return the study with these cells left out."""
        if not cells:
            return self
        kept = [cell for cell in self.cells if cell not in cells]
        tried = [cell for cell in self.tried if cell not in cells]
        return StudyResults(kept, tried, self.manifest)


def read_study(folder: PathLike) -> StudyResults:
    """Read every finished run under a folder, and group the runs by setting."""
    runs = [run for run in find_runs(folder) if run.record.is_scored]
    if not runs:
        raise InputError(
            f"{folder}: no site let its people be scored, so there is nothing to report. Score the "
            "model on people of your own with `fedmental evaluate`."
        )
    manifest = read_json(Path(folder, STUDY)) if Path(folder, STUDY).exists() else {}
    tried = _as_planned(runs, folder, manifest) if manifest else _by_config(runs, folder)
    for cell in tried:
        cell.label = epsilon_label(cell.label, cell.first.noise)
    return StudyResults(_best_on_validation(tried), tried, manifest)


def _as_planned(runs: list[FinishedRun], folder: PathLike, manifest: dict[str, Any]) -> list[Cell]:
    by_folder = {run.folder: run for run in runs}
    cells: dict[Path, Cell] = {}
    for planned in manifest["runs"]:
        run = by_folder.get(Path(folder, planned["folder"]))
        if run:
            new = Cell(
                planned["label"], [], planned["axes"], planned["tuned"], planned.get("method", "")
            )
            cells.setdefault(run.folder.parent, new).runs.append(run)
    return list(cells.values())


def _by_config(runs: list[FinishedRun], folder: PathLike) -> list[Cell]:
    """Group runs whose configs differ only in seed and fold.

    A run that repeats another's seed and fold tests no new people, so it gets a cell of its own.
    """
    groups: dict[Any, list[FinishedRun]] = {}
    seen = set()
    for run in runs:
        data = run.config["data"] | {"fold": None}
        config = run.config | {"seed": None, "wandb": None, "data": data}
        setting = (repr(config), run.record.data.checksum)
        place = (setting, run.record.seed, run.record.fold)
        groups.setdefault(run.folder if place in seen else setting, []).append(run)
        seen.add(place)
    names = [own[0].record.name for own in groups.values()]
    cells = list(map(Cell, names, groups.values()))
    for cell in cells:
        if names.count(cell.label) > 1:
            cell.label += f" ({cell.runs[0].folder.relative_to(folder).as_posix()})"
    return cells


def unfinished(folder: PathLike, manifest: dict[str, Any]) -> list[str]:
    """Name the runs that failed, were interrupted or have not started."""
    if manifest:
        return [
            f"{run_name(run)}: {run['error'] or 'not run yet'}"
            for run in manifest["runs"]
            if run["error"] or not Path(folder, run["folder"], RESULT).exists()
        ]
    return [
        path.parent.relative_to(folder).as_posix()
        for path in sorted(Path(folder).rglob(CONFIG))
        if not path.with_name(RESULT).exists() and "wandb" not in path.relative_to(folder).parts
    ]


def _best_on_validation(cells: list[Cell]) -> list[Cell]:
    def job(cell: Cell) -> object:
        fixed = {axis: value for axis, value in cell.axes.items() if axis not in cell.tuned}
        sites = (cell.site_model, cell.site_cap, cell.left_out if cell.has_sites else None)
        return (cell.label.split(", ")[0], fixed, sites) if cell.tuned else id(cell)

    return [max(rivals, key=lambda cell: cell.validation) for rivals in grouped(cells, job)]
