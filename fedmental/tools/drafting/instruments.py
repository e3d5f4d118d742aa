"""Recognise the PHQ-9, the GAD-7 and their short forms in a draft, and offer their totals.

The cut-offs and bands are those of Kroenke et al. (2001, 2003, 2007, 2009) and Spitzer et al.
(2006).
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from fedmental.data.headers import column_key, plain
from fedmental.errors import InputError
from fedmental.tools.drafting.draft import Column, Total

_ANSWERS = ["not at all", "several days", "more than half the days", "nearly every day"]
_OTHER_SPELLINGS = {
    "over half the days": 2,
    "more than half of the days": 2,
    "nearly everyday": 3,
    "almost every day": 3,
}
_KEY_WORDS = {
    "phq": [
        "interest or pleasure|little interest",
        "down, depressed|depressed,? or hopeless",
        "staying asleep|sleeping too much",
        "tired or having|little energy",
        "poor appetite|overeating",
        "bad about your ?self",
        "trouble concentrating",
        "moving or speaking",
        "better off dead",
    ],
    "gad": [
        "nervous, anxious",
        "control worrying",
        "worrying too much",
        "trouble relaxing",
        "hard to sit still",
        "annoyed or irritable",
        "something awful",
    ],
}
_NAME = re.compile(r"(phq|gad)(?:[-_ ]?([24789])(?=\D|0\d))?[-_ .]*(?:q|item)?[-_ ]?0?(\d{1,2})")
_LETTERED = re.compile(r"(phq|gad)(?:[-_ ]?([24789]))?[-_ .]*([a-i])")
_NHANES = re.compile(r"dpq0([1-9])0")
_SUM = re.compile(r"(phq|gad)\d?(total|tot|sum|score|totalscore|severity|cat\w*)")
_SCALE = re.compile(
    r"(phq|gad|k|kessler|cesd|cesdr|dass|epds|pcl|pcptsd|who|pss|ghq|bdi|bai|hads|hamd|audit|dast"
    r"|gds|isi|srq|scl|hscl|bsi|qids|core|mhi|sf|ucla|wemwbs)(\d{1,2})"
)
_SUFFIX = re.compile(r"(?i)[ _-]*(total|sum|score|positive|severity)$")
_MOST_ITEM_ANSWERS = 7

Item = tuple[str, int]

_DEPRESSION = {"minimal": 4, "mild": 9, "moderate": 14, "moderately severe": 19}
_PHQ_4_BANDS = {"normal": 2, "mild": 5, "moderate": 8, "severe": 12}


@dataclass(frozen=True)
class _Form:
    """An instrument: its items, its screening cut-off and its severity bands."""

    name: str
    items: list[Item]
    cut_off: int
    bands: dict[str, int]


def _items(family: str, count: int) -> list[Item]:
    return [(family, number) for number in range(1, count + 1)]


_FORMS = [
    _Form("PHQ-9", _items("phq", 9), 10, _DEPRESSION | {"severe": 27}),
    _Form("PHQ-8", _items("phq", 8), 10, _DEPRESSION | {"severe": 24}),
    _Form("GAD-7", _items("gad", 7), 10, {"minimal": 4, "mild": 9, "moderate": 14, "severe": 21}),
    _Form("PHQ-4", _items("gad", 2) + _items("phq", 2), 6, _PHQ_4_BANDS),
    _Form("PHQ-4", _items("phq-4", 4), 6, _PHQ_4_BANDS),
    _Form("PHQ-2", _items("phq", 2), 3, {}),
    _Form("GAD-2", _items("gad", 2), 3, {}),
]


def find_totals(columns: Sequence[Column]) -> list[Total]:
    """Return the totals of every instrument whose items are all among the columns.

    It also gives each item all four answers in order, since a total adds up their positions.
    """
    found = _recognised(columns)
    texts = {text for column in found.values() for text in column.counts}
    first_code = 1 if "4" in texts else 0
    codings = {item: _coding(column, first_code) for item, column in found.items()}
    totals = []
    for form in _FORMS:
        if not all(codings.get(item) for item in form.items):
            continue
        for item in form.items:
            found[item].kind = {"answers": codings[item]}
            found[item].is_described = True
            found[item].other = None
        names = [found[item].name for item in form.items]
        doubt = ""
        if any(map(str.isdecimal, texts)):
            doubt = f"Its items are taken to be coded {first_code} to {first_code + 3}."
        wording = f"{form.name} total of {form.cut_off} or more"
        bands = {"no": form.cut_off - 1, "yes": 3 * len(names)}
        totals.append(Total(f"{form.name} positive", wording, names, bands, doubt))
        if form.bands:
            name = f"{form.name} severity"
            totals.append(Total(name, name, names, form.bands, doubt))
    return totals


def means_total(name: str, cut_off: float | None, columns: Mapping[str, Collection[str]]) -> bool:
    """Whether a name such as `PHQ-2` means a scale's sum, and not one of these columns.

    `columns` has each one's answers. An item, such as `phq2`, is found only by its exact name.
    Raises InputError if the name and its cut-off fit both.
    """
    key = column_key(name)
    match = _SCALE.fullmatch(key)
    same = [one for one in columns if column_key(one) == key]
    if not (match and same):
        return bool(match) and plain(name) not in map(plain, columns)
    others = {f"{match[1]}{number}" for number in (1, int(match[2]) - 1)}
    is_numbered = others <= set(map(column_key, columns))
    exact = next((columns[one] for one in same if plain(one) == plain(name)), None)
    if exact is None:
        return is_numbered or any(3 <= len(columns[one]) <= 5 for one in same)
    if cut_off is None or not (is_numbered and 0 < len(exact) <= _MOST_ITEM_ANSWERS):
        return False
    if cut_off == 3 and key in ("phq2", "gad2"):
        raise InputError(
            f"'{name}>=3' may mean the sum of items 1 and 2, or the column {name!r}. Write "
            f"'{total_name(name)}>=3' for the sum, or '{name}>=2.5' for that item alone."
        )
    return cut_off > len(_ANSWERS) and match[1] in _KEY_WORDS


def total_name(name: str) -> str:
    """Return the name of a scale's sum: `PHQ-9 total` for `phq9` or `PHQ-9 positive`."""
    key = column_key(_SUFFIX.sub("", name))
    known = (one.name for one in _FORMS if column_key(one.name) == key)
    return f"{next(known, name)} total"


