"""Finished runs as tables, for the terminal and the report alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedmental.config.settings import PathLike
from fedmental.errors import InputError
from fedmental.runs.folder import RESULT, FinishedRun, read_run
from fedmental.tools.reports.formatting import epsilon_label, epsilon_text

POSTS_SCORES = {
    "macro_f1": "Macro-F1",
    "macro_recall": "Macro recall",
    "at_risk_recall": "At-risk recall",
    "at_risk_precision": "At-risk precision",
    "auroc": "AUROC",
    "auprc": "AUPRC",
}
SURVEY_SCORES = {"anls": "ANLS", "accuracy": "Accuracy", "macro_f1": "Macro-F1", "auroc": "AUROC"}
BASELINES = {"constant": "constant answer", "source_only": "guess from source"}
_MARK = " (one answer for all)"
TASKS = {"posts": ("test users", POSTS_SCORES), "surveys": ("test respondents", SURVEY_SCORES)}


@dataclass(frozen=True)
class Line:
    """One row of a table of scores."""

    cells: list[str]
    is_baseline: bool = False


@dataclass(frozen=True)
class ScoreTable:
    """The scores of runs on posts or on surveys. `tested` names who was scored."""

    tested: str
    headings: list[str]
    lines: list[Line]


def find_runs(folder: PathLike) -> list[FinishedRun]:
    """Read every finished run under a folder. Raises InputError if there is none."""
    paths = sorted(Path(folder).rglob(RESULT))
    if not paths:
        raise InputError(f"{folder}: holds no finished run. Give a run folder, or one above some.")
    return [read_run(path.parent, reads_weights=False) for path in paths]


def run_labels(runs: Sequence[FinishedRun], root: PathLike) -> list[str]:
    """Label each run by its name, and by its folder too where names repeat."""
    names = [run.result["name"] for run in runs]
    return [
        name if names.count(name) == 1 else f"{name} ({run.folder.relative_to(root).as_posix()})"
        for name, run in zip(names, runs, strict=True)
    ]


def score_tables(results: Sequence[dict[str, Any]], labels: Sequence[str]) -> list[ScoreTable]:
    """Tabulate stored scores, for posts and for surveys, with each test set's baselines."""
    tables = []
    for task, (tested, scores) in TASKS.items():
        groups: dict[str, list[tuple[str, dict[str, Any]]]] = {}
        for label, result in zip(labels, results, strict=True):
            if result.get("task", "posts") == task:
                same = [
                    result["data"]["checksum"],
                    *map(result.get, ("seed", "counts", "constant")),
                ]
                shown_label = epsilon_label(label, result["privacy"])
                groups.setdefault(repr(same), []).append((shown_label, result))
        shown = [result for group in groups.values() for _, result in group]
        if all(
            (one["test"] or {}).get("anls") == (one["test"] or {}).get("accuracy") for one in shown
        ):
            scores = {name: heading for name, heading in scores.items() if name != "anls"}
        lines = [line for group in groups.values() for line in _lines(group, list(scores))]
        if lines:
            tables.append(ScoreTable(tested, ["Run", "Privacy", *scores.values()], lines))
    return tables


def _lines(group: Sequence[tuple[str, dict[str, Any]]], keys: Sequence[str]) -> Iterator[Line]:
    shown = [
        (label + _MARK * result.get("constant_answer", False), _privacy(result), result, "test")
        for label, result in group
    ]
    for key, label in BASELINES.items():
        shown.append((label, "", group[0][1], key))
    for label, privacy, result, key in shown:
        for suffix, part in _parts(result).items():
            if key in part:
                cells = ["n/a" if part[key].get(k) is None else f"{part[key][k]:.3f}" for k in keys]
                yield Line([label + suffix, privacy, *cells], is_baseline=key != "test")


def _parts(result: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The whole test set, then any named mixes, or else several sources, that are not withheld."""
    sources = result.get("by_source", {})
    parts = result.get("test_sets") or (sources if len(sources) > 1 else {})
    small = [name for name, site in (result.get("by_site") or {}).items() if not site["test"]]
    if any(parts[name]["test"] for name in small if name in parts):
        parts = {}  # An older run stored a small site's scores as a source's.
    return {"": result, **{f", on {name}": part for name, part in parts.items() if part["test"]}}


def _privacy(result: dict[str, Any]) -> str:
    privacy = result["privacy"]
    if not privacy:
        return "none"
    whose = "the joint model's " if result.get("site_model") == "personal" else ""
    epsilon = epsilon_text(privacy["epsilon"], privacy)
    return f"{whose}epsilon {with_replaced(epsilon, privacy)}, {trust_of(privacy)}"


def with_replaced(epsilon: str, privacy: dict[str, Any]) -> str:
    """Follow a formatted epsilon with that for one person replaced, where the two differ."""
    replaced = privacy.get("epsilon_replace")
    if replaced is None or privacy["trust"] == "local":
        return epsilon
    return f"{epsilon} ({replaced:.3g} for one person replaced)".replace(") (", "; ")


def trust_of(privacy: dict[str, Any]) -> str:
    """Name who is trusted. With synthetic respondents it is their own site, not the server."""
    return "site" if privacy.get("mechanism") == "synthetic" else privacy["trust"]
