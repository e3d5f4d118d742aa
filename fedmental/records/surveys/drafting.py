"""`fedmental schema`: draft a schema for a survey that has none, or for several together."""

import logging
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedmental.config.settings import DataSettings, PathLike, as_list
from fedmental.errors import InputError
from fedmental.records.corpus import Notes
from fedmental.records.readers import data_settings
from fedmental.records.surveys.answers import MISSING, answer_text, plain
from fedmental.records.surveys.codebook import Codebook, Entry
from fedmental.records.surveys.describing import describe
from fedmental.records.surveys.draft import Column, Draft
from fedmental.records.surveys.guessing import NO_ANSWER, guess_answers, is_id, reason_to_drop
from fedmental.records.surveys.proposing import share_items
from fedmental.records.surveys.schema import MAX_OUTCOME_ANSWERS
from fedmental.records.surveys.sheet import Sheet, open_sheet
from fedmental.records.surveys.tables import file_names, slug, survey_tables
from fedmental.records.table import column_key

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Tally:
    """How often each answer occurs in each of a file's columns."""

    sheet: Sheet
    counts: list[Counter[str]]


def schema(
    path: PathLike | Sequence[PathLike],
    outcomes: Sequence[str] = (),
    drop: Sequence[str] = (),
    *,
    codebook: PathLike | None = None,
    out: PathLike | None = None,
    **data: Any,
) -> str:
    """A schema for the table, as YAML. `outcomes` and `drop` name columns.

    Several tables, or a folder of them, give a YAML stream whose schemas share their items.
    `codebook` is a table of wordings and codes. `out` is a folder to write each schema into.
    Other keywords are `--data.sheet`, `--data.encoding`, `--data.site_column` and `--data.reader`.
    """
    notes = Notes()
    paths = [path] if isinstance(path, str | os.PathLike) else path
    settings = data_settings(path=[os.fspath(one) for one in paths], **data)
    outcomes, drop = (as_list(x if isinstance(x, str) else list(x)) for x in (outcomes, drop))
    book = None if codebook is None else Codebook(Path(codebook), notes, settings.encoding)
    files = _tables(settings, book, notes)
    expected = [*outcomes, *drop, *(book.variables if book else ())]
    tallies = [_tally(file, expected, settings, notes) for file in files]
    _check_names(tallies, outcomes, "--outcome")
    _check_names(tallies, drop, "--drop")

    names = file_names(files) if len(files) > 1 else [_name_of(files[0])]
    drafts = []
    for tally, name in zip(tallies, names, strict=True):
        draft = Draft(tally.sheet.path, name)
        entries = _entries(book, tally.sheet, notes) if book else {}
        if book or len(files) > 1:
            draft.missing = _take_out_no_answers(tally)
        asked = _outcome_columns(tally.sheet, outcomes, notes)
        unwanted = _unwanted_columns(tally.sheet, drop, settings.site_column)
        _fill(draft, tally, asked, unwanted, entries)
        drafts.append(draft)
    share_items(drafts)
    _check_outcomes(drafts, notes)
    notes.log()
    if out is not None:
        _write(drafts, Path(out).expanduser())
    return "---\n".join(draft.text() for draft in drafts)


def _tables(settings: DataSettings, book: Codebook | None, notes: Notes) -> list[Path]:
    """A pattern such as `*.csv` takes in the codebook too."""
    files = survey_tables(settings, notes)
    if book is None:
        return files
    files = [file for file in files if not file.samefile(book.path)]
    if not files:
        raise InputError(f"{book.path}: is the codebook. Give the survey's table as PATH.")
    return files


def _tally(file: Path, expected: Sequence[str], settings: DataSettings, notes: Notes) -> _Tally:
    with open_sheet(file, expected, settings, notes) as sheet:
        cells_seen = [Counter[str]() for _ in sheet.names]
        for _, cells in sheet.rows:
            for seen, cell in zip(cells_seen, cells, strict=False):
                seen[cell if isinstance(cell, str) else answer_text(cell)] += 1
    values = [Counter[str]() for _ in sheet.names]
    for counts, seen in zip(values, cells_seen, strict=True):
        for cell, count in seen.items():
            text = answer_text(cell)
            if text not in MISSING:
                counts[text] += count
    if not any(values):
        raise InputError(f"{file}: has no rows below the header. Give the survey's answers.")
    return _Tally(sheet, values)


def _name_of(file: Path) -> str:
    return slug(file.name.split(".")[0])[:60] or "survey"


def _entries(book: Codebook, sheet: Sheet, notes: Notes) -> dict[str, Entry]:
    entries = book.entries_for(sheet.path)
    absent = [name[:40] for name in sheet.names if plain(name) not in entries]
    if len(absent) == len(sheet.names):
        raise InputError(
            f"{book.path}: describes no column of {sheet.path}. Check its variables' names, and "
            "that its column of files has this file's name or a part of it."
        )
    if absent:
        notes.warnings.append(
            f"{sheet.path.name}: {len(absent)} columns are not in the codebook: "
            f"{', '.join(absent[:20])}."
        )
    return entries


