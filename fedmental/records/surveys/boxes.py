"""Tick-box questions, whose cells list what was ticked."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from itertools import pairwise

from fedmental.records.headers import plain
from fedmental.records.identity import could_identify
from fedmental.records.surveys.answers import MISSING
from fedmental.records.surveys.schema import ANY_OTHER_BOX

_MOST_BOXES = 50
_LONGEST_BOX = 200
_LEAST_SHARE_OF_TICKS = 0.75  # The rest is what people wrote beside "Other".


def tick_reader(boxes: Collection[str]) -> Callable[[str], set[str]]:
    """The boxes that a `plain` cell lists. A box's own words may hold a separator."""
    by_text = {plain(box): box for box in boxes if box != ANY_OTHER_BOX}
    words = "|".join(map(re.escape, sorted(by_text, key=len, reverse=True)))
    listed = re.compile(rf"(?:^|[;,|]) ?({words})(?= ?[;,|]|$)")

    def read(text: str) -> set[str]:
        ticked = {by_text[found] for found in listed.findall(text) if found}
        if listed.sub("", text).strip(";,| "):
            ticked.add(ANY_OTHER_BOX)
        return ticked

    return read


def find_boxes(cells: Counter[str], may_be_codes: bool) -> list[str]:
    """Empty unless the `plain` cells are lists. With `may_be_codes`, `1,3` can be one."""
    for separator in ";|,":
        if not any(separator in text for text in cells):
            continue
        lists = _lists(cells, separator)
        ticks = Counter[str]()
        for text, parts in lists.items():
            for part in set(parts):
                ticks[part] += cells[text]
        if all(re.fullmatch(r"[+-]?[\d.]+", part) for part in ticks):
            if separator == "," and not _are_codes(lists.values(), may_be_codes):
                continue
            boxes = sorted(ticks, key=lambda code: (len(code), code))
        else:
            boxes = sorted(
                part
                for part, count in ticks.items()
                if count > 1 and len(part) <= _LONGEST_BOX and not could_identify(part)
            )
        # `Yes, often` and `Yes, rarely` are no lists: nothing in them comes both first and later.
        first = {parts[0] for parts in lists.values()}
        later = {part for parts in lists.values() for part in parts[1:]}
        share = sum(ticks[box] for box in boxes) / max(ticks.total(), 1)
        is_list = bool(first & later & set(boxes)) or separator != ","
        if is_list and 1 < len(boxes) <= _MOST_BOXES and share >= _LEAST_SHARE_OF_TICKS:
            return boxes + [ANY_OTHER_BOX] * (len(boxes) < len(ticks))
    return []


def _lists(cells: Counter[str], separator: str) -> dict[str, list[str]]:
    """Pieces that are never seen apart are one box, such as `Counsellor, on campus`."""
    pieces = {
        text: [piece for piece in text.split(separator) if piece.strip()]
        for text in cells
        if text not in MISSING and text.strip(separator + " ")
    }
    following, preceding = defaultdict(set), defaultdict(set)
    for own in pieces.values():
        for one, other in pairwise(["", *map(str.strip, own), ""]):
            following[one].add(other)
            preceding[other].add(one)
    lists = {}
    for text, own in pieces.items():
        parts = own[:1]
        for one, other in pairwise(own):
            is_bound = len(following[one.strip()]) == len(preceding[other.strip()]) == 1
            is_open = parts[-1].count("(") > parts[-1].count(")")
            if separator == "," and other.startswith(" ") and (is_bound or is_open):
                parts[-1] += separator + other
            else:
                parts.append(other)
        lists[text] = [part.strip() for part in parts]
    return lists


def _are_codes(lists: Collection[list[str]], may_be_codes: bool) -> bool:
    """As against numbers with a decimal comma or with thousands."""
    if not all(part.isdecimal() and len(part) < 3 for parts in lists for part in parts):
        return False
    ascend = all(int(one) < int(other) for parts in lists for one, other in pairwise(parts))
    return any(len(parts) > 2 for parts in lists) or (may_be_codes and ascend)
