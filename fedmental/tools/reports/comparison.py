"""Finished runs as tables, for the terminal and the report alike."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from fedmental.config.settings import PathLike
from fedmental.errors import InputError
from fedmental.runs.folder import RESULT, FinishedRun, read_run
from fedmental.runs.stored_result import Part, Result, Scored
from fedmental.tools.reports.formatting import epsilon_label, epsilon_text, number

POSTS_SCORES = {
    "macro_f1": "Macro-F1",
    "macro_recall": "Macro recall",
    "at_risk_recall": "At-risk recall",
    "at_risk_precision": "At-risk precision",
    "auroc": "AUROC",
    "auprc": "AUPRC",
}
SURVEY_SCORES = {"anls": "ANLS", "accuracy": "Accuracy", "macro_f1": "Macro-F1", "auroc": "AUROC"}
BASELINES: dict[Scored, str] = {"constant": "constant answer", "source_only": "guess from source"}
_Item = TypeVar("_Item")
_MARK = " (one answer for all)"
TASKS = {"posts": ("test users", POSTS_SCORES), "surveys": ("test respondents", SURVEY_SCORES)}


def find_runs(folder: PathLike) -> list[FinishedRun]:
    """Read every finished run under a folder. Raises InputError if there is none."""
    paths = sorted(Path(folder).rglob(RESULT))
    if not paths:
        raise InputError(f"{folder}: holds no finished run. Give a run folder, or one above some.")
    return [read_run(path.parent, reads_weights=False) for path in paths]


def run_name(run: dict[str, Any]) -> str:
    """Return the name by which messages refer to one of a sweep's planned runs."""
    fold = "" if run.get("fold") is None else f", fold {run['fold']}"
    return f"{run['label']}, seed {run['seed']}{fold}"


def stored_scores(results: Sequence[Result]) -> Iterator[tuple[str, list[str], list[list[str]]]]:
    """Tabulate each task's stored scores and baselines: who was tested, the headings, the rows."""
    for task, (tested, names) in TASKS.items():
        own = [result for result in results if result.task == task]
        if all(one.scores("test").get("anls") == one.scores("test").get("accuracy") for one in own):
            names = {name: heading for name, heading in names.items() if name != "anls"}
        lines: list[tuple[str, str, Result, Scored]] = []
        for group in grouped(
            own, lambda one: (one.data.checksum, one.seed, one.counts, one.constant)
        ):
            for result in group:
                label = epsilon_label(result.name, result.noise) + _MARK * result.constant_answer
                lines.append((label, _privacy(result), result, "test"))
            lines += [(label, "", group[0], of) for of, label in BASELINES.items()]
        rows = [
            [label + suffix, privacy, *(number(part.scores(of).get(name)) for name in names)]
            for label, privacy, result, of in lines
            for suffix, part in _parts(result).items()
            if part.scores(of)
        ]
        if rows:
            yield tested, ["Run", "Privacy", *names.values()], rows


def grouped(items: Iterable[_Item], key: Callable[[_Item], object]) -> list[list[_Item]]:
    """Group the items whose keys print alike, in the order in which they come."""
    groups: dict[str, list[_Item]] = {}
    for item in items:
        groups.setdefault(repr(key(item)), []).append(item)
    return list(groups.values())


def _parts(result: Result) -> dict[str, Part]:
    """The whole test set, then any named mixes, or else several sources, that are not withheld."""
    parts = result.test_sets or (result.by_source if len(result.by_source) > 1 else {})
    small = [name for name, site in result.by_site.items() if not site.test]
    if any(parts[name].test for name in small if name in parts):
        parts = {}  # An older run stored a small site's scores as a source's.
    return {"": result, **{f", on {name}": part for name, part in parts.items() if part.test}}


def _privacy(result: Result) -> str:
    privacy = result.privacy
    if not privacy:
        return "none"
    whose = "the joint model's " if result.site_model == "personal" else ""
    epsilon = with_replaced(epsilon_text(privacy.epsilon, privacy.noise), result)
    return f"{whose}epsilon {epsilon}, {privacy.trusted_party}"


def with_replaced(epsilon: str, result: Result) -> str:
    """Follow a formatted epsilon with that for one person replaced, where the two differ."""
    privacy = result.privacy
    if not privacy or privacy.epsilon_replace is None or privacy.trust == "local":
        return epsilon
    return f"{epsilon} ({privacy.epsilon_replace:.3g} for one person replaced)".replace(") (", "; ")
