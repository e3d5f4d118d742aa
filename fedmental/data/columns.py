"""Find a table's user, text and label columns, and tell real ids from placeholders.

A model wrote the word lists.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedmental.data.headers import cell_text, column_key, unique_names
from fedmental.errors import InputError

SPREADSHEET_ERROR = re.compile(
    r"#(n/a|div/0!|value!|ref!|name\?|num!|null!|error!|spill!|calc!|#+)|err:\d{3}"
)
_PLACEHOLDER = re.compile(
    r"(u/)?[\[<(]?(deleted|removed|redacted|unknown|unavailable|suspended|anonymous|anon|missing"
    r"|none|null|nan|undefined|n/a|not available|deleted[ _]user|deleted[ _]account)[\]>)]?"
    r"|<na>|\\n|[-?._*]+|-(1|9+)"
)
_ROUNDED = re.compile(r"\d[.,]\d+e\+?\d+|\de\+\d+|\d{16,}[.,]0+")
_KEPT_DIGITS = 15  # A spreadsheet writes zeros after these.
_MIN_SUSPICIOUS_ZEROS = 6
_STRAY_SHARE = 0.01
_IDENTIFYING = re.compile(
    r"[^\s@]@[\w-]|^@\w|https?://|www\."
    r"|\b\d{1,3}(\.\d{1,3}){3}\b"  # An IP address.
    r"|\b[0-9a-f]{8}-?[0-9a-f]{4}"  # A UUID or a hash.
    r"|^\+?\(?\d([ ()/-]{0,2}\d){6,}( ?(x|ext\.?) ?\d+)?$|^\d{2,4}(\.\d{2,4}){2,}$"  # A phone.
    r"|\b\d+[a-z]?,? (\w+ ){1,3}(st|street|rd|road|ave|avenue|lane|ln|drive|dr|way|court|close"
    r"|blvd|boulevard|place|terrace|square)\b|(stra(ss|\u00df)e|str\.|straat|gatan) \d"
    r"|\b[a-z]{1,2}\d[a-z\d]? ?\d[a-z]{2}$"  # A British postcode.
)
_NUMBER_RANGE = re.compile(r"\d*0 ?- ?\d*[09]|\d*01 ?- ?\d*0")


@dataclass(frozen=True)
class Role:
    """What a column is for, and the names that such a column usually has.

    Each of `groups` is a space-separated list of names. An earlier group wins, and two matches from
    one group are ambiguous.
    """

    name: str
    groups: tuple[str, ...]
    other_remedy: str = ""

    @property
    def names(self) -> list[str]:
        """The usual names from all groups."""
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
        "utterance utterances turns dialog dialogue conversation",
    ),
)
LABEL = Role(
    "label",
    ("label labels", "class target condition diagnosis raw_label y", "risk status group outcome"),
    other_remedy=", or add a file of ids and labels, with no text, to the paths",
)
# A table often has several of these, so each is a group of its own.
TIME = Role(
    "time",
    tuple(
        "post_timestamp posted_at post_date post_time date_posted created_utc timestamp "
        "timestamp_ms time_utc datetime created_at created_date created_time creation_date "
        "date_created created posted published_at sent_at utc ts date start_time time".split()
    ),
)
SPEAKER = Role("speaker", ("speaker", "speaker_role", "interlocutor", "role"))
GROUP = Role("group", ())
SITE = Role("site", ())


class NoColumn(InputError):
    """No column, or more than one, could have a role."""


def find_column(path: Path, header: Sequence[str], role: Role, given: str | None) -> int:
    """Return the position of the column named `given`, or else of the usual one for `role`.

    The second column called `text` is given as `text (2)`. Raises NoColumn unless exactly one
    matches.
    """
    if (found := optional_column(path, header, role, given)) is not None:
        return found
    raise no_column(path, header, role, given)


def optional_column(path: Path, header: Sequence[str], role: Role, given: str | None) -> int | None:
    """As `find_column`, but return None if no column matches."""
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
    return None


def no_column(path: Path, header: Sequence[str], role: Role, given: str | None) -> NoColumn:
    """Return the error for a header that lacks a role's column."""
    missing = f"no column named {given!r}" if given else f"no {role.name} column"
    return NoColumn(
        f"{path}, header: {missing}{_describe(header)}. "
        f"Name the {role.name} column with --data.{role.name}_column{role.other_remedy}."
    )


def _describe(header: Sequence[str]) -> str:
    """List the header's names for an error message, if they are safe to show."""
    # Where the header is missing, this row is somebody's id or post, which no message may quote.
    known = {column_key(name) for role in (USER, TEXT, LABEL) for name in role.names}
    if known.intersection(map(column_key, header)):
        return " among " + ", ".join(name[:40] for name in header[:30] if name)
    return " (is the header row missing?)"


def is_placeholder(text: str) -> bool:
    """Whether a cell stands for no value, as `[deleted]` or a spreadsheet's `#N/A` does."""
    text = text.casefold()
    return bool(_PLACEHOLDER.fullmatch(text) or SPREADSHEET_ERROR.fullmatch(text))


def could_identify(text: str) -> bool:
    """Whether lower-case text looks like an address of any kind, a phone or a long number."""
    return bool(_IDENTIFYING.search(text[:200])) and not _NUMBER_RANGE.fullmatch(text)


class RoundedIds:
    """Refuses a column of ids that a spreadsheet or a float has cut short.

    A spreadsheet also takes the odd id, such as 12e003, for a number. On one row it merges nobody.
    """

    def __init__(self) -> None:
        self._rows = 0
        self._rounded: dict[str, str] = {}
        self._zeroed: dict[str, str] = {}
        self._has_whole_one = False

    def note(self, cell: object, place: str) -> None:
        """Record one row's id. Raises InputError if the same rounded id occurs twice."""
        text = cell_text(cell)
        self._rows += 1
        if _ROUNDED.fullmatch(text.casefold()) or (isinstance(cell, float) and abs(cell) >= 1e15):
            if text in self._rounded:
                raise _rounded(self._rounded[text])
            self._rounded[text] = place
        if len(text) > _KEPT_DIGITS and text.isdecimal() and not self._has_whole_one:
            self._zeroed.setdefault(text, place)
            self._has_whole_one = bool(text[_KEPT_DIGITS:].strip("0"))

    def check(self) -> None:
        """After the last row, raise InputError if the column as a whole looks rounded."""
        if len(self._rounded) > _STRAY_SHARE * self._rows:
            raise _rounded(next(iter(self._rounded.values())))
        # Real ids end in zeros by chance, but not all of them.
        zeros = sum(len(text) - _KEPT_DIGITS for text in self._zeroed)
        if not self._has_whole_one and zeros >= _MIN_SUSPICIOUS_ZEROS:
            raise _rounded(next(iter(self._zeroed.values())))


def _rounded(place: str) -> InputError:
    return InputError(
        f"{place}: the user id was stored as a rounded number, as a spreadsheet does with long "
        "ones, so different people may share it. Export the ids again, as text, or correct them."
    )
