"""Decide who is one person, for posts and surveys alike.

Spellings of an id within a file are one person. What the files cannot settle stops the command
until `--data.same_people` does: an id in several files or sites, and a file that copies another.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from fedmental.config.settings import DataSettings, as_list
from fedmental.data.copies import Contents, Overlap, overlaps, times_repeated
from fedmental.data.corpus import Notes
from fedmental.data.headers import plain
from fedmental.errors import InputError

_DECORATION = re.compile(r"[\u00ad\u200b-\u200f\u2060\ufeff]|^(['@+]|/?u/)(?=.)")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
# After other words, zeros may belong to a name: bond007 is not bond7.
_NUMBERED = re.compile(
    r"(-|(?:[a-z]{1,2}|user|sub|subj|subject|pat|patient|participant|pid|ppt|resp)[-_ ]?)?"
    r"(\d+)(?:[.,]0+)?"
)
_MOST_CAUSES = 5

Written = tuple[str, str]
"""A row's site, which is empty without a site column, and its id as the file spells it."""


@lru_cache(maxsize=2**16, typed=True)
def comparable_id(cell: object) -> str:
    """Return the form that all spellings of an id share: `7`, `7.0` and `007` give `7`."""
    text = _DECORATION.sub("", plain(cell))
    if _THOUSANDS.fullmatch(text):
        return text.replace(",", "")
    if number := _NUMBERED.fullmatch(text):
        return (number[1] or "") + (number[2].lstrip("0") or "0")
    return text


@dataclass(eq=False)
class Roster:
    """Who is in one file.

    Files of one `source` are read as one table, and `part` names each. `places` says where each id
    first stands, and `doubts` are the reader's reasons to think that its ids are not people.
    """

    source: str
    contents: Contents
    places: dict[Written, str] = field(default_factory=dict)
    doubts: Sequence[str] = ()
    part: str = ""


def identify(
    rosters: Sequence[Roster], settings: DataSettings, notes: Notes, asks: bool = True
) -> list[dict[Written, str] | None]:
    """Return, for each file, the one id of the person behind each id as written.

    A copy that is not to be read gets None. An id with one spelling stays as it is. Raises
    InputError, with every cause, where the files are ambiguous, unless `asks` is false.
    """
    same = settings.same_people
    # Several keys are several sites', and each splits its own people.
    across = False if len(as_list(settings.split_keys)) > 1 else same
    causes = [doubt for roster in rosters for doubt in roster.doubts]
    for roster in rosters if asks and same is not False and settings.duplicates == "keep" else ():
        if (times := times_repeated(roster.contents, comparable_id)) > 1:
            causes.append(
                f"{roster.contents.path}: holds all its rows {times} times, as if a copy was "
                "pasted in. Remove the copy, or give each person one id. If they are different "
                "people, give --data.same_people false."
            )
    copies: set[Contents] = set()
    for overlap in overlaps([one.contents for one in rosters], comparable_id) if asks else ():
        if across is False:
            notes.warnings.append(f"{overlap}. They count as other people, as you said.")
        elif across is None or not (overlap.by_id or overlap.is_whole):
            causes.append(_copied(overlap))
        elif not overlap.by_id and overlap.copy not in copies:
            copies.add(overlap.copy)
            notes.drop(
                f"rows of {overlap.copy.path.name}, a copy of {overlap.of.path.name}", overlap.rows
            )
    kept = [roster for roster in rosters if roster.contents not in copies]

    spellings = _by_id(kept, comparable_id)
    if not same and (cause := _case_sensitive(spellings)):
        causes += [cause] * (same is None)
        spellings = _by_id(kept, str)
    if across is None:
        causes += _in_several_files(spellings)
    if same is not False:
        causes += _at_several_sites(spellings)
    if causes and asks:
        raise InputError("\n".join(list(dict.fromkeys(causes))[:_MOST_CAUSES]))

    names: dict[Roster, dict[Written, str]] = {roster: {} for roster in kept}
    respelled = 0
    for found in spellings.values():
        people = defaultdict(list)
        for roster, (site, text) in found:
            file = roster.part if same is False else ""
            home = ("", "", "") if same else (roster.source, file, site)
            people[home].append((roster, (site, text)))
        sharing = Counter(source for source, _, _ in people)
        for (source, file, site), own in people.items():
            texts = {text for _, (_, text) in own}
            respelled += len(texts) > 1
            name = min(texts, key=lambda text: (len(text), text))  # Whatever the rows' order.
            if sharing[source] > 1:
                name = "/".join(filter(None, [file, site, name]))
            for roster, written in own:
                names[roster][written] = name
    if respelled:
        notes.warnings.append(
            f"{respelled:,} ids are written in several ways, such as 7 and 007 or in another "
            "letter case. Each is one person."
        )
    return [names.get(roster) for roster in rosters]


_Spellings = dict[str, list[tuple[Roster, Written]]]


def _copied(overlap: Overlap) -> str:
    same = "give --data.same_people true, and each counts once"
    if not (overlap.by_id or overlap.is_whole):
        same = "keep them in one of the files only, or give each person one id in both"
    return f"{overlap}. If they are the same people, {same}. If not, give --data.same_people false."


def _by_id(rosters: Sequence[Roster], form: Callable[[str], str]) -> _Spellings:
    found: _Spellings = defaultdict(list)
    for roster in rosters:
        for written in roster.places:
            found[form(written[1])].append((roster, written))
    return found


def _case_sensitive(spellings: _Spellings) -> str | None:
    """Describe ids that differ only in case, if they look like random codes such as `aB3x`."""
    for found in spellings.values():
        places = {written[1]: roster.places[written] for roster, written in found}
        if len(places) > 1 and len({text.casefold() for text in places}) == 1:
            break
    else:
        return None
    texts = {text for found in spellings.values() for _, (_, text) in found}
    if sum(map(_has_random_case, texts)) < len(texts) / 5:
        return None
    first, second, *_ = places.values()
    return (
        f"{second}: this id differs only in letter case from the one at {first}, and the ids look "
        "like codes in which case matters. Give --data.same_people true if such ids are one "
        "person, or --data.same_people false if they are two."
    )


def _has_random_case(text: str) -> bool:
    """Whether capitals follow small letters, and are too many for a name such as `DarkHorse`."""
    capitals = sum(map(str.isupper, text))
    return bool(re.search("[a-z].*[A-Z]", text)) and capitals > 0.3 * sum(map(str.isalpha, text))


def _in_several_files(spellings: _Spellings) -> list[str]:
    recurring = []
    for found in spellings.values():
        files = {one: one.places[written] for one, written in found if not one.contents.link}
        if len(files) > 1:
            recurring.append(list(files.values()))
    return [
        f"{places[1]}: this id is also at {places[0]}, and {len(recurring):,} ids recur in several "
        "files. Give --data.same_people true if each is one person, as in waves of a study, or "
        "--data.same_people false if each file numbers its own people."
        for places in recurring[:1]
    ]


def _at_several_sites(spellings: _Spellings) -> list[str]:
    for found in spellings.values():
        first: dict[str, tuple[str, str]] = {}
        for roster, written in found:
            site, place = first.setdefault(roster.source, (written[0], roster.places[written]))
            if site != written[0]:
                return [
                    f"{roster.places[written]}: this id is at another site at {place}. Give each "
                    "person one site, or --data.same_people false if each site numbers its own."
                ]
    return []
