"""Resolve `--outcome` in a draft: to a column, a cut-off, a tick box or an instrument's total."""

import difflib
import re
import shlex
from collections.abc import Sequence

from fedmental.config.settings import DataSettings, as_list
from fedmental.data.corpus import Notes
from fedmental.data.headers import plain
from fedmental.data.labels import at_risk_answer
from fedmental.data.surveys.answers import is_score
from fedmental.data.surveys.at_risk import choose_at_risk
from fedmental.data.surveys.schema import MAX_OUTCOME_ANSWERS
from fedmental.data.surveys.sheet import Sheet
from fedmental.errors import InputError
from fedmental.tools.drafting.draft import Column, Draft, Total
from fedmental.tools.drafting.guessing import Tally
from fedmental.tools.drafting.instruments import (
    find_totals,
    is_ready_made_total,
    means_total,
    named_total,
    why_no_total,
)
from fedmental.tools.drafting.own_items import own_items
from fedmental.tools.drafting.questions import box_named

_CUT_OFF = re.compile(r"(.+?) *>= *(-?\d{1,15}(?:\.\d+)?)")


def choose_outcomes(
    drafts: Sequence[Draft],
    tallies: Sequence[Tally],
    names: Sequence[str],
    keep: Sequence[str],
    notes: Notes,
) -> None:
    """Set each draft's outcomes and totals from the names given. `keep` may name totals too.

    Raises InputError for a name that no file has, and for a file that has none of them.
    """
    absent = []
    for draft, tally in zip(drafts, tallies, strict=True):
        totals = find_totals([column for column in draft.columns if column.cut_off is None])
        found = {name: _outcome_field(draft, tally, totals, name) for name in names}
        absent.append([name for name in names if not found[name]])
        draft.outcomes = list(dict.fromkeys(filter(None, found.values())))
        kept = [named_total(totals, name, None) for name in keep]
        _add_totals(draft, totals, kept, notes)
    for name in names:
        if all(name in own for own in absent):
            cause = why_no_total(drafts[0].columns, without_cut_off(name))
            if cause:
                raise InputError(
                    f"{drafts[0].file}: cannot add up {name}, since {cause}. Correct that."
                )
            raise no_such_column([one.sheet for one in tallies], without_cut_off(name), "--outcome")
    for draft, own in zip(drafts, absent, strict=True):
        if own and not draft.outcomes:
            raise InputError(
                f"{draft.file}, header: has no outcome ({', '.join(own)}). Name its own with "
                "another --outcome, or leave the file out."
            )
        if own:
            notes.warnings.append(
                f"{draft.file.name}: has no column {', '.join(own)}, so its schema lacks that "
                "outcome."
            )
        for column in draft.columns:
            if column.is_outcome and not (column.counts and column.coding):
                raise _unfit_outcome(column)


def no_such_column(sheets: Sequence[Sheet], name: str, option: str) -> InputError:
    """Return the error for a name that no file has, with the columns that come nearest to it."""
    names = {plain(one): one for sheet in sheets for one in sheet.names}
    words = plain(name).split()
    near = [one for one in names if all(word in one for word in words)]
    near = near or difflib.get_close_matches(plain(name), names)
    others = ", here or in the other files" if len(sheets) > 1 else ""
    remedy = "`fedmental schema PATH` with no options lists the names"
    if near:
        remedy = f"the nearest are {', '.join(repr(names[one]) for one in near[:3])}"
    return InputError(
        f"{sheets[0].path}, header: no one column is named {name!r}{others}. Check {option}; "
        f"{remedy}."
    )


def _outcome_field(draft: Draft, tally: Tally, totals: list[Total], name: str) -> str | None:
    """Return the field that an outcome's name refers to, or None. It may add to `totals`."""
    if column := _column_named(tally, name):
        return tally.sheet.names[column[0]]
    if box := box_named(draft, name):
        box.is_outcome = True
        return box.name
    total = named_total(totals, *split_cut_off(name))
    if total and total not in totals:
        totals.append(total)
    return total.name if total else None


def _add_totals(
    draft: Draft, totals: Sequence[Total], kept: Sequence[Total | None], notes: Notes
) -> None:
    """Add instruments' totals to a draft, and drop columns that already hold a chosen total.

    A short form is added only if it is asked for, or no longer form holds its items.
    """
    columns = {column.name for column in draft.columns}
    for total in totals:
        is_within = any(set(total.items) < set(other.items) for other in totals)
        is_half = all(len(other.items) <= 4 for other in totals)
        is_asked = total.name in draft.outcomes or total in kept
        if total.name not in columns and (is_asked or is_half or not is_within):
            draft.totals.append(total)
    asked = [total for total in draft.totals if total.name in draft.outcomes]
    for column in list(draft.columns):
        if not column.is_outcome and any(is_ready_made_total(column.name, one) for one in asked):
            draft.columns.remove(column)
            draft.dropped.setdefault("Would give the outcome away.", []).append(column.name)
    if draft.totals and not asked and not any(kept):
        offered = ", ".join(repr(total.name) for total in draft.totals)
        notes.warnings.append(
            f"{draft.file.name}: in `fedmental schema`, --outcome can also name its totals: "
            f"{offered}."
        )


