"""The types that the readers of posts produce: users, sources, the corpus and notes on reading."""

import hashlib
import json
import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

log = logging.getLogger(__name__)

CONTROL, TREATMENT = "control", "treatment"
_MOST_LISTED = 10


class Post(NamedTuple):
    """A post as a file has it.

    `time` is in seconds: None if the file has no times, and NaN if this one cannot be read. A date
    such as 01/02/2024 has a second reading, `month_first`, until it is known which comes first.
    """

    text: str
    time: float | None = None
    month_first: float | None = None
    speaker: str = ""

    @property
    def is_timed(self) -> bool:
        """Whether it has a time."""
        return self.time is not None and not math.isnan(self.time)

    @property
    def has_reading(self) -> bool:
        """Whether it has a time, with the day or with the month first."""
        return self.is_timed or self.month_first is not None


@dataclass(frozen=True)
class User:
    """One person and their posts.

    `level` is the file's own label, and `label` the class that it maps to. In a table with no ids,
    `row` is the number of their row. `site` is from a site column. `times` are the posts' own,
    in seconds and in order, and are empty where the file has none.
    """

    source: str
    id: str
    posts: tuple[str, ...]
    level: str = ""
    label: str = ""
    group: str = ""
    row: int = 0
    site: str = ""
    times: tuple[float, ...] = ()

    outcome = ""
    """Posts have one outcome, which needs no name."""

    @property
    def person(self) -> str:
        """What tells this user from those of every source."""
        return f"{self.source}\0{self.id}"

    @property
    def history(self) -> list[Post]:
        """The posts with their times."""
        return [Post(*pair) for pair in zip_longest(self.posts, self.times)]

    @property
    def answer(self) -> str:
        """The class, which is empty for a silent user."""
        return self.label

    @property
    def is_silent(self) -> bool:
        """Whether this user has no class. A private run counts them, and they send zero."""
        return not self.label

    @property
    def key(self) -> str:
        """The text from which this user's split and training seed are derived.

        It is the id, or else the row number. A line number would change with line breaks in other
        people's posts.
        """
        return f"row {self.row}" if self.row else self.id


def first_few(names: Sequence[str]) -> str:
    """List the first names, and count the rest."""
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more


@dataclass
class Notes:
    """What reading left out or found doubtful. Counts and causes only: never a post."""

    dropped: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)

    def drop(self, what: str, count: int = 1) -> None:
        """Count `count` more dropped things of the kind that `what` describes."""
        if count:
            self.dropped[what] += count

    def leave_unread(self, what: str, where: str, names: Sequence[str], remedy: str) -> None:
        """Count and warn of the files or worksheets in `names`, which were not read."""
        if not names:
            return
        self.drop(f"{what} of {where} that are not read", len(names))
        self.warnings.append(f"{where}: these {what} are not read: {first_few(names)}. {remedy}.")

    def log(self) -> None:
        """Log every count of dropped things, and every warning."""
        for what, count in self.dropped.items():
            log.warning("Dropped: %d %s", count, what)
        for warning in self.warnings:
            log.warning("Warning: %s", warning)


@dataclass(frozen=True)
class Source:
    """One file or folder as read: the posts and the label of each user id."""

    layout: str
    posts: dict[str, list[Post]]
    levels: dict[str, str]
    at_risk: frozenset[str] | None = None
    """The at-risk labels, where the layout fixes them."""
    columns: dict[str, str] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)
    rows: dict[str, int] = field(default_factory=dict)
    sites: dict[str, str] = field(default_factory=dict)
    known_labels: frozenset[str] | None = None
    """Every label that it may hold, where the layout fixes them."""
    with_two_labels: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Corpus:
    """The labelled users of one task. `at_risk` is empty where nobody said which classes are.

    `silent` are the people with no label or no post. `labels_declared` says that the classes follow
    from a list that was fixed beforehand, and not from the labels that were found.
    """

    users: tuple[User, ...]
    classes: tuple[str, ...]
    at_risk: tuple[str, ...]
    sources: dict[str, dict[str, str]]
    notes: Notes
    synthetic: bool
    silent: tuple[User, ...] = ()
    labels_declared: bool = False

    @cached_property
    def secret(self) -> bytes:
        """A hash of all the data, for use as a key that only its holders can derive.

        It is never stored.
        """
        digest = hashlib.sha256()
        for user in self.users:
            digest.update(json.dumps([user.id, user.label, user.posts]).encode())
        return digest.digest()

    @property
    def checksum(self) -> str:
        """A hash that identifies the data without revealing `secret`."""
        return hashlib.sha256(self.secret).hexdigest()
