"""An export's folder: its manifest, and the decisions that are kept among its weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open

from fedmental.errors import InputError
from fedmental.metrics.decision import Decision
from fedmental.runs.folder import MODEL, FinishedRun, read_json
from fedmental.runs.stored_model import DECISION_PREFIX, read_decisions
from fedmental.tools.exports.sealing import verify_export

MANIFEST = "export.json"
LEDGER = "ledger.json"
CARD = "model-card.md"
QUESTIONNAIRE = "questionnaire.yaml"
"""The schema of the other questionnaire that an export was recalibrated on, if it was."""


class Manifest(BaseModel):
    """`needs` lists the options that named a local path, which the recipient must give.

    `survey` is the one that a file is read as unless --data.surveys is given: a site's own.
    With `needs_decisions`, an outcome that is not among the `decisions` gets scores and no class.
    """

    format: Literal[1] = 1
    task: Literal["posts", "surveys"]
    kind: Literal["joint", "alone", "personal"] = "joint"
    guarantee: bool
    classes: list[str]
    at_risk: list[str]
    decisions: list[str]
    needs: list[str]
    bounded_only: bool
    survey: str | None = None
    checksummed: bool = False
    needs_decisions: bool = False


def read_manifest(folder: Path) -> Manifest:
    """Verify an export's files, and read its `export.json`."""
    path = folder / MANIFEST
    content = read_json(path)
    if content["format"] != 1:
        raise InputError(f"{path}: this version reads exports of format 1. Upgrade FedMental.")
    has_checksums = verify_export(folder)
    try:
        manifest = Manifest.model_validate(content)
    except ValidationError as error:
        raise InputError(f"{path}: damaged. Restore it, or export again.") from error
    if not set(manifest.at_risk) <= set(manifest.classes):
        raise InputError(f"{path}: damaged. Restore it, or export again.")
    if manifest.checksummed and not has_checksums:
        raise InputError(f"{folder / MODEL}: damaged or replaced. Restore it.")
    return manifest


def decision_tensors(
    decisions: Mapping[str, Decision], sizes: Mapping[str, int]
) -> dict[str, torch.Tensor]:
    """One for each name in `sizes`. Its shape says nothing of what the data made of it."""
    tensors = {}
    for number, (name, size) in enumerate(sizes.items()):
        decision = decisions.get(name, Decision())
        flagged = (decision.flagged or []) if decision.threshold is not None else []
        rows = [
            [decision.scale] * size,
            [decision.threshold or 0.0] * size,
            decision.bias or [0.0] * size,
            decision.offsets or [0.0] * size,
            [float(label in flagged) for label in range(size)],
        ]
        tensors[f"{DECISION_PREFIX}{number}"] = torch.tensor(rows, dtype=torch.float64)
    return tensors


def decisions_of(run: FinishedRun, site_folder: Path | None) -> dict[str, Decision]:
    """Read the decisions of a run's joint model, or of a site's own."""
    is_expected = bool(site_folder) or "decision" in run.record.model_fields_set
    return read_decisions(site_folder or run.folder, is_expected)


def exported_decisions(folder: Path, names: list[str]) -> dict[str, Decision]:
    """Read the decisions that an export keeps among its weights."""
    try:
        with safe_open(folder / MODEL, "pt") as file:
            return {
                name: _decision(file.get_tensor(f"{DECISION_PREFIX}{number}"))
                for number, name in enumerate(names)
            }
    except (OSError, ValueError, TypeError, IndexError, SafetensorError) as error:
        raise InputError(f"{folder / MODEL}: missing or damaged. Restore it.") from error


def _decision(tensor: torch.Tensor) -> Decision:
    scale, threshold, bias, offsets, marks = tensor.tolist()
    flagged = [label for label, mark in enumerate(marks) if mark]
    return Decision("stored", scale[0], bias, offsets, flagged or None, threshold[0])
