"""`fedmental sweep`: run every setting of a study with every seed and fold, and report."""

import hashlib
import json
import logging
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from tqdm import tqdm

from fedmental.config.alone import as_run
from fedmental.config.parsing import Overrides, as_arguments, changed_options, load_config
from fedmental.config.settings import CONFIG_FORMAT, Config, PathLike, as_list
from fedmental.data import corpus
from fedmental.data.files import content_digest, with_tables_saved
from fedmental.errors import InputError
from fedmental.privacy.mechanism import mechanism_of
from fedmental.runs import folder as run_folder
from fedmental.runs.folder import RESULT, STUDY
from fedmental.runs.migration import migrated_sweep
from fedmental.system.cache import sharing
from fedmental.tools.reports.comparison import run_name
from fedmental.tools.reports.page import report
from fedmental.tools.reports.totals import total_spent
from fedmental.tools.studies.by_data import suited_to_data
from fedmental.tools.studies.cluster import check_address, on_cluster
from fedmental.tools.studies.inputs import input_checksums
from fedmental.tools.studies.jobs import Job, Outcomes, in_this_process, threads_for
from fedmental.tools.studies.methods import baselines, method_name, places
from fedmental.tools.studies.processes import in_processes
from fedmental.tools.studies.study_file import MAX_RUNS, Point, Study, load_study, points_of

log = logging.getLogger(__name__)


def sweep(
    study: PathLike,
    overrides: Overrides = (),
    *,
    out: PathLike | None = None,
    dry_run: bool = False,
    workers: int = 1,
    ray_address: str | None = None,
) -> dict[str, Any]:
    """Run a study, write its report, and return the `runs` and the `report`'s path.

    Each run has a `label`, `seed`, `fold`, `folder` and `error`. `overrides` apply to every run.
    Finished runs in `out` are skipped, and others resumed. `total_spent` has the most that one
    person can have spent over all the private runs.

    `dry_run` trains nothing, and gives each run the `error` that would refuse it.

    `workers` runs go at once: in processes here, or on the Ray cluster at `ray_address`
    (HOST:PORT). Neither changes a result.
    """
    if isinstance(workers, bool) or not isinstance(workers, int) or workers < 1:
        raise InputError(f"--workers is {workers!r}. Give a whole number, 1 or more.")
    plan, path = load_study(study)
    given = as_arguments(with_tables_saved(overrides))
    if any(re.match("--seed(=|$)", argument) for argument in given):
        raise InputError("--seed: a study has its own. Change `seeds` in a copy of its file.")
    points = {
        _folder_name(point): point for point in suited_to_data(points_of(plan, path.parent), given)
    }
    configs = {name: _config(point, given, path.stem) for name, point in points.items()}
    if len(plan.seeds) * sum(len(_folds(config)) for config in configs.values()) > MAX_RUNS:
        raise InputError(f"{path}: its folds make over {MAX_RUNS:,} runs. Lower --data.folds.")
    settings = list(points.values())
    methods = {name: method_name(point, settings) for name, point in points.items()}
    against = baselines(plan.baseline, settings, path)
    runs = [
        _run_entry(name, point, seed, fold) | {"method": methods[name]}
        for seed in dict.fromkeys(plan.seeds)
        for name, point in points.items()
        for fold in _folds(configs[name])
    ]
    if dry_run:
        _note_refusals(runs, configs)
        return {"runs": runs, "report": None}

    if not (valid := [one for one in configs.values() if isinstance(one, Config)]):
        raise next(one for one in configs.values() if isinstance(one, InputError))
    if ray_address is not None:
        check_address(ray_address)
    names = sorted({path for config in valid for path in as_list(config.data.path)})
    paths = list(map(Path, names))
    data = content_digest(paths)
    folder = _sweep_folder(out, path.stem, repr((given, data)))
    manifest = {"format": 1, "name": path.stem, "margin": plan.margin, "data": data, "runs": runs}
    manifest |= {"config_format": CONFIG_FORMAT, "baselines": against}
    manifest["command"] = shlex.join(["fedmental", "sweep", os.fspath(study), *given])
    try:
        with FileLock(folder / ".lock", timeout=0):
            is_begun = (folder / STUDY).exists()
            begun = migrated_sweep(run_folder.read_json(folder / STUDY)) if is_begun else {}
            manifest["keeps_stored_configs"] = begun.get("keeps_stored_configs", False)
            for name, point in points.items() if manifest["keeps_stored_configs"] else ():
                for stored in sorted((folder / name).glob(f"seed-*/{run_folder.CONFIG}"))[:1]:
                    configs[name] = _config(point, given, path.stem, stored)
            _check_same_study(folder, begun.get("data", data) == data, configs)
            manifest["inputs"] = _same_inputs(folder, begun.get("inputs", {}), configs)
            run_folder.write_json(folder / STUDY, manifest)
            jobs = _jobs_left(folder, runs, configs, plan)
            if jobs and ray_address is not None:
                outcomes = on_cluster(jobs, workers, ray_address, folder, paths)
            elif jobs and workers > 1:
                outcomes = in_processes(jobs, workers)
            else:
                outcomes = in_this_process(jobs)
            _collect_outcomes(outcomes, folder, runs, len(jobs))
            finished = [folder / run["folder"] for run in runs]
            results = [
                run_folder.read_run(one, reads_weights=False).record
                for one in finished
                if (one / RESULT).exists()
            ]
            manifest["total_spent"] = total_spent(results)
            run_folder.write_json(folder / STUDY, manifest)
    except Timeout as error:
        raise InputError(f"{folder}: another sweep is running there. Change --out.") from error
    if not results:
        raise InputError(f"Every run failed. The first: {runs[0]['error']}")

    from fedmental.tools.studies.tracking import log_summary

    page = report(folder)
    log_summary(folder, valid[0].wandb)
    return {"runs": runs, "report": page, "total_spent": manifest["total_spent"]}


