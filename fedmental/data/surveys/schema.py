"""The schema, which says what a survey's columns mean.

docs/reference/surveys.md describes the file.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_serializer, model_validator

from fedmental.config.files import Document, Part, dump_document, load_document, shipped_documents
from fedmental.data.headers import column_key
from fedmental.data.surveys.answers import YES_NO, answer_text

MAX_OUTCOME_ANSWERS = 20
MAX_NAME_CHARACTERS = 80
ANY_OTHER_BOX = "*"

Words = Annotated[str, Field(min_length=1, max_length=2000)]
Coding = dict[Words, list[str]]
"""Each answer as prompts word it, in order, with its other spellings in the file."""


class _Sparse(Part):
    """A part whose dumps hold the keys in `where_set` only if they are set.

    Sites keep their state under a hash of the dump, which a key that is not used must not change.
    """

    where_set: ClassVar[tuple[str, ...]] = ()

    @model_serializer(mode="wrap")
    def _dump(self, dump: Any) -> dict[str, Any]:
        return {key: own for key, own in dump(self).items() if own or key not in self.where_set}


class Question(_Sparse):
    """One question: its wording, and whether it takes listed answers, a number or free text."""

    where_set = ("read_as", "thousands", "direction")

    wording: Words
    answers: Coding | None = None
    number: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    text: bool = False
    item: Words | None = None
    optional: bool = False
    missing: list[str] = []
    column: str | None = None
    box: Words | None = None
    other: Words | None = None
    cut_off: Annotated[float, Field(allow_inf_nan=False)] | None = None
    read_as: dict[str, str] = {}
    thousands: Literal[",", "."] | None = None
    direction: Literal["same", "reversed"] | None = None
    unsure: str | None = Field(default=None, exclude=True)

    @field_validator("answers", mode="before")
    @classmethod
    def _list_is_a_coding(cls, answers: Any) -> Any:
        return {str(answer): [] for answer in answers} if isinstance(answers, list) else answers

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.answers) + bool(self.number) + self.text != 1:
            raise ValueError("give one of `answers`, `number` or `text`")
        if self.number and not self.number[0] < self.number[1]:
            raise ValueError("`number` must go from a lower to a higher bound")
        if self.column and not self.box:
            raise ValueError("`column` is for a question with a `box`")
        is_derived = [self.box is not None, self.cut_off is not None]
        if all(is_derived) or (any(is_derived) and list(self.answers or ()) != list(YES_NO)):
            raise ValueError("give a `box` or a `cut_off`, with `answers: yes_no`")
        if self.other and self.other not in (self.answers or ()):
            raise ValueError("`other` must be one of its `answers`")
        self.spellings()
        return self

    @property
    def is_bounded(self) -> bool:
        """Whether the answers are listed, or are numbers in a finite range."""
        return not self.text and all(map(math.isfinite, self.number or ()))

    def spellings(self) -> dict[str, str]:
        """Map each normalised spelling to its answer.

        A listed code wins over another answer's own wording.
        """
        answers, listed = self.answers or {}, dict[str, str]()
        for answer, codes in answers.items():
            for code in codes:
                if listed.setdefault(answer_text(code), answer) != answer:
                    raise ValueError(f"the code {code!r} is given to two answers")
        worded = {answer_text(answer): answer for answer in answers}
        if len(worded) < len(answers):
            raise ValueError("two answers differ only in letter case or number format")
        return worded | listed


class Scale(Part):
    """A total over several questions, cut into named bands.

    An item scores its answer's position, from 0. `bands` maps each name to its highest total.
    """

    wording: Words
    items: list[str] = Field(min_length=1)
    bands: dict[Words, int] = Field(min_length=2)
    item: Words | None = None


class Outcome(_Sparse):
    """What a model predicts. `ask` is the prompt, and `of` the question or scale behind it.

    `at_risk` is the one of two answers that is screened for. `items` are the questions that it was
    worked out from, or that hold the same total.
    """

    where_set = ("at_risk", "items")

    ask: Words
    of: str | None = None
    severity: bool = False
    item: Words | None = None
    at_risk: Words | None = None
    items: list[str] = []


class SamePerson(Part):
    """The columns that identify one person in all the surveys of a `group`."""

    group: Words
    columns: list[str] = Field(min_length=1)


class Schema(Document):
    """One survey's questions, scales and outcomes, and the rules for reading its file."""

    name: Annotated[str, Field(min_length=1, max_length=MAX_NAME_CHARACTERS)]
    # Left out of dumps, which are hashed: declaring a schema must not make it another one.
    public: bool = Field(default=False, exclude=True)
    id: str | None = None
    drop: list[str] = []
    missing: list[str] = []
    invalid_if: dict[str, list[str]] = {}
    same_person: SamePerson | None = None
    crossed_with: list[str] = []
    questions: dict[str, Question] = Field(min_length=1)
    scales: dict[str, Scale] = {}
    outcomes: dict[Words, Outcome]

    @model_validator(mode="before")
    @classmethod
    def _expand_codings(cls, content: Any) -> Any:
        """Replace the name of a coding, such as `yes_no`, with its answers."""
        if not isinstance(content, dict) or not isinstance(content.get("questions"), dict):
            return content
        named = content.get("codings") or {}
        if not isinstance(named, dict):
            raise ValueError("`codings` must map names to answers")
        codings, questions = {"yes_no": YES_NO} | named, dict(content["questions"])
        for column, question in questions.items():
            if isinstance(question, dict) and isinstance(name := question.get("answers"), str):
                if name not in codings:
                    raise ValueError(f"the question {column!r} names no coding: {name!r}")
                questions[column] = question | {"answers": codings[name]}
        return {k: v for k, v in content.items() if k != "codings"} | {"questions": questions}

    @model_validator(mode="after")
    def _check(self) -> Self:
        coded = {name for name, question in self.questions.items() if question.answers}
        for name, scale in self.scales.items():
            if name in self.questions or not coded.issuperset(scale.items):
                raise ValueError(f"the scale {name!r} needs its own name, and items with `answers`")
            tops = list(scale.bands.values())
            most = sum(len(self.answers_of(item)) - 1 for item in scale.items)
            if tops != sorted(set(tops)) or tops[-1] < most:
                raise ValueError(f"the bands of {name!r} must rise, and reach {most}")
        for name, outcome in self.outcomes.items():
            if (field := self.field_of(name)) not in coded | self.scales.keys():
                raise ValueError(f"the outcome {name!r} is not `of` a scale or a coded question")
            if not 2 <= len(self.answers_of(field)) <= MAX_OUTCOME_ANSWERS:
                raise ValueError(f"the outcome {name!r} needs 2 to {MAX_OUTCOME_ANSWERS} answers")
            if outcome.at_risk and not self.at_risk_of(name):
                raise ValueError(f"the `at_risk` of {name!r} must be one of two answers")
            if unknown := set(outcome.items) - self.questions.keys():
                raise ValueError(f"the `items` of {name!r} name no question: {min(unknown)!r}")
        if self.crossed_with and not (self.same_person and coded.issuperset(self.crossed_with)):
            raise ValueError("`crossed_with` needs `same_person`, and lists coded questions")
        totals: list[Scale | Outcome] = [*self.scales.values(), *self.outcomes.values()]
        summed = [item for total in totals for item in total.items]
        for name in [*map(self.field_of, self.outcomes), *summed, *self.crossed_with]:
            if name in self.questions and self.questions[name].optional:
                raise ValueError(
                    f"{name!r} cannot be `optional`: an outcome, a scale or `crossed_with` needs it"
                )
        return self

    @property
    def required(self) -> list[str]:
        """The questions that every file must have."""
        return [name for name, question in self.questions.items() if not question.optional]

    def column_of(self, field: str) -> str:
        """Return the name of a field's column in the file. Tick boxes may share one."""
        question = self.questions.get(field)
        return question.column if question and question.column else field

    def renamed(self, name: str) -> Self:
        """Return a copy with another name."""
        return self.model_copy(update={"name": name})

    @property
    def fields(self) -> list[str]:
        """The names of a respondent's answers: the questions, then the scales that are outcomes."""
        asked = set(map(self.field_of, self.outcomes))
        return [*self.questions, *(name for name in self.scales if name in asked)]

    def field_of(self, outcome: str) -> str:
        """Return the question or scale that holds an outcome's answer."""
        return self.outcomes[outcome].of or outcome

    def wording_of(self, field: str) -> str:
        """Return the wording of a question or scale."""
        return (self.scales.get(field) or self.questions[field]).wording

    def answers_of(self, field: str) -> list[str]:
        """List a field's possible answers. The list is empty for numbers and free text."""
        return list(self.coding_of(field))

    def coding_of(self, field: str) -> Coding:
        """Map a field's possible answers to their other spellings."""
        scale = self.scales.get(field)
        return {band: [] for band in scale.bands} if scale else self.questions[field].answers or {}

    def at_risk_of(self, outcome: str) -> str | None:
        """Return which of an outcome's two answers is at risk, or None if it has more.

        Where the outcome does not name it, it is `yes`, or else the second.
        """
        answers, named = self.answers_of(self.field_of(outcome)), self.outcomes[outcome].at_risk
        if len(answers) != 2:
            return None
        spelt = {answer_text(answer): answer for answer in answers}
        return spelt.get(answer_text(named)) if named else spelt.get("yes", answers[1])

    def outcomes_named(self, names: Sequence[str]) -> dict[str, Outcome]:
        """Return the outcomes that `names` mentions, by their own name or their field's."""
        keys = set(map(column_key, names))
        return {
            name: outcome
            for name, outcome in self.outcomes.items()
            if keys & {column_key(name), column_key(self.field_of(name))}
        }


def dump_schema(schema: Schema) -> str:
    """Return a schema as YAML, with its `public` declaration."""
    return dump_document(schema) + ("public: true\n" if schema.public else "")


def shipped_schemas() -> dict[str, Path]:
    """Map each shipped schema's name to its file."""
    return shipped_documents("schemas")


def load_schema(name: str) -> Schema:
    """Load and check a schema, given its path or a shipped name."""
    remedy = "Correct the schema; `fedmental schema PATH` drafts one"
    return load_document(name, Schema, "schemas", remedy)
