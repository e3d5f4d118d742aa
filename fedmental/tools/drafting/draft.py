"""The types that hold a schema while it is drafted, and how they are written as YAML."""

import textwrap
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from fedmental.data.surveys.answers import YES_NO, as_number
from fedmental.data.surveys.schema import MAX_OUTCOME_ANSWERS

_HEADING = (
    "# A draft. Check what is dropped, the order of answers and the wording, which models read.\n"
    "# Add codes that mean no answer, such as -99, under `missing`.\n"
    "# It quotes the file. Before a private run, check its lists with `fedmental declare`.\n"
)
_MOST_POINTS = 8


@dataclass(eq=False)
class Column:
    """One drafted question.

    `kind` is its `answers` or `number`, and `question` a codebook's longer wording.

    `counts` are of the answers given, by their labels where a codebook has some. `source` is the
    file's column, where several tick boxes share one. `doubts` are what the file does not settle.
    """

    file: Path
    name: str
    wording: str
    counts: Counter[str]
    kind: dict[str, Any] | None
    is_outcome: bool = False
    question: str = ""
    missing: list[str] = field(default_factory=list)
    is_described: bool = False
    item: str | None = None
    comments: list[str] = field(default_factory=list)
    guessed_missing: list[str] = field(default_factory=list)
    source: str | None = None
    box: str | None = None
    other: str | None = None
    cut_off: float | None = None
    read_as: dict[str, str] = field(default_factory=dict)
    thousands: str | None = None
    doubts: list[str] = field(default_factory=list)
    most_answers: int = MAX_OUTCOME_ANSWERS

    @property
    def coding(self) -> dict[str, list[str]]:
        """Each answer with its codes. It is empty for a number."""
        answers = (self.kind or {}).get("answers", {})
        if answers == "yes_no":
            answers = YES_NO
        if isinstance(answers, list):
            return {str(answer): [] for answer in answers}
        return {answer: list(codes) for answer, codes in answers.items()}

    @property
    def numbers(self) -> list[float]:
        """The values given, if it holds nothing but numbers that no codebook gives labels."""
        if self.is_described and self.coding:
            return []
        numbers = [number for number in map(as_number, self.counts) if number is not None]
        return numbers if len(numbers) == len(self.counts) or not self.coding else []


@dataclass(frozen=True)
class Total:
    """A scale that is the sum of a recognised instrument's items."""

    name: str
    wording: str
    items: list[str]
    bands: dict[str, int]
    comment: str


@dataclass
class Draft:
    """One file's drafted schema. `dropped` lists the columns that are left out, by reason."""

    file: Path
    name: str
    id: str | None = None
    missing: list[str] = field(default_factory=list)
    dropped: dict[str, list[str]] = field(default_factory=dict)
    columns: list[Column] = field(default_factory=list)
    outcomes: list[str] = field(default_factory=list)
    invalid_if: dict[str, list[str]] = field(default_factory=dict)
    totals: list[Total] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    further: dict[str, dict[str, Any]] = field(default_factory=dict)  # More keys, by outcome.

    def text(self) -> str:
        """Return the schema as YAML, with comments on what to check."""
        head: dict[str, Any] = {"format": 1, "name": self.name}
        if self.id:
            head["id"] = self.id
        if self.missing:
            head["missing"] = self.missing
        text = _HEADING + self._summary() + _yaml(head, flow=False)
        if self.invalid_if:
            text += "# Previews and tests of the survey.\n"
            text += _yaml({"invalid_if": self.invalid_if}, flow=None)
        if self.dropped:
            text += "drop:\n"
        for reason, names in self.dropped.items():
            text += f"# {reason}\n" + _yaml(names, flow=False)
        if not self.outcomes:
            text += "# Name the outcomes before a run: draft again with --outcome COLUMN.\n"
        text += "questions:\n" if self.columns else "questions: {}\n"
        text += "".join(map(_question, self.columns))
        if self.totals:
            text += "scales:\n" + "".join(map(_scale, self.totals))
        outcomes = {
            name: self._outcome(name) | self.further.get(name, {}) for name in self.outcomes
        }
        return text + _yaml({"outcomes": outcomes}, flow=None if outcomes else False)

    def _summary(self) -> str:
        """Return, as comments, the few things that can change a result the most."""
        outcomes = [one for one in self.columns if one.is_outcome]
        points = [
            f"The outcome {one.name[:60]!r}: {text}" for one in outcomes for text in one.comments
        ]
        points += [
            f"{one.name}: {one.comment}"
            for one in self.totals
            if one.comment and one.name in self.outcomes
        ]
        if self.dropped:
            points.append(
                f"Dropped columns: {sum(map(len, self.dropped.values()))}. --keep COLUMN reads one."
            )
        if unsure := [one.name[:60] for one in self.columns if one.doubts]:
            points.append(
                "No figure is reported of a question until you check its `unsure` line and delete "
                f"it: {', '.join(unsure)}."
            )
        if coded := [one for one in self.columns if one.guessed_missing]:
            points.append(f"Questions with codes that were taken as no answer: {len(coded)}.")
        if others := sum(len(one.comments) for one in self.columns if not one.is_outcome):
            points.append(
                f"Other comments, on single questions, which seldom change a score: {others}."
            )
        lines = (_comment(point, "#", "- ") for point in points[-_MOST_POINTS:])
        return "".join(["# Check these first:\n", *lines]) if points else ""

    def _outcome(self, name: str) -> dict[str, Any]:
        for total in self.totals:
            if total.name == name and len(total.bands) > 2:
                return {"ask": f"What is this person's {total.wording}?", "severity": True}
            if total.name == name:
                return {"ask": f"Has this person a {total.wording}?"}
        wording = next(column.wording for column in self.columns if column.name == name)
        return {"ask": f'What did this person answer to "{wording}"?'}


def _question(column: Column) -> str:
    further = {
        "missing": column.missing or None,
        "read_as": column.read_as or None,
        "thousands": column.thousands,
        "unsure": "; ".join(column.doubts) or None,
        "item": column.item,
        "column": column.source,
        "box": column.box,
        "other": column.other,
        "cut_off": column.cut_off,
    }
    content = {"wording": column.wording, **(column.kind or {})}
    content |= {key: value for key, value in further.items() if value is not None}
    return _entry(column.name, content, column.comments)


def _scale(total: Total) -> str:
    content = {"wording": total.wording, "items": total.items, "bands": total.bands}
    return _entry(total.name, content, [total.comment])


def _entry(name: str, content: dict[str, Any], comments: list[str]) -> str:
    text = "".join(_comment(comment, "  #") for comment in comments)
    return text + _yaml({"part": {name: content}}, flow=None).removeprefix("part:\n")


def _comment(text: str, mark: str, bullet: str = "") -> str:
    printable = "".join(filter(str.isprintable, text))
    lines = textwrap.wrap(printable, 96, initial_indent=bullet, subsequent_indent=" " * len(bullet))
    return "".join(f"{mark} {line}\n" for line in lines)


def _yaml(content: Any, flow: bool | None) -> str:
    return yaml.safe_dump(
        content, sort_keys=False, allow_unicode=True, width=100, default_flow_style=flow
    )