def _take_out_no_answers(tally: _Tally) -> list[str]:
    """With `Refused` among them, a number would be of one kind here and another there."""
    found = set()
    for counts in tally.counts:
        for text in NO_ANSWER.intersection(counts):
            found.add(text)
            del counts[text]
    return sorted(found)


def _find(sheet: Sheet, name: str) -> int | None:
    """By its name, or else by its wording."""
    at = sheet.find(name)
    worded = [at for at, text in enumerate(sheet.wordings) if column_key(text) == column_key(name)]
    return worded[0] if at is None and len(worded) == 1 else at


def _check_names(tallies: Sequence[_Tally], names: Sequence[str], option: str) -> None:
    for name in names:
        if all(_find(tally.sheet, name) is None for tally in tallies):
            others = " or of the other files" if len(tallies) > 1 else ""
            raise InputError(
                f"{tallies[0].sheet.path}, header{others}: no one column is named {name!r}. Check "
                f"{option}; `fedmental schema PATH` with no options lists the names."
            )


def _outcome_columns(sheet: Sheet, outcomes: Sequence[str], notes: Notes) -> list[int]:
    found = {name: _find(sheet, name) for name in outcomes}
    absent = [name for name, at in found.items() if at is None]
    if absent and len(absent) == len(found):
        raise InputError(
            f"{sheet.path}, header: has no outcome ({', '.join(absent)}). Name its own with "
            "another --outcome, or leave the file out."
        )
    if absent:
        notes.warnings.append(
            f"{sheet.path.name}: has no column {', '.join(absent)}, so its schema lacks that "
            "outcome."
        )
    return [at for at in found.values() if at is not None]


def _unwanted_columns(sheet: Sheet, drop: Sequence[str], site: str | None) -> dict[int, str]:
    """Each with the reason."""
    found = [_find(sheet, name) for name in drop]
    unwanted = {at: "As asked." for at in found if at is not None}
    if site:
        at = sheet.find(site)
        if at is None:
            raise InputError(
                f"{sheet.path}, header: no column named {site!r}. Check --data.site_column."
            )
        unwanted[at] = "The site."
    return unwanted


def _fill(
    draft: Draft,
    tally: _Tally,
    asked: list[int],
    unwanted: dict[int, str],
    entries: dict[str, Entry],
) -> None:
    if unwanted.keys() & asked:
        raise InputError(
            f"{draft.file}: a column is both an --outcome and a --drop or the site. Choose one."
        )
    draft.outcomes = [tally.sheet.names[at] for at in asked]
    for at, name in enumerate(tally.sheet.names):
        column = _column(tally, at, at in asked, entries.get(plain(name)))
        if column.is_outcome and not (column.counts and column.coding):
            raise _unfit_outcome(column)
        reason = unwanted.get(at) or reason_to_drop(
            name, column.wording, column.counts, column.kind
        )
        can_be_id = not (column.is_outcome or draft.id or at in unwanted)
        if can_be_id and is_id(name, column.counts):
            draft.id = name
        elif column.is_outcome or not reason:
            repeat = name.removeprefix(" ".join(tally.sheet.wordings[at].split()))
            if re.fullmatch(r" \(\d+\)", repeat):
                column.wording += repeat
            column.wording = column.wording or name
            draft.columns.append(column)
        elif column.counts or column.wording:
            draft.dropped.setdefault(reason, []).append(name)


def _column(tally: _Tally, at: int, is_outcome: bool, entry: Entry | None) -> Column:
    sheet = tally.sheet
    wording = " ".join(sheet.wordings[at].replace("_", " ").split())[:500]
    counts = tally.counts[at]
    kind = guess_answers(counts, is_outcome)
    column = Column(sheet.path, sheet.names[at], wording, counts, kind, is_outcome)
    if entry:
        describe(column, entry)
    return column


def _check_outcomes(drafts: Sequence[Draft], notes: Notes) -> None:
    """A site may have one class, if others have the rest."""
    outcomes = [column for draft in drafts for column in draft.columns if column.is_outcome]
    for column in outcomes:
        same = [one for one in outcomes if one is column or (one.item and one.item == column.item)]
        given = {answer for one in same for answer in one.counts}
        if len(given) < 2 or not 2 <= len(column.coding) <= MAX_OUTCOME_ANSWERS:
            raise _unfit_outcome(column)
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


def _unfit_outcome(column: Column) -> InputError:
    count = len(column.coding) if len(column.coding) > MAX_OUTCOME_ANSWERS else len(column.counts)
    return InputError(
        f"{column.file}, column {column.name!r}: has {count} different answers, and an outcome "
        f"needs 2 to {MAX_OUTCOME_ANSWERS}. Group them into bands, or name another."
    )


def _write(drafts: Sequence[Draft], folder: Path) -> None:
    targets = [folder / f"{draft.name}.yaml" for draft in drafts]
    for target in targets:
        if os.path.lexists(target):
            raise InputError(f"{target}: already exists. Give another --out, or remove it.")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file. Give --out a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for draft, target in zip(drafts, targets, strict=True):
        with target.open("x", encoding="utf-8") as file:
            file.write(draft.text())
    log.info("Read the drafts, then give --data.schema '[%s]'.", ", ".join(map(str, targets)))
