"""Find the columns of several drafts that are one item, by name, wording and answers."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import combinations

from rapidfuzz import fuzz, utils

from fedmental.data.headers import column_key, plain
from fedmental.data.surveys.answers import as_number
from fedmental.tools.drafting.draft import Column, Draft
from fedmental.tools.drafting.guessing import guess_answers

Group = list[Column]

# Out of 100. A like name needs only some words in common, and a like wording needs no name.
_LIKE_NAME = 75
_RELATED_WORDING = 60
_LIKE_WORDING = 85
_MOST_SPAN_RATIO = 4  # Beyond it, two numbers are probably in different units.
_LEAST_TO_SHOW_A_SPAN = 10
_MOST_STEPS, _LEAST_SHARED = 30, 0.03
_WORD = re.compile(r"[^\W_]+|[<>=+%\u2264\u2265]|^-")


def share_items(drafts: Sequence[Draft]) -> None:
    """Give matching columns of the drafts one `item`, the same answers, and notes on doubts."""
    uses = Counter[str]()
    for group in _merge_similar(_same_named(drafts)):
        if len(group) == 1:
            continue
        item = group[0].name[:200]
        uses[plain(item)] += 1
        if uses[plain(item)] > 1:
            item += f" #{uses[plain(item)]}"
        for column in group:
            column.item = item
            column.comments += _doubts(column, group)
        _harmonise_answers(group)


def _same_named(drafts: Sequence[Draft]) -> list[Group]:
    """Group the columns that have the same name and compatible answers."""
    by_name: dict[str, Group] = {}
    for draft in drafts:
        keys = Counter(column_key(column.name) for column in draft.columns)
        for column in draft.columns:
            key = column_key(column.name)
            # `Q1_1` and `Q11` can be two columns of one file.
            by_name.setdefault(key if keys[key] == 1 else plain(column.name), []).append(column)
    groups = []
    for columns in by_name.values():
        own: list[Group] = []
        # The fullest first: two small sites may have no answer in common.
        for column in sorted(columns, key=lambda one: -len(one.counts)):
            group = next((one for one in own if _can_join(one, [column])), None)
            if group:
                group.append(column)
            else:
                own.append([column])
        if len(own) > 1:
            for column in columns:
                column.comments.append(
                    "Another file has this name with other answers, so it is not the same item."
                )
        groups += own
    return groups


def _merge_similar(groups: list[Group]) -> list[Group]:
    """Merge similar groups, the most similar first. No file may have two columns of one item."""
    pairs = [
        (_similarity(groups[first], groups[second]), first, second)
        for first, second in combinations(range(len(groups)), 2)
        if _in_other_files(groups[first], groups[second])
    ]
    owners = list(range(len(groups)))
    for similarity, first, second in sorted(pairs, key=lambda pair: -pair[0]):
        kept = owners[first]
        absorbed = owners[second]
        if similarity and _can_join(groups[kept], groups[absorbed]):
            groups[kept] += groups[absorbed]
            groups[absorbed] = []
            owners = [kept if owner == absorbed else owner for owner in owners]
    return [group for group in groups if group]


def _in_other_files(first: Group, second: Group) -> bool:
    return {one.file for one in first}.isdisjoint(one.file for one in second)


def _can_join(first: Group, second: Group) -> bool:
    if not _in_other_files(first, second) or first[0].is_outcome != second[0].is_outcome:
        return False
    return all(_compatible(first[0], column) for column in second)


def _numbers_agree(first: Column, second: Column) -> bool:
    ranges = [(min(one.numbers), max(one.numbers)) for one in (first, second)]
    narrow, wide = sorted(ranges, key=lambda ends: ends[1] - ends[0])
    if first.coding and second.coding:
        # 0 to 3 and 1 to 4 are probably one scale with other codes, which only a person can say.
        return wide[0] <= narrow[0] and narrow[1] <= wide[1]
    if narrow[1] < wide[0] or wide[1] < narrow[0]:
        return False
    if min(first.counts.total(), second.counts.total()) < _LEAST_TO_SHOW_A_SPAN:
        return True
    if column_key(first.name) == column_key(second.name) and _is_one_count(first, second, narrow):
        return True
    return wide[1] - wide[0] <= _MOST_SPAN_RATIO * max(narrow[1] - narrow[0], 1)


def _is_one_count(first: Column, second: Column, narrow: tuple[float, float]) -> bool:
    """Whether both have people on the same few whole numbers, as hours and minutes would not."""
    steps = [str(step) for step in range(int(narrow[0]) + 1, int(min(narrow[1], _MOST_STEPS)) + 1)]
    return all(
        all(map(float.is_integer, one.numbers))
        and sum(one.counts[step] for step in steps) >= _LEAST_SHARED * one.counts.total()
        for one in (first, second)
    )


def _compatible(first: Column, second: Column) -> bool:
    if first.numbers and second.numbers:
        return _numbers_agree(first, second)
    answers = [set(map(_answer_key, one.coding)) for one in (first, second)]
    return len(answers[0] & answers[1]) > min(map(len, answers)) / 2


def _answer_key(answer: str) -> str:
    """Normalise an answer's punctuation, keeping the signs that change its meaning.

    `Rarely (once a month)` equals `Rarely - once a month`, but `<5` is not `>5`.
    """
    return answer if as_number(answer) is not None else " ".join(_WORD.findall(answer)) or answer


def _similarity(first: Group, second: Group) -> float:
    """Score two groups' similarity in name and wording. Zero means too unlike to propose."""
    name = fuzz.ratio(column_key(first[0].name), column_key(second[0].name))
    pairs = [(one, other) for one in _wordings(first) for other in _wordings(second)]
    if not pairs:
        return name if name >= _LIKE_NAME else 0
    whole = max(fuzz.token_sort_ratio(*pair) for pair in pairs)
    partly = max(fuzz.token_set_ratio(*pair) for pair in pairs)
    are_codes = all(_is_code(group[0].name) for group in (first, second))
    if whole >= _LIKE_WORDING or (are_codes and name >= _LIKE_NAME and partly >= _RELATED_WORDING):
        return name + whole
    return 0


