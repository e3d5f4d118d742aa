"""What a site is left with: exports, and a comparison with training alone. None of it is sent."""

import logging
import tempfile
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, Literal

from fedmental.config.alone import as_pooled
from fedmental.config.parsing import dump_config
from fedmental.config.sections import SiteSettings
from fedmental.config.settings import Config, WandbSettings
from fedmental.privacy.mechanism import mechanism_of
from fedmental.runs.folder import CONFIG, RUN_FORMAT, new_folder, write_result
from fedmental.runs.pretrained import record_of, write_record
from fedmental.runs.run import execute
from fedmental.runs.stored_model import write_model
from fedmental.runs.surveys import write_schemas
from fedmental.tools.deployment.protocol import Ending
from fedmental.tools.deployment.site.data import Holdings
from fedmental.tools.exports.export import export
from fedmental.tools.reports.page import report
from fedmental.training.state import set_weights
from fedmental.training.trainers import hushed
from strategies.weights import NDArrays

log = logging.getLogger(__name__)

COMPARISON = "comparison"
Kind = Literal["alone", "joint", "personal"]


@dataclass(frozen=True)
class Received:
    """The finished joint model, as a site got it."""

    holdings: Holdings
    weights: NDArrays
    ending: Ending

    @property
    def privacy(self) -> dict[str, Any] | None:
        """The coordinator's privacy record, or None."""
        return self.ending.privacy.model_dump() if self.ending.privacy else None


def conclude(received: Received) -> Path:
    """Export the joint model and compare it with training alone, in a new folder under `runs`."""
    site = received.holdings.site
    label = received.holdings.study.run.label
    names = (label if number == 1 else f"{label}-{number}" for number in count(1))
    folders = (site.folder / "runs" / name for name in names)
    folder = new_folder(next(one for one in folders if not one.exists()), label)
    _export_joint(received, folder / "joint")

    kinds: list[Kind] = ["personal"] if received.ending.is_personal else []
    if site.policy.compare_with_alone:
        kinds += ["joint", "alone"]
    for kind in kinds:
        if not _score_here(received, kind, folder / COMPARISON / kind):
            log.warning(
                "This site has nobody to train, validate or test on, so it gets only the joint "
                "model."
            )
            return folder
        if kind == "personal":
            _export(folder / COMPARISON / kind, folder / kind, True, site.policy.name)
    if kinds:
        report(folder / COMPARISON)
    return folder


def _config(received: Received, kind: Kind) -> Config:
    """The recipe has only what a site needs to train, so the rest comes from the ending."""
    config = received.holdings.config
    privacy = config.privacy
    if received.ending.privacy and mechanism_of(config).noises_updates:
        privacy = replace(privacy, trust=received.ending.privacy.trust)
    config = replace(
        config,
        name=received.holdings.study.run.config,
        privacy=privacy,
        sites=SiteSettings(kind),
        trainer=replace(config.trainer, epochs=received.ending.epochs),
        wandb=WandbSettings("disabled"),
    )
    return as_pooled(config) if kind == "alone" else config


def _export_joint(received: Received, out: Path) -> None:
    """From a run folder that holds nothing of this site's people."""
    holdings = received.holdings
    config = _config(received, "joint")
    privacy = received.privacy
    result = {
        "format": RUN_FORMAT,
        "name": config.name,
        "setting": config.setting,
        "seed": config.seed,
        "counts": received.ending.counts,
        "classes": holdings.study.classes,
        "at_risk": holdings.study.at_risk,
        "test": None,
        "constant": None,
        "privacy": privacy,
        "released": received.ending.released and received.ending.released.model_dump(),
    }
    with tempfile.TemporaryDirectory(dir=out.parent) as name:
        run = Path(name)
        (run / CONFIG).write_text(dump_config(config), "utf-8")
        write_model(run, holdings.model_with(received.weights), config)
        write_record(run, record_of(config))
        write_schemas(run, holdings.study.surveys)
        write_result(run, result | holdings.own_survey)
        holds = privacy and not (privacy.get("rests_on_partition") or privacy.get("undeclared"))
        _export(run, out, not holds)


def _export(run: Path, out: Path, no_guarantee: bool, site: str | None = None) -> None:
    with hushed("fedmental.tools.exports", logging.ERROR):  # Its card has the same warnings.
        export(run, out=out, no_guarantee=no_guarantee, site=site)


def _score_here(received: Received, kind: Kind, out: Path) -> bool:
    task = received.holdings.own_task(_config(received, kind))
    if task is None:
        return False
    if kind == "alone":
        execute(task.config, out, task=task)
        return True
    set_weights(task.model, received.weights)
    facts = {"privacy": received.privacy, **received.holdings.own_survey}
    execute(task.config, out, task=task, received=facts)
    return True