def _folds(config: Config | InputError) -> list[int | None]:
    """List the folds to run, or `[None]` without cross-validation."""
    if isinstance(config, InputError) or config.data.folds is None:
        return [None]
    return list(range(config.data.folds)) if config.data.fold is None else [config.data.fold]


def _run_entry(name: str, point: Point, seed: int, fold: int | None) -> dict[str, Any]:
    """Return one run's entry in `study.json`."""
    suffix = "" if fold is None else f"-fold-{fold}"
    return {
        "label": _label(point),
        "seed": seed,
        "fold": fold,
        "folder": f"{name}/seed-{seed}{suffix}",
        "error": None,
        "axes": point.axes | point.apart,
        "tuned": point.tuned,
    }


def _with_seed_and_fold(config: Config, seed: int, fold: int | None) -> Config:
    return replace(config, seed=seed, data=replace(config.data, fold=fold))


def _label(point: Point) -> str:
    return ", ".join([point.config_name, *places(point.axes | point.apart)])


def _folder_name(point: Point) -> str:
    label = _label(replace(point, apart={}))  # So that a new block renames no other's folder.
    key = json.dumps([label, point.options], sort_keys=True, default=str)
    words = re.sub(r"[^a-z0-9.]+", "-", label.lower())[:80].strip("-.")
    return f"{words}-{hashlib.sha256(key.encode()).hexdigest()[:6]}"


def _config(
    point: Point, given: list[str], group: str, stored: Path | None = None
) -> Config | InputError:
    """Load a point's config, or a `stored` one. An InputError is returned, to fail its runs."""
    own = {"wandb.group": group, "name": _label(point)} | point.options
    try:
        return as_run(
            mechanism_of(load_config(stored or point.config, as_arguments(own) + given)).config
        )
    except InputError as error:
        return error


def _sweep_folder(out: PathLike | None, name: str, key: str) -> Path:
    """Create the sweep's folder, or reuse it if the sweep was started there before.

    Without `out`, the same command finds the same folder again.
    """
    folder = Path(out or f"runs/{name}-{hashlib.sha256(key.encode()).hexdigest()[:8]}").absolute()
    started = (folder / STUDY).exists() or (folder / ".lock").exists()
    return folder if started else run_folder.new_folder(folder, name)


