"""A folder's runs, with the seeds and folds of one setting together in a cell."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from fedmental.config.files import read_options
from fedmental.config.settings import PathLike, as_list
from fedmental.reports.bootstrap import Bootstrap, Draws, mean_draws, percentile_interval
from fedmental.reports.comparability import model_key, people_key, site_options
from fedmental.reports.comparison import find_runs, run_labels, trust_of
from fedmental.reports.intervals import Interval
from fedmental.reports.predictions import LEAST_PEOPLE, Answers, Target, count_people, pooled
from fedmental.reports.seeds import Seed
from fedmental.runs.folder import CONFIG, RESULT, STUDY, FinishedRun, read_json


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
    def seeds(self) -> dict[int, Seed]:
        seeds: dict[int, Seed] = {}
        for run in self.runs:
            seeds.setdefault(run.result["seed"], Seed([])).runs.append(run)
        return seeds

    @property
    def folds(self) -> int | None:
        return self.first.get("folds")

    @property
    def missing_folds(self) -> int:
        """Of the seeds that have any."""
        return (self.folds or 1) * len(self.seeds) - len(self.runs)

    @property
    def constant_runs(self) -> int:
        return sum(seed.constant_runs for seed in self.seeds.values())

    @property
    def is_constant(self) -> bool:
        return self.constant_runs == len(self.runs)

    @property
    def answers(self) -> list[Answers]:
        """Every seed's, so a person may be in several."""
        return [answers for seed in self.seeds.values() for answers in seed.answers]

    def pooled_answers(self) -> list[Answers]:
        return pooled(self.answers)

    @property
    def targets(self) -> list[Target]:
        shown = [answers for answers in self.answers if answers.outcome not in self.withheld]
        return list(dict.fromkeys(one for answers in shown for one in answers.targets))

    def answers_on(self, target: Target) -> list[Answers]:
        """One for each seed that tested the outcome."""
        return [answers for answers in self.answers if answers.outcome == target.outcome]

    @property
    def setting(self) -> str:
        return self.first["setting"]

    @property
    def has_sites(self) -> bool:
        return bool(self.first.get("by_site"))

    @property
    def site_model(self) -> str:
        return self.first.get("site_model") or site_options(self.config)["model"]

    @property
    def is_joint(self) -> bool:
        """One model for everybody. An alone run is centralized, but pools nothing."""
        return self.site_model == "joint"

    @property
    def site_cap(self) -> int | None:
        return site_options(self.config)["train_people"]

    @property
    def left_out(self) -> list[str]:
        return as_list(self.config["data"].get("left_out"))

    @cached_property
    def withheld(self) -> set[str]:
        """Sources and outcomes whose scores would be those of one small site."""
        sites_of: dict[str, set[str]] = {}
        large = set()
        for seed in self.seeds.values():
            for site, tested in seed.by_site.items():
                if count_people(tested) >= LEAST_PEOPLE:
                    large.add(site)
                for answers in tested:
                    for part in {answers.outcome, *answers.columns.get("source", ())}:
                        sites_of.setdefault(part, set()).add(site)
        return {part for part, sites in sites_of.items() if len(sites) == 1 and not sites & large}

    @property
    def is_protected(self) -> bool:
        return bool(self.trust) or self.setting in ("federated", "split")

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
        return self.first["privacy"] and trust_of(self.first["privacy"])

    @property
    def family(self) -> str:
        """What stays the same along a privacy-utility curve."""
        parts = [one for one in self.label.split(", ") if not one.startswith(("epsilon", "trust"))]
        name = ", ".join(parts) if self.axes else self.first["name"]
        if self.site_model not in ("joint", *name.split()):
            name += f", {self.site_model}"
        return f"{name}, {self.trust}" if self.trust else name

    @cached_property
    def model(self) -> str:
        """Cells with the same value here have the same model and features."""
        return model_key(self.runs[0], self.config)

    @cached_property
    def data(self) -> str:
        """Cells with the same value here have the same test set at the same seed and fold."""
        return people_key(self.runs[0], self.config)

    def scores(self, part: str = "test", metric: str | None = None) -> dict[int, float]:
        """By seed. Test scores are of a seed's folds together, and others are means over them."""
        metric = metric or self.metric
        found = {number: seed.score(part, metric) for number, seed in self.seeds.items()}
        return {number: score for number, score in found.items() if score is not None}

    def mean(self, part: str = "test", metric: str | None = None) -> float:
        return fmean(self.scores(part, metric).values())

    @property
    def validation(self) -> float:
        """What runs are chosen by. Zero where none is stored, as when sites train alone."""
        return self.mean("validation") if self.scores("validation") else 0.0

    def extra(self, name: str) -> Any:
        return next(filter(None, (run.extra(name) for run in self.runs)), None)


