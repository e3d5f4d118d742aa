"""Find a column that could name people, in a table whose id may only number its rows.

A model wrote these English word lists.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from fedmental.data.columns import is_placeholder
from fedmental.data.headers import cell_text, column_key, plain
from fedmental.data.people import comparable_id

PERSON = "participant|subject|subj|person|user|student|patient|client|employee|member|worker"
MARK = "id|identifier|identification|number|num|no|nr|code|key"
_PERSON_ID = re.compile(
    rf"(your|unique|anonymous|study)?({PERSON}|respondent|record|case|resp|part|pat|ppt|panel)"
    rf"({MARK}|idnumber)|seqn|[psu]id|prolificp?id|mturkid|usubjid|mrn"
)
# Each could also head a question: whether somebody is a student, or which school subject.
_PERSON_NAME = re.compile(
    rf"({PERSON}|respondent)(name)?|(study)?id|(your|recipient)?email(address)?|(your|full)name"
)
_AUTHOR = re.compile(
    r"(post|tweet|comment|from)?(author|poster|writer|sender|speaker|redditor|creator|owner|account"
    rf"|profile|handle|screen|nick|login|pseudonym|alias)({MARK}|name|fullname|handle|hash)?"
    r"|(posted|written|created|submitted)by|user(name|handle|screenname)"
)
_TRAIT = re.compile(
    r"\b(gender|sex|age|race|ethnicity|religion|country|nation\w*|state|region|province|county|city"
    r"|town|location|place|zip\w*|post ?code|postal|lang\w*|(sub)?forum|sub(reddit)?|board"
    r"|community|topic|category|flair|\w*tags?|keywords?|title|platform|device|browser|site"
    r"|clinic|hospital|ward|school|class|course|team|department|household|family|cluster|psu|strat\w+"
    r"|group|arm|cohort|batch|wave|visit|split|fold|label|diagnos\w+|icd\w*|condition|emotion|occupation"
    r"|job|profession|degree|major|interviewer|annotator|rater|date|\w*time\w*|year|month|week|day|hour"
    r"|score|total|count|length|karma|likes|followers|income|phq\w*|gad\w*|bdi\w*|version)\b"
)
_CODE = re.compile(r"[a-z]{1,12}[-_ ]?\d+[a-z]?|[0-9a-f-]{16,}|\S+@\S+")
_QUANTITY = re.compile(r"[(\[].*|-?\d*[.,]\d+(e.*)?|\d{1,4}[-/.:]\d{1,2}([-/.: t].*)?")
FEWEST_PEOPLE = 3
MOST_ANSWERS = 20
_LONGEST_NAME = 80


def is_person_id(name: str) -> bool:
    """Whether a column's name says that it identifies people."""
    return bool(_PERSON_ID.fullmatch(column_key(name)))


def is_code(text: str) -> bool:
    """Whether lower-case text looks like a code for a person, such as `p017`."""
    return bool(_CODE.fullmatch(text))


class Rivals:
    """Watches some columns, by position and name, for a person who has several of a table's ids.

    The columns in `by_name` count only if their name says that they hold people.
    """

    def __init__(self, columns: dict[int, str], by_name: Iterable[int] = ()) -> None:
        self._by_name = set(by_name)
        self._names = {
            at: name
            for at, name in columns.items()
            if _is_named(name) or not (at in self._by_name or is_trait(name))
        }
        self._cells: dict[int, list[str]] = {at: [] for at in self._names}
        self._labels: dict[Hashable, str] = {}
        self._rows: set[int] = set()

    def note(self, own_id: Hashable, row: Hashable, cells: Sequence[Any], label: str = "") -> None:
        """Record a row. `row` is its posts or answers, by which a repeated row is known."""
        if not self._names:
            return
        self._rows.add(hash((own_id, row)))
        if own_id not in self._labels:
            self._labels[own_id] = label
            for at, own in self._cells.items():
                own.append(cell_text(cells[at])[: _LONGEST_NAME + 1])

    def found(self) -> list[str]:
        """Name the columns that could be the people, if the ids hardly ever have a second row."""
        if len(self._rows) > 1.1 * len(self._labels):
            return []
        labels = list(self._labels.values())
        return [
            name
            for at, name in self._names.items()
            if _could_name_people(name, self._cells[at], labels, at in self._by_name)
        ]


def _is_named(name: str) -> bool:
    return any(one.fullmatch(column_key(name)) for one in (_PERSON_ID, _PERSON_NAME, _AUTHOR))


def is_trait(name: str) -> bool:
    """Whether a column's name says that it holds what many people share, such as a forum."""
    return bool(
        _TRAIT.search(re.sub(r"[\W_]+", " ", plain(re.sub("([a-z])([A-Z])", r"\1 \2", name))))
    )


def _could_name_people(name: str, cells: list[str], labels: list[str], by_name: bool) -> bool:
    """Judge a column by its name and its values. `labels` are the same rows', or are empty."""
    labels_of: dict[str, Counter[str]] = defaultdict(Counter)
    for (text, label), count in Counter(zip(cells, labels, strict=True)).items():
        if text and text != "NA" and not is_placeholder(text):
            labels_of[comparable_id(text)][label] += count
    sizes = [own.total() for own in labels_of.values()]
    people, rows = len(sizes), sum(sizes)
    if people < FEWEST_PEOPLE or people == rows:
        return False
    are_codes = sum(map(is_code, labels_of)) > 0.9 * people
    if _is_named(name):
        is_sure = is_person_id(name) or (any(labels) and _AUTHOR.fullmatch(column_key(name)))
        if is_sure or people > (MOST_ANSWERS / 4 if are_codes else MOST_ANSWERS):
            return True
    are_names = sum(
        len(text) <= _LONGEST_NAME and text.count(" ") < 3 and not _QUANTITY.fullmatch(text)
        for text in labels_of
    )
    if by_name or are_names < 0.9 * people or rows < len(cells) / 2 or people > 0.95 * rows:
        return False
    if people > MOST_ANSWERS and (are_codes or len(set(sizes)) == 1):
        return True
    if not any(labels):  # Among a survey's many columns, words and numbers are mostly answers.
        return False
    if people > MOST_ANSWERS and not all(
        t.lstrip("-").isdecimal() and len(t) < 5 for t in labels_of
    ):
        return True
    # One person has one label, while those who share a trait have several.
    mixed = sum(own.total() - max(own.values()) for own in labels_of.values())
    by_chance = (rows - people) * (1 - max(Counter(labels).values()) / len(labels))
    return people > MOST_ANSWERS / (4 if are_codes else 2) and by_chance > 3 + 10 * mixed
