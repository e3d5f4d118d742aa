"""A schema that is being drafted, and its text."""

import textwrap
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from fedmental.records.surveys.answers import YES_NO, as_number

_HEADING = (
    "# A draft. Check what is dropped, the order of answers and the wording, which models read.\n"
    "# Add codes that mean no answer, such as -99, under `missing`.\n"
)


@dataclass(eq=False)
class Column:
    """`kind` is its `answers` or `number`, and `question` a codebook's longer wording.

    `counts` are of the answers given, by their labels where a codebook has some.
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

    @property
    def coding(self) -> dict[str, list[str]]:
        """Each answer with its codes. Empty for a number."""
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


@dataclass
class Draft:
    file: Path
    name: str
    id: str | None = None
    missing: list[str] = field(default_factory=list)
    dropped: dict[str, list[str]] = field(default_factory=dict)
    columns: list[Column] = field(default_factory=list)
    outcomes: list[str] = field(default_factory=list)

    def text(self) -> str:
        head: dict[str, Any] = {"format": 1, "name": self.name}
        if self.id:
            head["id"] = self.id
        if self.missing:
            head["missing"] = self.missing
        text = _HEADING + _yaml(head, flow=False)
        if self.dropped:
            text += "drop:\n"
        for reason, names in self.dropped.items():
            text += f"# {reason}\n" + _yaml(names, flow=False)
        wordings = {column.name: column.wording for column in self.columns}
        outcomes = {
            name: {"ask": f'What did this person answer to "{wordings[name]}"?'}
            for name in self.outcomes
        }
        if not outcomes:
            text += "# Name the outcomes before a run: draft again with --outcome COLUMN.\n"
        text += "questions:\n" if self.columns else "questions: {}\n"
        text += "".join(map(_question, self.columns))
        return text + _yaml({"outcomes": outcomes}, flow=None if outcomes else False)


def _question(column: Column) -> str:
    content = {"wording": column.wording, **(column.kind or {})}
    if column.missing:
        content["missing"] = column.missing
    if column.item:
        content["item"] = column.item
    text = ""
    for comment in column.comments:
        printable = "".join(filter(str.isprintable, comment))
        text += "".join(f"  # {line}\n" for line in textwrap.wrap(printable, 96))
    nested = _yaml({"questions": {column.name: content}}, flow=None)
    return text + nested.removeprefix("questions:\n")


def _yaml(content: Any, flow: bool | None) -> str:
    return yaml.safe_dump(
        content, sort_keys=False, allow_unicode=True, width=100, default_flow_style=flow
    )