def is_instrument(name: str) -> bool:
    """Whether a name may be that of a known instrument's total."""
    return any(total_name(name) == f"{one.name} total" for one in _FORMS)


def named_total(totals: Sequence[Total], name: str, cut_off: float | None) -> Total | None:
    """Return the total that a name means, cut in two at `cut_off` if one is given."""
    stem = total_name(name).removesuffix(" total")
    is_banded = cut_off is None and column_key(name).endswith("severity")
    wanted = f"{stem} {'severity' if is_banded else 'positive'}"
    total = next((one for one in totals if one.name == wanted), None)
    if total is None or cut_off is None or math.ceil(cut_off) == total.bands["no"] + 1:
        return total
    least, most = math.ceil(cut_off), total.bands["yes"]
    if not 0 < least <= most:
        raise InputError(f"--outcome: the {stem} runs from 0 to {most}. Cut it within that range.")
    wording, bands = f"{stem} total of {least} or more", {"no": least - 1, "yes": most}
    return replace(total, name=f"{stem}>={least}", wording=wording, bands=bands)


def is_ready_made_total(name: str, total: Total) -> bool:
    """Whether a column's name suggests that it already holds this instrument's total."""
    match = _SUM.fullmatch(column_key(name))
    return bool(match and total.name.casefold().startswith(match[1]))


def _recognised(columns: Sequence[Column]) -> dict[Item, Column]:
    """Find the columns that are instruments' items, by wording or else by name.

    An item that is asked twice, as before and after a treatment, is left out.
    """
    pairs = _candidates(columns, may_be_total=False)
    uses = Counter(item for item, _ in pairs)
    found = {item: column for item, column in pairs if uses[item] == 1}
    numbers = sorted(number for family, number in uses if family == "phq")
    if numbers[-1:] > [12]:  # The PHQ-15 asks other things.
        return {item: column for item, column in found.items() if item[0] != "phq"}
    if numbers == [1, 2, 3, 4] and not any(map(_by_wording, found.values())):
        # Which two are on depression differs from form to form.
        return {("phq-4" if f == "phq" else f, n): column for (f, n), column in found.items()}
    return found


