"""Finished runs as one table, for the terminal and the report alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedmental.config.settings import PathLike
from fedmental.errors import InputError
from fedmental.runs.folder import RESULT, FinishedRun, read_run

SCORES = {
    "macro_f1": "Macro-F1",
    "macro_recall": "Macro recall",
    "at_risk_recall": "At-risk recall",
    "at_risk_precision": "At-risk precision",
    "auroc": "AUROC",
    "auprc": "AUPRC",
}
HEADINGS = ["Run", "Privacy", *SCORES.values()]


@dataclass(frozen=True)
class Line:
    cells: list[str]
    is_baseline: bool = False


def find_runs(folder: PathLike) -> list[FinishedRun]:
    paths = sorted(Path(folder).rglob(RESULT))
    if not paths:
        raise InputError(f"{folder}: holds no finished run. Give a run folder, or one above some.")
    return [read_run(path.parent) for path in paths]


def run_labels(runs: Sequence[FinishedRun], root: PathLike) -> list[str]:
    """Each run's name, with its folder where names repeat."""
    names = [run.result["name"] for run in runs]
    return [
        name if names.count(name) == 1 else f"{name} ({run.folder.relative_to(root).as_posix()})"
        for name, run in zip(names, runs, strict=True)
    ]


def comparison(results: Sequence[dict[str, Any]], labels: Sequence[str]) -> list[Line]:
    """Runs that share their test users stand together, above those users' baselines."""
    groups: dict[str, list[tuple[str, dict[str, Any]]]] = {}
    for label, result in zip(labels, results, strict=True):
        same_split = repr([result["data"]["checksum"], result["seed"], result["counts"]])
        groups.setdefault(same_split, []).append((label, result))

    lines = []
    for group in groups.values():
        for label, result in group:
            lines.append(_line(label, _privacy(result), result["test"]))
            for name, source in result.get("by_source", {}).items():
                lines.append(_line(f"{label}, on {name}", _privacy(result), source["test"]))
        result = group[0][1]
        lines.append(_line("constant answer", "", result["constant"], is_baseline=True))
        if "source_only" in result:
            lines.append(_line("guess from source", "", result["source_only"], is_baseline=True))
            for name, source in result["by_source"].items():
                label = f"guess from source, on {name}"
                lines.append(_line(label, "", source["source_only"], is_baseline=True))
    return lines


def _line(label: str, privacy: str, scores: dict[str, Any], is_baseline: bool = False) -> Line:
    cells = ["n/a" if scores[key] is None else f"{scores[key]:.3f}" for key in SCORES]
    return Line([label, privacy, *cells], is_baseline)


def _privacy(result: dict[str, Any]) -> str:
    privacy = result["privacy"]
    return f"epsilon {privacy['epsilon']:.3g}, {privacy['trust']}" if privacy else "none"