def _check_same_study(folder: Path, has_same_data: bool, configs: dict[str, Any]) -> None:
    """Raise InputError if the folder holds a sweep with other data or options."""
    changed = InputError(f"{folder}: holds a sweep with other data or options. Change --out.")
    if not has_same_data:
        raise changed
    for name, config in configs.items():
        for finished in sorted((folder / name).glob(f"seed-*/{RESULT}"))[:1]:
            stored = load_config(finished.with_name(run_folder.CONFIG))
            if not isinstance(config, Config):
                raise changed
            stored = _with_seed_and_fold(stored, config.seed, config.data.fold)
            if changed_options(stored, config):
                raise changed


def _same_inputs(folder: Path, inputs: dict[str, Any], configs: dict[str, Any]) -> dict[str, Any]:
    """Return an earlier start's `inputs`, with each setting's `input_checksums`.

    Raises InputError if one with results has changed.
    """
    for name, config in configs.items():
        if not isinstance(config, Config):
            continue
        before, inputs[name] = inputs.get(name, {}), input_checksums(config)
        edited = [path for path, own in inputs[name].items() if before.get(path, own) != own]
        if edited and any((folder / name).glob(f"seed-*/{RESULT}")):
            raise InputError(
                f"{edited[0]}: has changed since the sweep in {folder} ran with it. Restore it, or "
                "change --out."
            )
    return inputs


def _note_refusals(runs: list[dict[str, Any]], configs: dict[str, Any]) -> None:
    """Give each run the `error` with which its setting's first run would be refused."""
    from fedmental.runs.run import check

    errors: dict[str, str | None] = {}
    with sharing(), _notes_on_data_once():
        for run in runs:
            name = Path(run["folder"]).parent.name
            if name not in errors:
                try:
                    if isinstance(configs[name], InputError):
                        raise configs[name]
                    check(_with_seed_and_fold(configs[name], run["seed"], run["fold"]))
                    errors[name] = None
                except InputError as error:
                    errors[name] = str(error)
            run["error"] = errors[name]


def _jobs_left(
    folder: Path, runs: list[dict[str, Any]], configs: dict[str, Any], plan: Study
) -> list[Job]:
    """Return a job for each unfinished run. A run whose config was refused is marked as failed."""
    jobs = []
    for run in runs:
        out = folder / run["folder"]
        config = configs[out.parent.name]
        if isinstance(config, InputError):
            _fail(run, str(config))
            continue
        is_first = run["seed"] == plan.seeds[0] and run["fold"] == _folds(config)[0]
        is_examined = is_first and config.trains_a_joint_model
        job = Job(
            _with_seed_and_fold(config, run["seed"], run["fold"]),
            out,
            threads_for(config),
            audit=plan.audit and is_examined,
            explain=plan.explain and is_examined and config.task == "posts",
        )
        if not job.is_done:
            jobs.append(job)
    return jobs


def _collect_outcomes(
    outcomes: Outcomes, folder: Path, runs: list[dict[str, Any]], left: int
) -> None:
    """Show the jobs' progress and logs, and note each failure in its run."""
    run_at = {folder / run["folder"]: run for run in runs}
    done = len(runs) - left
    with (
        _notes_on_data_once(),
        tqdm(desc="Study", total=len(runs), initial=done, unit="run", smoothing=0) as bar,
        closing(outcomes),
    ):
        for job, outcome in outcomes:
            for record in outcome.records:
                logging.getLogger(record.name).handle(record)
            if outcome.os_error is not None:
                raise outcome.os_error
            if outcome.error is not None:
                _fail(run_at[job.out], outcome.error)
            bar.update()


def _fail(run: dict[str, Any], error: str) -> None:
    run["error"] = error
    log.error("%s, failed: %s", run_name(run), error)


@contextmanager
def _notes_on_data_once() -> Iterator[None]:
    """Log each note on the data once, although every run repeats it."""
    said: Counter[str] = Counter()

    def is_new(record: logging.LogRecord) -> bool:
        said[record.getMessage()] += 1
        return said[record.getMessage()] == 1

    corpus.log.addFilter(is_new)
    try:
        yield
    finally:
        corpus.log.removeFilter(is_new)
