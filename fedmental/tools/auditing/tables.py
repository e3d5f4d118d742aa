"""Audit a private table or regression, by changing one person in its files.

Each changed file answers the same broadcasts as the original. Its sums must move no further than
the ledger assumes. Given the same noisy sums, it must then give the same files, byte for byte.
"""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from fedmental.config.parsing import Overrides, as_arguments
from fedmental.config.settings import Config
from fedmental.errors import InputError
from fedmental.privacy.mechanism import mechanism_of
from fedmental.runs.folder import AUDIT, CONFIG, read_json, schema_files, write_json
from fedmental.runs.stored_model import stored_config
from fedmental.tools.auditing.neighbour_files import SurveyChange, SurveysCopy
from fedmental.tools.auditing.neighbour_surveys import survey_changes
from fedmental.tools.auditing.same_bytes import revealing_changes
from fedmental.tools.auditing.sensitivity import scratch_folder
from fedmental.tools.statistics.analysis import model_arguments, run_analysis
from fedmental.tools.statistics.output import RECORD, files_of, record_of
from fedmental.tools.statistics.reading import Everybody, read_everybody
from fedmental.tools.statistics.request import Request
from fedmental.training.federated.cohort import sum_updates
from strategies import Randomness
from strategies.randomness import Vector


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
    request = Request(**{one.name: record[one.name] for one in fields(Request)})
    with scratch_folder() as scratch:
        read = read_everybody(config, request)
        copy = SurveysCopy(config.data, read.surveys, scratch)
        everyone = {
            (at, one.id) for at, own in enumerate(read.surveys.surveys) for one in own.respondents
        }
        changes = {
            f"change {at}": one
            for at, one in enumerate(survey_changes(read.surveys, everyone, config.seed), 1)
            if one.answers
        }
        changes |= dict(revealing_changes(read.surveys, config))
        noisy = read.request.analysis(read.layout, is_private=True)
        run_analysis(noisy, read.people, config)

        def replayed(
            change: SurveyChange | None,
        ) -> tuple[Everybody, list[Vector], dict[str, bytes]]:
            with copy.written(change) as data:
                changed = read_everybody(replace(config, data=data), request)
            return changed, *_replay(changed, noisy.released, request, config)

        original, sums, files = replayed(None)
        ratios, differences = [], []
        for name, change in changes.items():
            try:
                changed, own_sums, own_files = replayed(change)
            except InputError:  # A file that is refused releases nothing.
                continue
            speakers = [sum(map(bool, one.people.sizes)) for one in (changed, original)]
            ratios.append(_ratio(sums, own_sums, is_zeroed=speakers[0] < speakers[1]))
            differing = sorted(
                one for one in files | own_files if files.get(one) != own_files.get(one)
            )
            differing += ["the number of people"] * (len(changed.people) != len(original.people))
            if differing:
                differences.append({"change": name, "files": differing})
    found = {
        "format": 2,
        "command": request.command,
        "claimed_epsilon": record["privacy"]["epsilon"],
        "noise": record["privacy"]["noise"],
        "sensitivity_ratio": round(max(ratios), 4) if ratios else None,
        "export_changes": len(ratios),
        "export_differences": differences,
    }
    if read.facts.undeclared or read.caveats or not ratios:
        reason = "it claims no guarantee" if ratios else "every changed file is refused"
        found |= {"export_changes": 0, "export_differences": None, "export_not_attacked": reason}
    write_json(folder / AUDIT, found)
    return found


def _replay(
    read: Everybody, released: list[tuple[list[float], float]], request: Request, config: Config
) -> tuple[list[Vector], dict[str, bytes]]:
    """Return these people's sums before noise, and the files that the `released` sums give."""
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
        return sums, files_of(record)
    except InputError as refusal:  # This audit's own noise may hide what the run's did not.
        return sums, {"the refusal": str(refusal).encode()}


def _ratio(sums: list[Vector], changed: list[Vector], is_zeroed: bool) -> float:
    """Return the largest move over its bound: 1 if a person now sends zero, or else 2."""
    if any(one.shape != other.shape for one, other in zip(sums, changed, strict=True)):
        return 0.0  # The files differ too, which is reported.
    moves = (np.linalg.norm(one - other) for one, other in zip(sums, changed, strict=True))
    return float(max(moves)) / (1 if is_zeroed else 2)
