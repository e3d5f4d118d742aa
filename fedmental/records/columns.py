"""Find the user, text and label columns in a header."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedmental.errors import InputError
from fedmental.records.headers import column_key, unique_names


@dataclass(frozen=True)
class Role:
    """What a column is for. An earlier group of names wins; two from one group are ambiguous."""

    name: str
    groups: tuple[str, ...]
    other_remedy: str = ""

    @property
    def names(self) -> list[str]:
        return " ".join(self.groups).split()


USER = Role(
    "user",
    (
        "user_id author_id participant_id subject_id account_id person_id patient_id uid",
        "user author username author_name screen_name anonymized_screen_name handle participant",
        "account person",
        "id",
    ),
    other_remedy=", or --data.row_per_user true if each row is a different person",
)
TEXT = Role(
    "text",
    (
        "text texts post posts post_text post_body tweet tweets tweet_text full_text body "
        "selftext content message messages",
        "comment comments history",
    ),
)
LABEL = Role(
    "label",
    ("label labels", "class target condition diagnosis raw_label y", "risk status group outcome"),
)
GROUP = Role("group", ())
SITE = Role("site", ())


class NoColumn(InputError):
    """No column, or more than one, could have a role."""


def find_column(path: Path, header: Sequence[str], role: Role, given: str | None) -> int:
    """The second column called `text` is given as `text (2)`."""
    unique = unique_names(header)
    if given and given in unique:
        return unique.index(given)
    option = f"--data.{role.name}_column"
    for names in [[given]] if given else [group.split() for group in role.groups]:
        keys = {column_key(name) for name in names}
        among = unique if given else header
        found = [at for at, name in enumerate(among) if column_key(name) in keys]
        if len(found) == 1:
            return found[0]
        if found:
            raise NoColumn(
                f"{path}, header: more than one column could be the {role.name} "
                f"({', '.join(unique[at] for at in found)}). Choose one with {option}."
            )
    missing = f"no column named {given!r}" if given else f"no {role.name} column"
    raise NoColumn(
        f"{path}, header: {missing}{_describe(header)}. "
        f"Name the {role.name} column with {option}{role.other_remedy}."
    )


def _describe(header: Sequence[str]) -> str:
    # Where the header is missing, this row is somebody's post, which no message may quote.
    known = {column_key(name) for role in (USER, TEXT, LABEL) for name in role.names}
    if known.intersection(map(column_key, header)) or all(
        re.fullmatch(r"(?!\d+$)[\w.-]{0,40}", name) for name in header
    ):
        return " among " + ", ".join(name[:40] for name in header[:30] if name)
    return " (is the header row missing?)"
