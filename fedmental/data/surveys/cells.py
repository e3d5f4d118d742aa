"""Turn a cell into its question's answer, or into the boxes that were ticked."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from functools import lru_cache
from itertools import pairwise
from typing import Any

from rapidfuzz import fuzz

from fedmental.data.columns import SPREADSHEET_ERROR, could_identify
from fedmental.data.headers import cell_text, plain
from fedmental.data.surveys.answers import (
    MISSING,
    NO_ANSWER,
    REFUSALS,
    SCALE_WORDS,
    answer_text,
    as_number,
    has_doubtful_comma,
)
from fedmental.data.surveys.schema import ANY_OTHER_BOX, Question, Schema
from fedmental.data.surveys.values import value_of

_MOST_BOXES = 50
_LONGEST_BOX = 200
_LEAST_SHARE_OF_TICKS = 0.75  # The rest is what people wrote beside "Other".

MAX_TEXT_CHARACTERS = 100_000
_MIN_TYPO_SIMILARITY = 70  # Out of 100.
_memoised = lru_cache(maxsize=4096, typed=True)  # A column repeats a few values.

Reader = Callable[[Any], str | None]


class CellReaders:
    """Functions that turn a cell into an answer, one for each question of a schema.

    `each` holds them in the schema's order. `read_as_other` counts, by question, the cells read as
    `other`, and `with_decimal_comma` names the questions in which an ambiguous comma was read as a
    decimal mark. In a file that `is_new` to a model, a refusal that the schema has no place for is
    no answer.
    """

    def __init__(self, schema: Schema, has_decimal_commas: bool, is_new: bool = False) -> None:
        self._is_new = is_new
        self.read_as_other = Counter[str]()
        self.with_decimal_comma: set[str] = set()
        self._schema = schema
        self._has_decimal_commas = has_decimal_commas
        self._boxes: dict[str, list[str]] = defaultdict(list)
        for name, question in schema.questions.items():
            if question.box:
                self._boxes[schema.column_of(name)].append(question.box)
        self.each = [self._reader(name, question) for name, question in schema.questions.items()]

    def _reader(self, name: str, question: Question) -> Reader:
        """Build one question's function, which gives None for a missing answer."""
        missing = MISSING | set(map(answer_text, [*self._schema.missing, *question.missing]))
        boxes = self._boxes[self._schema.column_of(name)]
        if self._is_new and not (question.other or question.text or ANY_OTHER_BOX in boxes):
            missing |= REFUSALS
        if question.box:
            return _box_reader(question.box, boxes, missing)
        spellings = question.spellings()
        read_as = {answer_text(cell): answer_text(to) for cell, to in question.read_as.items()}

        @_memoised
        def read(cell: Any) -> tuple[str | None, bool]:
            text = answer_text(cell)
            if question.thousands:
                text = value_of(plain(cell), question.thousands)
            elif self._has_decimal_commas and has_doubtful_comma(text) and text not in spellings:
                self.with_decimal_comma.add(name)
                text = value_of(text, ".")
            text = read_as.get(text, text)
            number = as_number(text)
            if question.cut_off is not None and number is not None and text not in missing:
                return "yes" if number >= question.cut_off else "no", False
            if text in spellings and not (question.cut_off is not None and text in missing):
                return spellings[text], False
            if text in missing:
                return None, False
            if question.other:
                return question.other, True
            return _unlisted(cell, text, question), False

        def counted(cell: Any) -> str | None:
            answer, is_other = read(cell)
            if is_other:
                self.read_as_other[name] += 1
            return answer

        return counted


def _unlisted(cell: Any, text: str, question: Question) -> str:
    """Read a cell that is no listed answer as free text or a number, or raise ValueError."""
    if question.text:
        if len(text) > MAX_TEXT_CHARACTERS:
            raise ValueError(f"the text is over {MAX_TEXT_CHARACTERS:,} characters")
        return " ".join(cell_text(cell).encode(errors="replace").decode().split())
    if has_doubtful_comma(text):
        raise ValueError(
            f"the comma of {_quoted_if_safe(text)} may mark decimals or thousands, and the "
            "question's `thousands` does not say which"
        )
    if question.cut_off is not None:
        raise ValueError(f"{_quoted_if_safe(text)} is not a plain number")
    if question.number:
        low, high = question.number
        if (number := as_number(text)) is None or not low <= number <= high:
            raise ValueError(
                f"{_quoted_if_safe(text)} is not a plain number from {low:g} to {high:g}"
            )
        return text
    answers = list(question.answers or ())
    raise ValueError(
        f"{_quoted_if_safe(text, answers)} is not one of its answers ({', '.join(answers[:12])})"
    )


def _box_reader(box: str, boxes: list[str], missing: set[str]) -> Reader:
    """Build the function that reads one tick box as yes or no. A blank cell means no."""
    ticked_in = tick_reader(boxes)

    @_memoised
    def read(cell: Any) -> str | None:
        text = plain(cell)
        ticked = ticked_in(text)
        if ticked == {ANY_OTHER_BOX} and answer_text(text) in missing:
            return None
        if ANY_OTHER_BOX in ticked and ANY_OTHER_BOX not in boxes:
            raise ValueError(f"it lists something that is no `box` ({', '.join(boxes[:12])})")
        return "yes" if box in ticked else "no"

    return read


def _quoted_if_safe(text: str, answers: Collection[str] = ()) -> str:
    """Quote a value for an error message, if that is safe.

    In a shifted row the value may be a name or a phone number, which no message may quote.
    """
    is_small = len(text) <= 5 and not any(map(str.isalpha, text)) and not text.isdecimal()
    is_small |= len(text) <= 4 and text.isdecimal()
    is_usual = text in SCALE_WORDS | NO_ANSWER or SPREADSHEET_ERROR.fullmatch(text)
    is_typo = len(text) < 60 and any(
        fuzz.ratio(text, plain(answer)) >= _MIN_TYPO_SIMILARITY for answer in answers
    )
    is_safe = is_small or is_usual or (is_typo and not could_identify(text))
    return repr(text) if is_safe else "a value (not shown, as it might identify someone)"


def tick_reader(boxes: Collection[str]) -> Callable[[str], set[str]]:
    """Return a function that gives the boxes ticked in a cell, once `plain` has normalised it.

    A box's own wording may contain a separator.
    """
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
    """Infer a multiple-choice column's tick boxes from the counts of its `plain` cells.

    Returns an empty list unless the cells are lists. With `may_be_codes`, `1,3` can be a list.
    """
    for separator in ";|,":
        if sum(count for text, count in cells.items() if separator in text) < 2:
            continue
        lists = _split_cells(cells, separator)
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


def _split_cells(cells: Counter[str], separator: str) -> dict[str, list[str]]:
    """Split each cell into boxes.

    Parts that never occur apart stay one box, such as `Counsellor, on campus`.
    """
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
    """Whether comma-separated digits are lists of codes, rather than decimals or thousands."""
    if not all(part.isdecimal() and len(part) < 3 for parts in lists for part in parts):
        return False
    ascend = all(int(one) < int(other) for parts in lists for one, other in pairwise(parts))
    return any(len(parts) > 2 for parts in lists) or (may_be_codes and ascend)
