"""`fedmental describe` and `fedmental regress`, on files here or across deployed sites."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedmental.config.parsing import Overrides, as_arguments, dump_config, load_config
from fedmental.config.settings import Config, PathLike, Paths, as_list
from fedmental.data.corpus import Notes
from fedmental.data.files import as_paths
from fedmental.data.surveys.schema import dump_schema
from fedmental.errors import InputError
from fedmental.privacy.mechanism import mechanism_of
from fedmental.runs.folder import CONFIG, SCHEMAS, check_unused
from fedmental.system.writing import write_folder
from fedmental.tools.statistics.analysis import require_covered, run_analysis
from fedmental.tools.statistics.output import files_of, record_of
from fedmental.tools.statistics.reading import read_everybody
from fedmental.tools.statistics.request import Request

log = logging.getLogger(__name__)

_DEFAULTS = {
    "privacy.epsilon": None,
    "federation.max_failed_share": 0,
    "aggregation.dropout_share": 0,
}
_TAKEN = (
    "--seed",
    "--data.",
    "--privacy.",
    "--aggregation.secure",
    "--aggregation.colluding_nodes",
    "--sites.names",
    "--federation.nodes",
)
_IDLE = (
    *(
        f"--data.{name}"
        for name in ("train_samples", "validation_samples", "test_samples", "fold", "left_out")
    ),
    *(
        f"--data.{name}"
        for name in ("split", "test_sets", "outcomes", "hide_", "group_column", "partition", "path")
    ),
    *("--privacy.clip_norm", "--privacy.mechanism", "--privacy.noise_decay", "--wandb."),
)


def describe(
    path: Paths = (),
    overrides: Overrides = (),
    *,
    out: PathLike,
    by: str | None = None,
    coordinator: PathLike | None = None,
    listen: str = "127.0.0.1",
    timeout: float = 600,
) -> dict[str, Any]:
    """Write each answer's share, each number's mean and what is missing into `out`, with intervals.

    `by` is a column, or `site`. `overrides` are `--seed`, `--data.*` and `--privacy.*`. With
    `coordinator`, a folder from `deploy`, the data is at the sites and there is no `path`. Returns
    what `analysis.json` holds, whose `rows` are those of `table.csv`.
    """
    return _analyse(Request("describe", by=by), path, overrides, out, coordinator, listen, timeout)


def regress(
    path: Paths = (),
    overrides: Overrides = (),
    *,
    outcome: str,
    predictors: Sequence[str] | str,
    out: PathLike,
    coordinator: PathLike | None = None,
    listen: str = "127.0.0.1",
    timeout: float = 600,
) -> dict[str, Any]:
    """Write a regression's coefficients into `out`, with intervals.

    It is logistic for an `outcome` with two answers, and linear for a number or a scale's total.
    `--data.at_risk` names the answer whose odds are modelled, and `site=north` a reference answer.
    The other arguments and the result are as for `describe`, with `coefficients.csv` as the table.
    """
    names = as_paths(predictors) if isinstance(predictors, str) else list(predictors)
    request = Request("regress", outcome=outcome, predictors=[name for name in names if name])
    return _analyse(request, path, overrides, out, coordinator, listen, timeout)


def _analyse(
    request: Request,
    path: Paths,
    overrides: Overrides,
    out: PathLike,
    coordinator: PathLike | None,
    listen: str,
    timeout: float,
) -> dict[str, Any]:
    paths = as_paths(path)
    if bool(paths) == bool(coordinator):
        raise InputError("Give either a PATH, or --coordinator for data that is at sites.")
    check_unused(out)
    config = _config(paths, as_arguments(overrides))
    if request.outcome:  # It names answers to this outcome, which need be none of a schema's.
        request = replace(request, at_risk=as_list(config.data.at_risk))
    elif config.data.at_risk:
        log.warning("Warning: --data.at_risk does nothing here: every answer is described.")
    config = replace(config, data=replace(config.data, at_risk=None))
    stored = {}
    if coordinator:
        from fedmental.tools.deployment.coordinator.tables import analyse_at_sites  # Slow.

        analysis, privacy, notes, warnings = analyse_at_sites(
            request, config, Path(coordinator), Path(out).name, listen, timeout
        )
    else:
        with _each_note_once():
            read = read_everybody(config, request)
            read.surveys.notes.log()
        require_covered(config, read.facts, read.caveats)
        analysis = read.request.analysis(read.layout, config.privacy.epsilon is not None)
        privacy = run_analysis(analysis, read.people, config)
        notes, warnings = read.notes, read.warnings
        privacy = privacy and privacy | {"unit": read.facts.unit}
        stored[CONFIG] = dump_config(config).encode()
        # A schema that was drafted here lists withheld answers too.
        for number, schema in enumerate(
            read.facts.schemas if privacy or config.data.schema else (), 1
        ):
            stored[f"{SCHEMAS}/{number:03d}.yaml"] = dump_schema(schema).encode()
    record = record_of(
        request,
        analysis.findings(),
        privacy and mechanism_of(config).public_ledger(privacy),
        notes,
        warnings,
    )
    write_folder(Path(out), files_of(record) | stored)
    for warning in record["warnings"]:
        log.warning("Warning: %s", warning)
    return record


@contextmanager
def _each_note_once() -> Iterator[None]:
    """Drafting a schema reads the files too, and would log the same notes."""
    logger, said = logging.getLogger(Notes.__module__), Counter[str]()

    def is_new(record: logging.LogRecord) -> bool:
        said[record.getMessage()] += 1
        return said[record.getMessage()] == 1

    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)


def _config(paths: list[str], given: list[str]) -> Config:
    """Load the options as a private survey run's, but with no epsilon unless one is given."""
    kept: list[str] = []
    is_idle = False
    for argument in given:
        if argument.startswith("--"):
            option = argument.partition("=")[0]
            is_idle = option.startswith(_IDLE)
            if is_idle:
                log.warning(
                    "Warning: %s does nothing here: everybody is used, and no model is trained.",
                    option,
                )
            elif not option.startswith(_TAKEN):
                raise InputError(
                    f"{option}: a table or a regression takes --seed, --data.* and --privacy.*. "
                    "Leave it out."
                )
        if not is_idle:
            kept.append(argument)
    return load_config(
        "surveys/dp", [*as_arguments(_DEFAULTS | {"data.path": paths or None}), *kept]
    )
