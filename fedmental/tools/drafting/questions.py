"""Make questions of one file's columns, and find those to drop."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from fedmental.data.columns import could_identify
from fedmental.data.headers import column_key, plain
from fedmental.data.surveys.answers import (
    NO_ANSWER,
    YES_NO,
    as_number,
    in_order,
    is_on_a_scale,
)
from fedmental.data.surveys.cells import find_boxes, tick_reader
from fedmental.data.surveys.schema import ANY_OTHER_BOX, MAX_OUTCOME_ANSWERS
from fedmental.data.surveys.sheet import (
    is_from_qualtrics,
    is_from_redcap,
    is_tools_own,
    is_write_in,
)
from fedmental.data.surveys.values import read_values
from fedmental.tools.drafting.codebook import Entry, describe
from fedmental.tools.drafting.draft import Column, Draft
from fedmental.tools.drafting.guessing import (
    DEMOGRAPHIC,
    FREE_TEXT,
    TOOLS_OWN,
    Tally,
    guess_answers,
    reason_to_drop,
)
from fedmental.tools.drafting.owners import Owners

_OTHER = "other"
# REDCap's missing data codes, such as "asked but unknown" and "not asked".
_REDCAP_MISSING = frozenset(
    "ni inv unk nask asku nav msk navu np qs qi trc unc der pinf ninf".split()
)
_COPING = re.compile(r"humou?r|denial|venting|self.?blame|reframing|disengagement|cop(e|ing)\b")
_MOST_KEPT_ANSWERS = 100
_FEWEST_TO_SHOW_RARITY = 20
_MOST_WRITTEN_IN = 0.3


@dataclass(frozen=True)
class Wishes:
    """What the user asked for, by column position, and the codebook's entries.

    `outcomes` maps to a cut-off or None, and `unwanted` to the reason for dropping a column.
    """

    outcomes: dict[int, float | None]
    unwanted: dict[int, str]
    kept: Collection[int]
    entries: dict[str, Entry]

    @property
    def chosen(self) -> set[int]:
        """The columns that were given any role."""
        return {*self.outcomes, *self.unwanted, *self.kept}


def sort_columns(draft: Draft, tally: Tally, wishes: Wishes, owners: Owners) -> None:
    """Add each of a file's columns to the draft, as questions or as a dropped column."""
    sheet = tally.sheet
    is_redcap = is_from_redcap(sheet)
    taken = set(map(plain, sheet.names))
    for at, name in enumerate(sheet.names):
        if name == draft.id or name in tally.invalid_if:
            continue
        column = _column(tally, at, wishes)
        boxes = [] if column.is_outcome or column.is_described else _boxes(tally, at)
        if len(boxes) > 1:
            boxes = _shared_boxes(boxes, tally.cells[at], owners)
        elif (
            not (boxes or column.is_described) and tally.cells[at].total() >= _FEWEST_TO_SHOW_RARITY
        ):
            _hide_write_ins(column, owners)
        reason = wishes.unwanted.get(at)
        entry = wishes.entries.get(plain(name))
        if at not in wishes.chosen:
            if entry and entry.identifies:
                reason = "Identifying, as the codebook says."
            elif is_tools_own(name, is_redcap) and not _is_own_status(tally, at):
                reason = TOOLS_OWN
            else:
                reason = _drop_reason(tally, at, column, boxes)
        if reason:
            if tally.counts[at] or column.wording:
                draft.dropped.setdefault(reason, []).append(name)
            continue
        repeat = name.removeprefix(sheet.wordings[at])
        if re.fullmatch(r" \(\d+\)", repeat):
            column.wording += repeat
        column.wording = column.wording or name
        if boxes:
            draft.columns += _box_questions(column, boxes, tally.cells[at], taken)
        else:
            if column.kind is None and not column.is_outcome:
                column.kind = {"text": True}
            _comment_on_order(column)
            draft.columns.append(column)