def _is_code(name: str) -> bool:
    return len(name.split()) < 3


def _wordings(group: Group) -> set[str]:
    """Return the group's wordings, without those that only repeat a name such as `Q12`."""
    texts = set()
    for column in group:
        if column_key(column.wording) != column_key(column.name) or not _is_code(column.name):
            texts.add(column.wording)
        texts.add(column.question)
    return set(map(utils.default_process, texts)) - {""}


def _doubts(column: Column, group: Group) -> list[str]:
    """Return comments on what the user should confirm about a column's match."""
    others = {
        other.name: other
        for other in group
        if column_key(other.name) != column_key(column.name) or _worded_apart(column, other)
    }
    doubts = [
        f"Confirm that this is the same question as {other.name} of {other.file.name}"
        + ("" if other.wording == other.name else f' ("{other.wording[:100]}")')
        + ". If not, remove `item`."
        for other in others.values()
    ]
    answers = {frozenset(map(_answer_key, one.coding)) for one in group}
    if len(answers) > 1 and not all(one.numbers and not one.coding for one in group):
        doubts.append("Its answers differ between files. Check that like ones mean the same.")
    return doubts


def _worded_apart(first: Column, second: Column) -> bool:
    pairs = [(one, other) for one in _wordings([first]) for other in _wordings([second])]
    return max((fuzz.token_set_ratio(*pair) for pair in pairs), default=100) < _LIKE_WORDING


def _harmonise_answers(group: Group) -> None:
    """Spell an item's answers the same way in every file."""
    if all(column.numbers for column in group):
        _harmonise_numbers(group)
        return
    spelt: dict[str, str] = {}
    for column in group:
        for answer in column.coding:
            spelt.setdefault(_answer_key(answer), answer)
    for column in group:
        own = column.coding
        if len(set(map(_answer_key, own))) < len(own):
            continue  # Punctuation tells two of its answers apart.
        # An outcome needs the same classes, in the same order, in every file.
        coding = {answer: list[str]() for answer in spelt.values() if column.is_outcome}
        for answer, codes in own.items():
            common = spelt[_answer_key(answer)]
            coding[common] = codes if common == answer else [*codes, answer]
        if list(coding.items()) != list(own.items()):
            column.kind = {"answers": coding if any(coding.values()) else list(coding)}


def _harmonise_numbers(group: Group) -> None:
    """Give a numeric item the same kind in every file.

    Whole hours in one file and half hours in another become a number in both.
    """
    pooled = sum((column.counts for column in group), Counter[str]())
    kind = guess_answers(pooled, group[0].is_outcome)
    if kind is None or not all(column.coding for column in group):
        kind = {"number": ["-inf", "inf"]}
    for column in group:
        if column.coding:
            column.kind = kind
