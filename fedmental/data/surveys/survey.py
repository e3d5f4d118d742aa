"""The types that the survey reader produces, and how a respondent's answers become text."""

import copy
import dataclasses
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from fedmental.data.corpus import Notes
from fedmental.data.surveys.schema import Schema


@dataclass(frozen=True, slots=True)
class Respondent:
    """One row of a survey.

    `answers` follow the schema's fields, and are None where missing. Rows with the same `person`
    are one human being, also across surveys. `key` decides their split: it is their id, or else
    their row. `site` is from a site column.
    """

    id: str
    person: str
    answers: tuple[str | None, ...]
    group: str = ""
    key: str = ""
    site: str = ""


@dataclass(frozen=True, eq=False)
class Survey:
    """One survey file as read: its schema and its respondents.

    `keyed_by_answers` says that only their answers tell its people apart.

    `file` is the last part of `path`, so two surveys can have the same. `known_as` is the schema's
    own name, where the survey took another. `absent` names the questions that the file has no
    column for, which only a file to predict for may lack. `silent` are the people whose rows are
    all invalid or empty, each with no answers. `places` says where each site's ids first stand, and
    `rivals` names the columns that could be the people in the id's place.
    """

    schema: Schema
    file: str
    respondents: list[Respondent]
    keeps_duplicates: bool = False
    keyed_by_answers: bool = False
    path: Path | None = None
    known_as: str = ""
    absent: tuple[str, ...] = ()
    silent: tuple[Respondent, ...] = ()
    places: dict[tuple[str, str], str] = dataclasses.field(default_factory=dict)
    rivals: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """The survey's name, which is its schema's."""
        return self.schema.name

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each field's position in a respondent's `answers`."""
        return {field: at for at, field in enumerate(self.schema.fields)}

    @cached_property
    def distinct(self) -> list[Respondent]:
        """One respondent for each set of answers, whatever the order of the rows."""
        alike: dict[tuple[str | None, ...], list[Respondent]] = {}
        for respondent in self.respondents:
            alike.setdefault(respondent.answers, []).append(respondent)
        return [
            group[0] if len(group) == 1 else _any_one(group, repr(answers))
            for answers, group in alike.items()
        ]

    @property
    def counted(self) -> list[Respondent]:
        """The rows that go on to be split: all of them, or `distinct` if duplicates are dropped."""
        return self.respondents if self.keeps_duplicates else self.distinct

    @cached_property
    def topics(self) -> list["Topic"]:
        """The survey's outcomes, in the schema's order."""
        return [Topic(self, outcome) for outcome in self.schema.outcomes]

    def samples(self, respondents: Iterable[Respondent]) -> Iterator["Sample"]:
        """Yield a sample for each outcome that each respondent answered."""
        for respondent in respondents:
            for topic in self.topics:
                if respondent.answers[topic.position] is not None:
                    yield Sample(topic, respondent)


def _any_one(group: list[Respondent], salt: str) -> Respondent:
    """Choose one of several duplicates by a hash, so that the rows' order does not matter."""
    return min(group, key=lambda one: hashlib.sha256((salt + one.person).encode()).digest())


class Topic:
    """One outcome of one survey."""

    def __init__(self, survey: Survey, outcome: str) -> None:
        schema = survey.schema
        self.survey, self.outcome = survey, outcome
        self.name = f"{survey.name}/{outcome}"
        self.field = schema.field_of(outcome)
        self.position = survey.positions[self.field]
        self.answers = schema.answers_of(self.field)
        self.severity = schema.outcomes[outcome].severity
        self.items = scale.items if (scale := schema.scales.get(self.field)) else []
        self.sources = list(dict.fromkeys([*self.items, *schema.outcomes[outcome].items]))
        self.instruction = f"{schema.outcomes[outcome].ask} Answer {_either(self.answers)}."

    @property
    def at_risk(self) -> list[int]:
        """The at-risk answer's index, or none for an outcome with more than two answers."""
        answer = self.survey.schema.at_risk_of(self.outcome)
        return [self.answers.index(answer)] if answer else []

    def hidden(self, all_outcomes: bool, own_items: bool) -> set[str]:
        """Return the fields to leave out of the input when this outcome is predicted."""
        outcomes = self.survey.topics if all_outcomes else [self]
        return {topic.field for topic in outcomes} | {
            *(self.sources if own_items else ()),
            *self.survey.absent,
        }


def _either(answers: list[str]) -> str:
    return f"{', '.join(answers[:-1])} or {answers[-1]}"


@dataclass(frozen=True, slots=True)
class Sample:
    """One respondent and one outcome to predict for them.

    This is the {instruction, input, output} format into which the split learning paper serialises a
    survey record.
    """

    topic: Topic
    respondent: Respondent

    @property
    def person(self) -> str:
        """Whose sample it is."""
        return self.respondent.person

    @property
    def outcome(self) -> str:
        """The outcome's name, as `survey/outcome`."""
        return self.topic.name

    @property
    def answer(self) -> str:
        """The `output`, or an empty text if there is none."""
        return self.output or ""

    @property
    def source(self) -> str:
        """The survey's name."""
        return self.topic.survey.name

    @property
    def site(self) -> str:
        """The respondent's site."""
        return self.respondent.site

    @property
    def instruction(self) -> str:
        """The question that the model is asked, with its allowed answers."""
        return self.topic.instruction

    def known(self, hidden: set[str]) -> dict[str, str]:
        """Return the respondent's answers by field, without the missing and the `hidden` ones."""
        answers = zip(self.topic.survey.positions, self.respondent.answers, strict=True)
        return {field: text for field, text in answers if text is not None and field not in hidden}

    def lines(self, hidden: set[str]) -> list[str]:
        """Return each visible answer as `wording: answer`."""
        wording_of = self.topic.survey.schema.wording_of
        return [f"{wording_of(field)}: {text}" for field, text in self.known(hidden).items()]

    def input(self, hidden: set[str]) -> str:
        """Return the visible answers as text, one on each line."""
        return "\n".join(self.lines(hidden))

    @property
    def output(self) -> str | None:
        """The respondent's answer to the outcome, or None if they gave none."""
        return self.respondent.answers[self.topic.position]

    @property
    def label(self) -> int:
        """The index of `output` among the outcome's answers."""
        return self.topic.answers.index(str(self.output))


@dataclass(frozen=True)
class Surveys:
    """The surveys of one task."""

    surveys: tuple[Survey, ...]
    notes: Notes
    synthetic: bool

    @property
    def sources(self) -> list[str]:
        """The surveys' names."""
        return [survey.name for survey in self.surveys]

    @cached_property
    def secret(self) -> bytes:
        """A hash of all the data, for use as a key that only its holders can derive.

        It is never stored.
        """
        rows = (repr((one.person, one.answers)) for s in self.surveys for one in s.counted)
        return hashlib.sha256("".join(sorted(rows)).encode()).digest()

    @property
    def checksum(self) -> str:
        """A hash that identifies the data without revealing `secret`."""
        return hashlib.sha256(self.secret).hexdigest()

    def copied(self, surveys: Iterable[Survey] | None = None) -> "Surveys":
        """Return a copy whose notes the caller may add to. It keeps this data's checksum."""
        fresh = replace(
            self, surveys=tuple(surveys or self.surveys), notes=copy.deepcopy(self.notes)
        )
        vars(fresh)["secret"] = self.secret  # It hashes every row, so copies share it.
        return fresh