def _drop_reason(tally: Tally, at: int, column: Column, boxes: list[str]) -> str | None:
    """Return why a column should be dropped, or None."""
    if boxes:
        counts = Counter(dict.fromkeys(boxes, 2))
        return reason_to_drop(column.name, column.wording, counts, {"answers": boxes})
    reason = reason_to_drop(column.name, column.wording, column.counts, column.kind)
    if reason == DEMOGRAPHIC and _is_coping_score(column, tally):
        return None
    given = tally.counts[at]
    is_closed = len(given) < given.total() and all(map(is_on_a_scale, given))
    is_closed |= column.is_described
    is_closed |= column.counts.keys() <= {"checked", "unchecked"}
    if not reason and not is_closed and is_write_in(tally.sheet, at):
        return FREE_TEXT
    return reason


def _is_own_status(tally: Tally, at: int) -> bool:
    """Whether `Status` is a question, such as on marriage, and not a survey tool's own."""
    sheet = tally.sheet
    is_exported = any(sheet.find(name) is not None for name in ("ResponseId", "StartDate"))
    is_state = any(
        re.search("complete|partial|ip address|finished", one) for one in tally.counts[at]
    )
    return plain(sheet.names[at]) == "status" and not (is_exported or is_state)


def _is_coping_score(column: Column, tally: Tally) -> bool:
    """Whether a column such as `Religion` is a scale of the COPE, and not a person's faith."""
    is_named = "religion" in plain(column.wording) and bool(column.numbers)
    return is_named and any(_COPING.search(plain(one)) for one in tally.sheet.wordings)


def _column(tally: Tally, at: int, wishes: Wishes) -> Column:
    """Draft one column from its values and from any codebook entry or stored labels."""
    sheet = tally.sheet
    is_outcome = at in wishes.outcomes
    cut_off = wishes.outcomes.get(at)
    wording = " ".join(sheet.wordings[at].replace("_", " ").split())[:500]
    counts = tally.counts[at].copy()
    column = Column(sheet.path, sheet.names[at], wording, counts, None, is_outcome)
    if is_from_redcap(sheet):
        column.missing += sorted(_REDCAP_MISSING.intersection(counts))
        for code in column.missing:
            del counts[code]
    if at in wishes.kept and not is_outcome:
        column.most_answers = _MOST_KEPT_ANSWERS
    column.thousands, is_sure = tally.marks[at]
    if not is_sure:
        column.doubts.append(
            f"{column.thousands!r} in its numbers may mark decimals or thousands, and `thousands` "
            "says the latter"
        )
    entry = wishes.entries.get(plain(column.name))
    if entry is None and sheet.variables:
        variable = sheet.variables[at]
        entry = Entry(wording, "", tuple(variable.answers.items()))
        column.missing += variable.missing
    labelled = describe(column, entry, is_cut=cut_off is not None) if entry else []
    if not column.is_described:
        _read_values(column, labelled)
    if cut_off is not None:
        _apply_cut_off(column, cut_off)
    return column


def _read_values(column: Column, labelled: Collection[str]) -> None:
    """Take a column's no-answer codes out and its other spellings together, and guess its kind."""
    reading = read_values(column.counts, column.wording, column.is_outcome, labelled)
    column.counts = reading.counts
    column.missing += reading.missing
    column.guessed_missing = reading.missing
    column.read_as |= reading.read_as
    column.doubts += reading.doubts
    if reading.missing:
        column.comments.append(
            f"Likely no-answer codes: {', '.join(reading.missing)}. If they are answers, take them "
            "out of `missing`."
        )
    column.kind = guess_answers(column.counts, column.is_outcome, column.most_answers)


def _apply_cut_off(column: Column, cut_off: float) -> None:
    """Turn a numeric column into yes or no at the cut-off."""
    sides = Counter[str]()
    for text, count in column.counts.items():
        number = as_number(text)
        if number is not None:  # A run names each other cell.
            sides["yes" if number >= cut_off else "no"] += count
    column.counts = sides
    column.kind = {"answers": "yes_no"}
    column.cut_off = cut_off
    column.wording += f" is {cut_off:g} or more"


