"""What the readers produce."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

CONTROL, TREATMENT = "control", "treatment"
_MOST_LISTED = 10

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class User:
    """One person. `level` is the file's own label, and `label` the class it maps to.

    In a table with no ids, `row` counts the rows up to theirs. `site` is from a site column.
    """

    source: str
    id: str
    posts: tuple[str, ...]
    level: str = ""
    label: str = ""
    group: str = ""
    row: int = 0
    site: str = ""

    @property
    def key(self) -> str:
        """What decides their side and seed. A line number would move with others' line breaks."""
        return f"row {self.row}" if self.row else self.id


@dataclass
class Notes:
    """What reading left out or found doubtful. Counts and causes only: never a post."""

    dropped: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)

    def drop(self, what: str, count: int = 1) -> None:
        if count:
            self.dropped[what] += count

    def leave_unread(self, what: str, where: str, names: Sequence[str], remedy: str) -> None:
        if not names:
            return
        self.drop(f"{what} of {where} that are not read", len(names))
        listed = ", ".join(names[:_MOST_LISTED])
        if len(names) > _MOST_LISTED:
            listed += f" and {len(names) - _MOST_LISTED:,} more"
        self.warnings.append(f"{where}: these {what} are not read: {listed}. {remedy}.")

    def log(self) -> None:
        for what, count in self.dropped.items():
            log.warning("Dropped: %d %s", count, what)
        for warning in self.warnings:
            log.warning("Warning: %s", warning)


@dataclass(frozen=True)
class Source:
    """One file or folder as read: the posts and the label of each user id."""

    layout: str
    posts: dict[str, list[str]]
    levels: dict[str, str]
    at_risk: frozenset[str] | None = None
    """The at-risk labels, where the layout fixes them."""
    columns: dict[str, str] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)
    rows: dict[str, int] = field(default_factory=dict)
    sites: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Corpus:
    """The labelled users of one task. `at_risk` is empty where nobody said which classes are."""

    users: tuple[User, ...]
    classes: tuple[str, ...]
    at_risk: tuple[str, ...]
    sources: dict[str, dict[str, str]]
    notes: Notes
    synthetic: bool

    @cached_property
    def secret(self) -> bytes:
        """A key that only holders of the data can derive. It is never stored."""
        digest = hashlib.sha256()
        for user in self.users:
            digest.update(json.dumps([user.id, user.label, user.posts]).encode())
        return digest.digest()

    @property
    def checksum(self) -> str:
        """Tells two corpora apart without giving away `secret`."""
        return hashlib.sha256(self.secret).hexdigest()
