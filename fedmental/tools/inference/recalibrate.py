"""`fedmental recalibrate`: fit a model's calibration and threshold on a new site's own people."""

import json
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedmental.config.parsing import Overrides, as_arguments, load_config
from fedmental.config.sections import DecisionSettings
from fedmental.config.settings import PathLike, Paths
from fedmental.data.files import as_paths
from fedmental.data.surveys.schema import dump_schema
from fedmental.errors import InputError
from fedmental.metrics.calibration import between_scores, choose_decision
from fedmental.metrics.decision import Array, Decision
from fedmental.metrics.predictions import Predictions, concatenate
from fedmental.metrics.scores import RANKING, Scores, score
from fedmental.runs.folder import CONFIG, LABEL, MODEL, check_unused
from fedmental.runs.stored_model import StoredModel, model_bytes
from fedmental.system.writing import write_folder
from fedmental.tools.exports.card import recalibrated_card
from fedmental.tools.exports.export import check_exportable, export_files
from fedmental.tools.exports.facts import facts_of
from fedmental.tools.exports.layout import (
    CARD,
    LEDGER,
    MANIFEST,
    QUESTIONNAIRE,
    Manifest,
    decision_tensors,
)
from fedmental.tools.exports.sealing import sealed
from fedmental.tools.inference.evaluate import calibration_scores, labelled_people, people_by_class
from fedmental.tools.inference.loading import open_model
from fedmental.tools.inference.questionnaires import decision_name, with_turns

_FOLDS = 5
_FEWEST_IN_A_CLASS = 10


def recalibrate(
    model: PathLike,
    path: Paths,
    overrides: Overrides = (),
    *,
    out: PathLike,
    site: str | None = None,
) -> dict[str, Any]:
    """Write an export whose probabilities and threshold suit the labelled people in `path`.

    `--decision.sensitivity` or `--decision.specificity` in `overrides` sets the threshold. Returns
    the scores `before` and after (`test`). For the latter, each fifth of the people is scored by a
    fit on the other four, except in AUROC and AUPRC, which need no threshold. The export is fitted
    on all of them, and claims no guarantee. A run's training and validation people are left out, as
    by `evaluate`.
    """
    check_unused(out)
    given = as_arguments(overrides)
    stored = open_model(model, given, None, site, fits_decisions=True)
    check_exportable(stored.config, model)
    settings = replace(stored.config.decision, calibrate=True)
    paths = as_paths(path)
    where = ", ".join(paths)
    before = labelled_people(stored, paths, given)
    raw = labelled_people(replace(stored, decisions={}), paths, given, is_quiet=True)
    if len({schema.name for schema in raw.reader.new_schemas}) > 1:
        raise InputError(f"{where}: holds several new questionnaires. Give one at a time.")
    if settings.target and not any(outcome.at_risk for outcome in raw.outcomes):
        raise InputError(f"--decision.{settings.target}: needs an at-risk class. Leave it out.")
    fitted, sizes, held_out, ranked = dict(stored.decisions), {}, [], []
    for outcome, earlier in zip(raw.outcomes, before.outcomes, strict=True):
        logits = np.log(outcome.columns["probabilities"].clip(min=1e-300))
        _check_counts(outcome, where, before.scores["notes"] if stored.run else [])
        held_out += _cross_fitted(outcome, logits, settings)
        is_carried = outcome.outcome in raw.scores.get("borrowed", ())
        name = decision_name(outcome.outcome) if is_carried else outcome.outcome or LABEL
        fitted[name], sizes[name] = _fit(outcome, logits, settings), len(outcome.classes)
        # Folds have scales of their own, so their pooled risks would rank people as no model does.
        ranked.append(earlier if sizes[name] == 2 else outcome.with_logits(logits, fitted[name]))

    sizes |= {name: len(own.bias) for name, own in stored.decisions.items() if own.bias}
    files = _files_of(stored)
    manifest = Manifest.model_validate_json(files[MANIFEST])
    if raw.reader.new_schemas:
        schema = with_turns(raw.reader.new_schemas[0], raw.scores["borrowed"])
        files[QUESTIONNAIRE] = dump_schema(schema).encode()
    changes = {"guarantee": False, "decisions": list(sizes), "checksummed": True}
    files[MANIFEST] = manifest.model_copy(update=changes).model_dump_json(indent=2).encode() + b"\n"
    files[LEDGER] = json.dumps({"format": 1, "privacy": None}, indent=2).encode() + b"\n"
    card = files.get(CARD, b"# Model card\n\n").decode(errors="replace").replace("\r\n", "\n")
    files[CARD] = recalibrated_card(card, before.scores["notes"]).encode()
    files[MODEL] = model_bytes(stored.weights_folder, decision_tensors(fitted, sizes))
    write_folder(Path(out).absolute(), sealed(files))

    tested, names = concatenate(held_out), raw.reader.score_names

    def after(parts: list[Predictions]) -> Scores:
        own = {one.outcome for one in parts}
        return score(parts, names) | score([one for one in ranked if one.outcome in own], RANKING)

    return {
        "format": 1,
        "task": stored.config.task,
        "export": str(Path(out).absolute()),
        **before.scores,
        "before": before.scores["test"],
        "test": after(tested),
        "calibration_before": calibration_scores(before.outcomes),
        "calibration": calibration_scores(tested),
        "by_outcome": {one.outcome: after([one]) for one in tested if one.outcome},
        "recall_by_label": None,
    }


def _check_counts(outcome: Predictions, path: str, notes: list[str]) -> None:
    name, count = min(people_by_class(outcome).items(), key=lambda pair: pair[1])
    if count < _FEWEST_IN_A_CLASS:
        raise InputError(
            f"{path}: has {count} people with {name!r}, and recalibrating needs at least "
            f"{_FEWEST_IN_A_CLASS} in each class. Label more people, or give `predict` a "
            f"--threshold. {' '.join(notes)}".strip()
        )


def _fit(outcome: Predictions, logits: Array, settings: DecisionSettings) -> Decision:
    # Another site's prevalence differs, so a bias is always fitted.
    at_risk = outcome.numbers(outcome.at_risk)
    labels, rule = outcome.columns["truth"], replace(settings, rule="auto")
    _, person, rows = np.unique(outcome.people, return_inverse=True, return_counts=True)
    decision = choose_decision(logits, labels, rule, at_risk, weighted=True, rows=rows[person])
    decision = between_scores(decision, logits)
    return replace(decision, offsets=None) if settings.rule == "likeliest" else decision


def _cross_fitted(
    outcome: Predictions, logits: Array, settings: DecisionSettings
) -> list[Predictions]:
    """Score each fold of the people by a decision that was fitted on the others."""
    folds = np.array([zlib.crc32(ascii(one).encode()) % _FOLDS for one in outcome.people.tolist()])
    parts = []
    for fold in np.unique(folds):
        is_held = folds == fold
        decision = _fit(outcome.take(~is_held), logits[~is_held], settings)
        part = outcome.take(is_held).with_logits(logits[is_held], decision)
        parts.append(part.with_anls() if "anls" in part.columns else part)
    return parts


def _files_of(stored: StoredModel) -> dict[str, bytes]:
    """Return an export's files, or those that a run's export would have."""
    if stored.run:
        config = load_config(stored.folder / CONFIG)
        return export_files(
            stored.run, config, facts_of(stored.run, config), False, stored.site_folder
        )
    paths = (one for one in stored.folder.rglob("*") if one.suffix in (".yaml", ".json", ".md"))
    return {path.relative_to(stored.folder).as_posix(): path.read_bytes() for path in paths}