def _candidates(columns: Sequence[Column], may_be_total: bool) -> list[tuple[Item, Column]]:
    """Pair columns with the items that their wordings or names suggest.

    Among numbered items, a lettered one such as `GADE` is the question on difficulty.
    """
    numbered = {match[1] for one in columns if (match := _NAME.fullmatch(plain(one.name)))}
    pairs = []
    for column in columns:
        item = _by_wording(column)
        lettered = _LETTERED.fullmatch(plain(column.name))
        is_short = may_be_total or len(column.counts) <= len(_ANSWERS)  # `phq9` may be the total.
        if not item and is_short and not (lettered and lettered[1] in numbered):
            item = _by_name(column)
        if item:
            pairs.append((item, column))
    return pairs


def why_no_total(columns: Sequence[Column], name: str) -> str | None:
    """Say why the columns make no total of this name. Returns None if it is no known instrument."""
    form = next((one for one in _FORMS if column_key(name).startswith(column_key(one.name))), None)
    if form is None:
        unknown = "its items are not known; write its scale in the schema, or name a column exactly"
        return unknown if _SCALE.fullmatch(column_key(name)) else None
    pairs = _candidates(columns, may_be_total=True)
    first_code = int(
        sum("4" in one.counts for _, one in pairs) > sum("0" in one.counts for _, one in pairs)
    )
    for item in form.items:
        own = [column for found, column in pairs if found == item]
        if not own:
            return f"no column is named or worded as its item {item[1]}"
        if len(own) > 1:
            return f"its item {item[1]} is both {own[0].name!r} and {own[1].name!r}; --drop one"
        if not _coding(own[0], first_code):
            codes = [str(first_code + at) for at in range(len(_ANSWERS))]
            odd = sorted(own[0].counts.keys() - {*codes, *_ANSWERS}, key=own[0].counts.__getitem__)
            return f"its item {own[0].name!r} has an unknown answer, {odd[0][:40]!r}"
    return "there are over 12 numbered items, as in the PHQ-15; --drop those that are not its own"


def _by_wording(column: Column) -> Item | None:
    text = plain(f"{column.wording} {column.question}")
    found = [
        (family, number)
        for family, patterns in _KEY_WORDS.items()
        for number, pattern in enumerate(patterns, 1)
        if re.search(pattern, text)
    ]
    return found[0] if len(found) == 1 else None


def _by_name(column: Column) -> Item | None:
    name = plain(column.name)
    if match := _NHANES.fullmatch(name):
        return "phq", int(match[1])
    if match := _NAME.fullmatch(name):
        return match[1], int(match[3])
    if match := _LETTERED.fullmatch(name):
        return match[1], ord(match[3]) - ord("a") + 1
    return None


def _coding(column: Column, first_code: int) -> dict[str, list[str]] | None:
    """Map the instrument's four answers to a column's values. Returns None if it has any other."""
    coding: dict[str, list[str]] = {answer: [] for answer in _ANSWERS}
    codes = [str(first_code + at) for at in range(len(_ANSWERS))]
    given = column.coding if column.is_described else {text: [] for text in column.counts}
    for text, spellings in given.items():
        words = re.sub(r"^\(?\d\W+|\W+\d\)?$", "", text)
        if text in codes:
            at = codes.index(text)
        elif words in _ANSWERS:
            at = _ANSWERS.index(words)
        elif words in _OTHER_SPELLINGS:
            at = _OTHER_SPELLINGS[words]
        else:
            return None
        coding[_ANSWERS[at]] += [one for one in (text, *spellings) if one != _ANSWERS[at]]
    if given.keys() <= set(codes):
        return {answer: [code] for answer, code in zip(_ANSWERS, codes, strict=True)}
    return coding
