"""Audit a private table or regression, by changing one person in its files.

Each changed file answers the same broadcasts as the original. Its sums must move no further than
the ledger assumes. Given the same noisy sums, it must then give the same files, byte for byte.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedmental.config.parsing import Overrides, as_arguments
from fedmental.config.settings import Config
from fedmental.errors import InputError
from fedmental.privacy.mechanism import mechanism_of
from fedmental.runs.folder import AUDIT, CONFIG, read_json, schema_files, write_json
from fedmental.runs.stored_model import stored_config
from fedmental.tools.auditing.changes import respondent_changes, revealing_respondents
from fedmental.tools.auditing.neighbour_files import SurveysCopy
from fedmental.tools.auditing.same_bytes import Files, differences, not_compared
from fedmental.tools.auditing.sensitivity import scratch_folder
from fedmental.tools.statistics.analysis import model_arguments, run_analysis
from fedmental.tools.statistics.output import RECORD, files_of, record_of
from fedmental.tools.statistics.reading import read_everybody
from fedmental.tools.statistics.request import Request
from fedmental.training.federated.cohort import sum_updates
from strategies import Randomness
from strategies.randomness import Vector


class _Replayed(NamedTuple):
    """A file's sums before noise, how many add to them, and what the run's noisy sums then give."""

    sums: list[Vector]
    speakers: int
    files: Files


def audit_analysis(folder: Path, overrides: Overrides) -> dict[str, Any]:
    """Audit the folder that `describe` or `regress` wrote, and return what `audit.json` holds."""
    record = read_json(folder / RECORD)
    if not record.get("privacy"):
        raise InputError(
            f"{folder}: has no epsilon, so there is no claim to audit. Give --privacy.epsilon."
        )
    if not (folder / CONFIG).exists():
        raise InputError(
            f"{folder}: its data is at the sites. Audit the same command on one site's file."
        )
    own = {"data.schema": schema_files(folder), "privacy.noise": "seeded"}
    config = stored_config(folder, as_arguments(own) + as_arguments(overrides))
    request = Request(**{name: record[name] for name in record.keys() & Request.__annotations__})
    with scratch_folder() as scratch:
        read = read_everybody(config, request)
        copy = SurveysCopy(config.data, read.surveys, scratch)
        everyone = {
            (at, one.id) for at, own in enumerate(read.surveys.surveys) for one in own.respondents
        }
        changes = {
            f"change {at}": one
            for at, one in enumerate(respondent_changes(read.surveys, everyone, config.seed), 1)
            if one.content
        }
        changes |= dict(revealing_respondents(read.surveys, config))
        noisy = read.request.analysis(read.layout, is_private=True)
        run_analysis(noisy, read.people, config)
        replay = partial(_replay, noisy.released, request)
        original = copy.read(None, config, replay)
        changed = copy.accepted(changes, config, replay)
    ratios = [_ratio(original, one) for one in changed.values()]
    found = {
        "format": 2,
        "command": request.command,
        "claimed_epsilon": record["privacy"]["epsilon"],
        "noise": record["privacy"]["noise"],
        "sensitivity_ratio": round(max(ratios), 4) if ratios else None,
        **differences(original.files, {name: one.files for name, one in changed.items()}),
    }
    if read.facts.undeclared or read.caveats or not ratios:
        found |= not_compared(
            "it claims no guarantee" if ratios else "every changed file is refused"
        )
    write_json(folder / AUDIT, found)
    return found


def _replay(
    released: list[tuple[list[float], float]], request: Request, config: Config
) -> _Replayed:
    read = read_everybody(config, request)
    analysis = read.request.analysis(read.layout, is_private=True)
    people = len(read.people)
    plan = mechanism_of(config).plan(people, analysis, analysis.update_size(1), "never")
    assert plan is not None
    width, classes = model_arguments(read.layout).values()
    analysis.prepare(
        [np.zeros(shape, np.float32) for shape in (width, (classes, width), classes)], plan
    )
    sums = []
    for number, (total, noise) in enumerate(released, 1):
        asked = replace(analysis.instructions(number, range(people)), noise_std=0.0)
        arrays = [*analysis.weights, *analysis.broadcast(number)]
        no_trainer: Any = None
        sums.append(
            sum_updates(
                arrays, asked, examples=read.people, trainer=no_trainer, seed=0, noise=Randomness(0)
            ).total
        )
        analysis.released.append((total, noise))
        analysis.receive(np.array(total), noise)
    privacy = mechanism_of(config).public_ledger(
        (mechanism_of(config).record(plan, None, None) or {}) | {"unit": read.facts.unit}
    )
    try:
        record = record_of(request, analysis.findings(), privacy, read.notes, read.warnings)
        files = files_of(record)
    except InputError as refusal:  # This audit's own noise may hide what the run's did not.
        files = {"the refusal": str(refusal).encode()}
    files["the number of people"] = str(people).encode()
    return _Replayed(sums, sum(map(bool, read.people.sizes)), files)


def _ratio(original: _Replayed, changed: _Replayed) -> float:
    """Return the largest move over its bound: 1 if a person now sends zero, or else 2."""
    pairs = list(zip(original.sums, changed.sums, strict=True))
    if any(one.shape != other.shape for one, other in pairs):
        return 0.0  # The files differ too, which is reported.
    bound = 1 if changed.speakers < original.speakers else 2
    return float(max(np.linalg.norm(one - other) for one, other in pairs)) / bound
