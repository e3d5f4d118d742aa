"""Record a run's people as salted hashes, so that they can be recognised in another file.

The salt is stored beside them, so whoever has the record can test a guess at somebody's id or
answers. It never leaves the run folder.
"""

import hashlib
import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fedmental.config.settings import Config
from fedmental.data.corpus import User
from fedmental.data.people import comparable_id
from fedmental.data.posts.partition import Split
from fedmental.data.surveys.loading import has_id
from fedmental.data.surveys.partition import SurveySplit
from fedmental.data.surveys.schema import Schema
from fedmental.data.surveys.survey import Survey, Surveys
from fedmental.privacy.mechanism import mechanism_of
from fedmental.runs.folder import PEOPLE, read_json
from fedmental.system.cache import replacing

_MOST_ROWS = 128  # A person's smallest hashes are a sample that two files agree on.

SEPARATOR = "\0"
"""Joins a post's words, or a survey row's answers to the questions that are not outcomes."""


@dataclass
class Person:
    """One person's rows, each with its label or outcomes. A row number stands in for no id."""

    id: str
    has_id: bool
    rows: list[tuple[str, str]] = field(default_factory=list)


class Hashed(NamedTuple):
    """A person's id, each row, all rows with their labels, and where a model learnt from them."""

    id: str
    rows: list[str]
    whole: str
    side: str = "test"
    site: str = ""


class RunPeople(NamedTuple):
    """Everybody in a run's data. The `side` of those whom it did not use is `test`."""

    salt: str
    people: list[Hashed]


def salted(salt: str, *parts: str) -> str:
    """Return a short hash of the parts."""
    text = SEPARATOR.join(parts).encode(errors="replace")
    return hashlib.blake2b(text, digest_size=8, key=salt.encode()).hexdigest()


def hashed(person: Person, salt: str, side: str = "test", site: str = "") -> Hashed:
    """Return what is stored of a person."""
    rows = sorted((salted(salt, row), label) for row, label in person.rows if row)
    whole = salted(salt, *dict.fromkeys(row + label for row, label in rows))
    kept = [row for row, _ in rows[:_MOST_ROWS]]
    return Hashed(salted(salt, person.id), kept, whole, side, site and salted(salt, site))


def _own_id(name: str, site: str) -> str:
    """Where each site numbers its own people, the reader puts the site before the id."""
    return comparable_id(name.removeprefix(f"{site}/"))


def user_as_person(user: User) -> Person:
    """Describe a user by their posts, whatever their letter case and spacing."""
    rows = [(SEPARATOR.join(post.casefold().split()), user.label) for post in user.posts]
    return Person(_own_id(user.key, user.site), not user.row, rows)


def inputs_of(schema: Schema) -> set[str]:
    """Return the questions that describe a respondent: those that are not outcomes, if any."""
    return set(schema.questions) - set(map(schema.field_of, schema.outcomes)) or {*schema.questions}


def respondents_as_people(
    surveys: Iterable[Survey], only: Collection[str] | None = None
) -> dict[str, Person]:
    """Describe each `Respondent.person` by their answers, or by those to `only` these questions."""
    people: dict[str, Person] = {}
    for survey in surveys:
        read = sorted(name for name in inputs_of(survey.schema) if only is None or name in only)
        for one in survey.counted:
            answers = ((name, one.answers[survey.positions[name]]) for name in read)
            row = SEPARATOR.join(
                f"{name}={answer}" for name, answer in answers if answer is not None
            )
            label = repr([one.answers[topic.position] for topic in survey.topics])
            person = people.setdefault(one.person, Person(_own_id(one.id, one.site), has_id(one)))
            person.rows.append((row, label))
    return people


def users_of_run(split: Split, secret: bytes) -> RunPeople:
    """Hash the users of a posts run."""
    salt = _salt(secret)
    sides = vars(split.without_silent()).items()
    people = (hashed(user_as_person(u), salt, side, u.site) for side, own in sides for u in own)
    return RunPeople(salt, sorted(people))


def respondents_of_run(
    surveys: Surveys, split: SurveySplit, config: Config, only: Collection[str] | None = None
) -> RunPeople:
    """Hash the respondents of a survey run, with their true answers."""
    real = split.real or split
    trained = real.train
    if config.setting == "prompted" and not config.prompts.shots:
        trained = []
    elif mechanism_of(config).replaces_answers and not real.randomised:  # No cap limits a draw.
        names = {sample.topic.survey.name for sample in real.train}
        trained = [sample for name in names for sample in real.train_pools[name]]
    places = {s.respondent.person: ("validation", s.respondent.site) for s in real.validation}
    places |= {real.truthful(s).respondent.person: ("train", s.respondent.site) for s in trained}
    if real.randomised:  # Also those whose outcome was randomised to no answer.
        true = real.randomised.originals
        places |= {true[name].person: ("train", home.site) for name, home in real.homes.items()}
    # A private run tells apart the training rows that only their answers link.
    for survey in surveys.surveys:
        for one in survey.counted if survey.schema.same_person else ():
            if place := places.get(f"{survey.name}:{one.id}"):
                places[one.person] = place
    salt = _salt(surveys.secret)
    people = respondents_as_people(surveys.surveys, only).items()
    return RunPeople(salt, sorted(hashed(own, salt, *places.get(key, ())) for key, own in people))


def _salt(secret: bytes) -> str:
    """Derive it from the data, so that a run that is repeated writes the same files."""
    return hashlib.sha256(b"people" + secret).hexdigest()[:32]


def write_people(folder: Path, people: RunPeople) -> None:
    """Store a run's people."""
    with replacing(folder / PEOPLE) as file:
        file.write(json.dumps({"format": 1, **people._asdict()}).encode())


def read_people(folder: Path) -> RunPeople | None:
    """Read a run's people. A coordinator's run has none, nor has one from before format 4."""
    if not (folder / PEOPLE).exists():
        return None
    content = read_json(folder / PEOPLE)
    return RunPeople(content["salt"], [Hashed(*one) for one in content["people"]])