def _hide_write_ins(column: Column, owners: Owners) -> None:
    """Replace the answers that look written in with `other`, or make the column free text.

    An answer that only one person gave is probably their own words, so no schema may list it.
    """
    counts = column.counts
    if column.numbers or column.cut_off is not None or (column.kind or {}).get("number"):
        return
    rare = [
        text
        for text in counts
        if could_identify(text)
        or (
            owners.is_one_persons([text]) and text not in NO_ANSWER and not _is_graded(text, counts)
        )
    ]
    written = sum(counts[text] for text in rare)
    if not rare or len(counts) - len(rare) >= column.most_answers:
        return
    if written > _MOST_WRITTEN_IN * counts.total():
        column.kind = None
        return
    for text in rare:
        del counts[text]
    counts[_OTHER] += written
    column.kind = guess_answers(counts, column.is_outcome, column.most_answers)
    if column.coding:
        column.other = _OTHER
        column.comments.append(
            f"Answers that look written in are not listed, and are read as `other`: {written:,}."
        )


def _shared_boxes(boxes: list[str], cells: Counter[str], owners: Owners) -> list[str]:
    """Take out the tick boxes that are one person's own words."""
    read = tick_reader(boxes)
    ticked = {text: read(text) for text in cells}
    shared = [
        box
        for box in boxes
        if box != ANY_OTHER_BOX
        and (
            as_number(box) is not None
            or not owners.is_one_persons([text for text in cells if box in ticked[text]])
        )
    ]
    return shared + [ANY_OTHER_BOX] * (len(shared) < len(boxes))


def _is_graded(text: str, counts: Counter[str]) -> bool:
    if as_number(text) is not None or text in YES_NO:
        return True
    if len(counts) > 10 * MAX_OUTCOME_ANSWERS or not is_on_a_scale(text):
        return False
    usual = [one for one, count in counts.items() if count > 1 and is_on_a_scale(one)]
    return bool(usual and in_order([*usual, text]))


def _comment_on_order(column: Column) -> None:
    answers = list(column.coding)
    if column.is_described or column.numbers or len(answers) < 2 or in_order(answers):
        return
    if len(answers) > 2:
        column.comments.append("Could not order these answers. If they have an order, give it.")


def _boxes(tally: Tally, at: int) -> list[str]:
    """Return a column's tick boxes, or an empty list if it has none.

    SurveyMonkey gives each box a column, whose cells repeat the box's words or are blank.
    """
    sheet = tally.sheet
    cells = tally.cells[at]
    given = [text for text in cells if text]
    if (len(given) == 1 and not is_write_in(sheet, at)) or given == ["other"]:
        wording = plain(sheet.wordings[at])
        is_code = given[0].isdecimal() and "" in cells and " - " in wording
        is_named = " - " in wording and wording.endswith(given[0])
        return given if is_named or is_code else []
    return find_boxes(cells, is_from_qualtrics(sheet))


def _box_questions(
    column: Column, boxes: list[str], cells: Counter[str], taken: set[str]
) -> list[Column]:
    """Make a yes/no question for each of a column's tick boxes."""
    read = tick_reader(boxes)
    ticks = Counter[str]()
    for text, count in cells.items():
        ticks.update(dict.fromkeys(read(text), count))
    questions = []
    for box in boxes:
        counts = +Counter(no=cells.total() - ticks[box], yes=ticks[box])
        question = Column(column.file, column.name, column.wording, counts, {"answers": "yes_no"})
        question.box = box
        if len(boxes) > 1:
            label = "written in" if box == ANY_OTHER_BOX else box
            question.source = column.name
            question.wording = f"{column.wording.removesuffix(' - Selected Choice')} - {label}"
            question.name = f"{column.name} - {label}"
            while plain(question.name) in taken:
                question.name += " (box)"
        questions.append(question)
    return questions


def box_named(draft: Draft, name: str) -> Column | None:
    """Return the tick box with this name or wording, or None."""
    key = column_key(name)
    boxes = (column for column in draft.columns if column.source)
    return next((one for one in boxes if key in map(column_key, (one.name, one.wording))), None)