class Cohort:
    """The cells that are tested on the same people, and one bootstrap of those people."""

    def __init__(self, cells: list[Cell]) -> None:
        self.cells = cells
        sources = cells[0].first["data"]["sources"]
        self.data_name = "synthetic data" if sources == ["synthetic"] else ", ".join(sources)
        self.name = self.data_name
        if cells[0].site_cap:
            self.name += f", with at most {cells[0].site_cap:,} training people a site"
        self._draws: dict[Seed, Draws] = {}

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(answers for cell in self.cells for answers in cell.answers)

    def draws(self, seeds: Collection[Seed]) -> Draws:
        """Of the mean over these seeds. Empty where no person's answers are stored."""
        if not all(seed.answers for seed in seeds):
            return {}
        for seed in seeds:
            if seed not in self._draws:
                self._draws[seed] = self.bootstrap.draws(seed.answers)
        return mean_draws([self._draws[seed] for seed in seeds])

    def interval(self, cell: Cell, score: str | Target | None = None) -> Interval | None:
        return percentile_interval(self.draws(cell.seeds.values()).get(score or cell.metric))

    def is_near_chance(self, cell: Cell) -> bool:
        """Whether guessing could give its macro recall. Macro-F1 would reward a coin's answers."""
        if cell.is_constant:
            return True
        interval = self.interval(cell, "above_chance")
        return interval is not None and interval[0] < 1e-9


@dataclass(frozen=True)
class StudyResults:
    """`cells` leaves out settings of a tuned axis that lost on validation; `tried` has them."""

    cells: list[Cell]
    tried: list[Cell]
    manifest: dict[str, Any]

    @property
    def margin(self) -> float:
        return self.manifest.get("margin", 0.03)

    @cached_property
    def cohorts(self) -> list[Cohort]:
        groups: dict[str, list[Cell]] = {}
        for cell in self.cells:
            groups.setdefault(cell.data, []).append(cell)
        return [Cohort(cells) for cells in groups.values()]

    def cohort(self, cell: Cell) -> Cohort:
        return next(cohort for cohort in self.cohorts if cohort.cells[0].data == cell.data)

    def without(self, cells: Collection[Cell]) -> "StudyResults":
        if not cells:
            return self
        kept = [cell for cell in self.cells if cell not in cells]
        tried = [cell for cell in self.tried if cell not in cells]
        return StudyResults(kept, tried, self.manifest)


def read_study(folder: PathLike) -> StudyResults:
    runs = find_runs(folder)
    manifest = read_json(Path(folder, STUDY)) if Path(folder, STUDY).exists() else {}
    tried = _as_planned(runs, folder, manifest) if manifest else _by_config(runs, folder)
    return StudyResults(_best_on_validation(tried), tried, manifest)


def _as_planned(runs: list[FinishedRun], folder: PathLike, manifest: dict[str, Any]) -> list[Cell]:
    by_folder = {run.folder: run for run in runs}
    cells: dict[Path, Cell] = {}
    for planned in manifest["runs"]:
        run = by_folder.get(Path(folder, planned["folder"]))
        if run:
            new = Cell(planned["label"], [], planned["axes"], planned["tuned"])
            cells.setdefault(run.folder.parent, new).runs.append(run)
    return list(cells.values())


def _by_config(runs: list[FinishedRun], folder: PathLike) -> list[Cell]:
    """A run that repeats another's seed and fold is no new evidence, and stands apart."""
    cells: dict[Any, Cell] = {}
    seen = set()
    for run in runs:
        config = _config_of(run)
        config |= {"seed": None, "wandb": None, "data": config["data"] | {"fold": None}}
        setting = (repr(config), run.result["data"]["checksum"])
        place = (setting, run.result["seed"], run.result.get("fold"))
        cells.setdefault(run.folder if place in seen else setting, Cell("", [])).runs.append(run)
        seen.add(place)
    labels = run_labels([cell.runs[0] for cell in cells.values()], folder)
    for cell, label in zip(cells.values(), labels, strict=True):
        cell.label = label
    return list(cells.values())


def unfinished(folder: PathLike, manifest: dict[str, Any]) -> list[str]:
    if manifest:
        return [
            f"{_planned_name(run)}: {run['error'] or 'not run yet'}"
            for run in manifest["runs"]
            if run["error"] or not Path(folder, run["folder"], RESULT).exists()
        ]
    return [
        path.parent.relative_to(folder).as_posix()
        for path in sorted(Path(folder).rglob(CONFIG))
        if not path.with_name(RESULT).exists() and "wandb" not in path.relative_to(folder).parts
    ]


def _planned_name(run: dict[str, Any]) -> str:
    fold = "" if run.get("fold") is None else f", fold {run['fold']}"
    return f"{run['label']}, seed {run['seed']}{fold}"


def _config_of(run: FinishedRun) -> dict[str, Any]:
    return read_options(run.folder / CONFIG)


def _best_on_validation(cells: list[Cell]) -> list[Cell]:
    rivals: dict[Any, list[Cell]] = {}
    for cell in cells:
        fixed = {axis: value for axis, value in cell.axes.items() if axis not in cell.tuned}
        job = (cell.site_model, cell.site_cap, cell.left_out if cell.has_sites else None)
        key = repr((cell.label.split(", ")[0], fixed, job)) if cell.tuned else cell
        rivals.setdefault(key, []).append(cell)
    return [max(group, key=lambda cell: cell.validation) for group in rivals.values()]
