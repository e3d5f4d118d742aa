"""Open a run or an export, to answer for the people in another file."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedmental.config.parsing import Overrides, as_arguments
from fedmental.config.sections import require
from fedmental.config.settings import PathLike
from fedmental.data.surveys.schema import load_schema
from fedmental.errors import InputError
from fedmental.features.posts import feature_arguments
from fedmental.features.surveys import survey_featuriser
from fedmental.runs.folder import read_run, schema_files
from fedmental.runs.stored_model import StoredModel, stored_config
from fedmental.system.hardware import warn_of_slow_bfloat16
from fedmental.tools.exports.layout import (
    MANIFEST,
    QUESTIONNAIRE,
    decisions_of,
    exported_decisions,
    read_manifest,
)
from fedmental.tools.inference.respondents import SurveyReader
from fedmental.tools.inference.users import PostsReader

log = logging.getLogger(__name__)


# These described the training file or machine, and not the model.
_AFRESH = {
    "data.sheet": None,
    "data.day_first": None,
    "data.encoding": "utf-8-sig",
    "data.schema": None,
    "data.surveys": None,
    "data.split_keys": None,
    "data.group_column": None,
    "data.left_out": None,
    "data.site_column": None,
    "data.same_people": None,
    "trainer.device": "cpu",
    "trainer.processes": 1,
}


def load(folder: PathLike, overrides: Overrides = (), *, site: str | None = None) -> Any:
    """Return the trained LightningModule of a run or an export, in evaluation mode.

    `site` names a site whose own model is wanted. The module gives plain logits, without the
    run's calibration or threshold, which `predict` applies.
    """
    stored = open_model(folder, overrides, None, site, fits_decisions=True)
    config = stored.config
    if config.task == "posts":
        arguments = feature_arguments(config) | {"num_classes": len(stored.classes)}
    else:
        schemas = list(map(load_schema, schema_files(stored.folder)))
        arguments = survey_featuriser(schemas, [], config)([]).model_arguments
    return stored.model(arguments).eval()


def open_model(
    folder: PathLike,
    overrides: Overrides,
    threshold: float | None,
    site: str | None = None,
    fits_decisions: bool = False,
) -> StoredModel:
    """Open a run or an export, with the options that describe the new file."""
    require(threshold is None or 0 < threshold < 1, "threshold", threshold, "in (0, 1)")
    given = as_arguments(overrides)
    if is_given("decision", given) and not fits_decisions:
        log.warning(
            "Warning: --decision.* acts in training and in `recalibrate`. Give --threshold."
        )
    own = {"data.schema": path} if (path := Path(folder, QUESTIONNAIRE)).is_file() else {}
    targets = ("decision.specificity", "decision.sensitivity")
    is_aimed = any(is_given(target, given) for target in targets)  # It replaces the run's target.
    arguments = as_arguments(_AFRESH | own | dict.fromkeys(targets if is_aimed else ())) + given
    if Path(folder, MANIFEST).is_file():
        require(site is None, "site", site, "left out for an export, which holds one model")
        stored = _open_export(Path(folder), arguments, threshold is None and not fits_decisions)
    else:
        stored = _open_run(folder, arguments, site)
    warn_of_slow_bfloat16(stored.config)
    return replace(stored, threshold=threshold, is_being_recalibrated=fits_decisions)


def reader_of(stored: StoredModel, given: Sequence[str] = ()) -> PostsReader | SurveyReader:
    """Return what reads and featurises new files for this model, under the `given` arguments."""
    if stored.config.task == "surveys":
        if not is_given("data.at_risk", given):  # The stored schemas hold the training file's.
            data = replace(stored.config.data, at_risk=None)
            stored = replace(stored, config=replace(stored.config, data=data))
        return SurveyReader(stored)
    return PostsReader(stored, is_given("data.at_risk", given))


def undecided_warnings(reader: PostsReader | SurveyReader) -> list[str]:
    """Say which of the outcomes that a reader has answered got no class, and why."""
    return [
        f"{outcome or 'This file'} gets scores and no class, since {cause}. For classes, run "
        "`fedmental recalibrate` on labelled people, or give a --threshold."
        for outcome, cause in reader.undecided.items()
    ]


def is_given(option: str, arguments: Sequence[str]) -> bool:
    """Whether the arguments set this option, or a part of it."""
    pattern = rf"--{re.escape(option)}($|[=.+])"
    spellings = [*arguments, *(one.replace(".init_args.", ".", 1) for one in arguments)]
    return any(re.match(pattern, argument) for argument in spellings)


def _open_run(folder: PathLike, arguments: list[str], site: str | None) -> StoredModel:
    run = read_run(folder)
    own = run.site_folder(site)
    if own is None and run.record.site_model == "personal":
        log.warning("This is the joint model. For a site's personal one, give --site.")
    config, record = stored_config(folder, arguments), run.record
    decisions = decisions_of(run, own)
    return StoredModel(
        run.folder, config, record.classes, record.at_risk, decisions, run, site_folder=own
    )


def _open_export(folder: Path, arguments: list[str], warns: bool) -> StoredModel:
    manifest = read_manifest(folder)
    for option in manifest.needs:
        if not is_given(option, arguments):
            raise InputError(
                f"{folder}: its model was built on a local file or folder, which an export does "
                f"not name. Get a copy from whoever trained it, and give it as --{option}."
            )
    config = stored_config(folder, arguments)
    if manifest.survey and not config.data.surveys:
        config = replace(config, data=replace(config.data, surveys=manifest.survey))
    if manifest.guarantee and not manifest.needs_decisions and warns:
        log.warning(
            "Warning: this export of an earlier release predicts the likeliest class, and may miss "
            "a rare one. Run `fedmental recalibrate`, or give a --threshold."
        )
    decisions = exported_decisions(folder, manifest.decisions)
    return StoredModel(
        folder,
        config,
        manifest.classes,
        manifest.at_risk,
        decisions,
        None,
        manifest.bounded_only,
        needs_decisions=manifest.needs_decisions,
    )