def check_outcomes(drafts: Sequence[Draft], notes: Notes, settings: DataSettings) -> None:
    """Refuse outcomes with too few or too many answers, and drafts with no other question.

    A site may have only one class, if other sites have the rest. Then note each outcome's answer at
    risk, and the columns that it was worked out from.
    """
    outcomes = [column for draft in drafts for column in draft.columns if column.is_outcome]
    for column in outcomes:
        same = [one for one in outcomes if one is column or (one.item and one.item == column.item)]
        given = {answer for one in same for answer in one.counts}
        if len(given) < 2 or not 2 <= len(column.coding) <= MAX_OUTCOME_ANSWERS:
            raise _unfit_outcome(column)
        if is_score(column.coding):
            notes.warnings.append(
                f"{column.file.name}: {column.name!r} looks like a score, and its "
                f"{len(column.coding)} values become separate classes. Cut it in two, as in "
                f"--outcome '{column.name}>=10', or model the number with `fedmental regress`."
            )
        if len(same) == 1 and len(drafts) > 1:
            notes.warnings.append(
                f"{column.file.name}: no other file has the outcome {column.name!r} with like "
                "answers. If one does ask it, give both the same `item` and word the answers alike."
            )
    for draft in drafts:
        if len(draft.columns) <= 1 and outcomes:
            raise InputError(
                f"{draft.file}: no column but the outcome looks like a closed question. Check the "
                "header row; for free text, use a posts/ config."
            )
    _name_at_risk(drafts, as_list(settings.at_risk))
    for draft in drafts:
        for column in (one for one in draft.columns if one.is_outcome and not one.box):
            if items := own_items(draft, column, settings):
                draft.further.setdefault(column.name, {})["items"] = items


def _name_at_risk(drafts: Sequence[Draft], names: Sequence[str]) -> None:
    """Give each outcome with two answers its `at_risk`. Raises InputError for all in doubt."""
    outcomes = [(draft, one) for draft in drafts for one in draft.columns if one.is_outcome]
    chosen, doubts = choose_at_risk([one.coding for _, one in outcomes], names), []
    for (draft, column), named in zip(outcomes, chosen, strict=True):
        coding = column.coding
        if at_risk := named or at_risk_answer(coding):
            draft.further[column.name] = {"at_risk": at_risk}
            if list(coding)[1] != at_risk != "yes":  # Every coding then gives the same model.
                column.kind = {"answers": dict(reversed(coding.items()))}
        elif len(coding) == 2:
            first, second = map(shlex.quote, coding)
            doubts.append(
                f"{column.file}, column {column.name!r}: cannot tell which answer is at risk. Give "
                f"--data.at_risk {first} or --data.at_risk {second}."
            )
    if doubts:
        raise InputError(" ".join(doubts))


def _unfit_outcome(column: Column) -> InputError:
    count = len(column.coding) if len(column.coding) > MAX_OUTCOME_ANSWERS else len(column.counts)
    return InputError(
        f"{column.file}, column {column.name!r}: has {count} different answers, and an outcome "
        f"needs 2 to {MAX_OUTCOME_ANSWERS}. Name another, or cut numbers in two, as in --outcome "
        f"'{column.name}>=10'. To model a number, use `fedmental regress`."
    )


def split_cut_off(name: str) -> tuple[str, float | None]:
    """Return the column and the number in `COLUMN>=NUMBER`, or any other name and None."""
    match = _CUT_OFF.fullmatch(name)
    return (match[1], float(match[2])) if match else (name, None)


def without_cut_off(name: str) -> str:
    """Return the column's name in `COLUMN>=NUMBER`. Any other name is returned as is."""
    return split_cut_off(name)[0]


def outcome_columns(tally: Tally, names: Sequence[str]) -> dict[int, float | None]:
    """Map the position of each outcome's column to its cut-off, or to None."""
    return dict(filter(None, (_column_named(tally, name) for name in names)))


def _column_named(tally: Tally, name: str) -> tuple[int, float | None] | None:
    sheet = tally.sheet
    name, cut_off = (name, None) if plain(name) in map(plain, sheet.names) else split_cut_off(name)
    if means_total(name, cut_off, dict(zip(sheet.names, tally.counts, strict=True))):
        return None
    at = sheet.find(name)
    return None if at is None else (at, cut_off)
