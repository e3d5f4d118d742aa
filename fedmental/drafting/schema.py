"""`fedmental schema`: draft a schema for a survey that has none, or for several together."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedmental.config.settings import DataSettings, PathLike, as_list
from fedmental.data.corpus import Notes
from fedmental.data.headers import plain
from fedmental.data.readers import data_settings
from fedmental.data.surveys.answers import NO_ANSWER
from fedmental.data.surveys.ids import counts_upwards, find_id, own_id
from fedmental.data.surveys.matching import file_names, slug, survey_tables
from fedmental.data.surveys.sheet import Sheet, is_from_redcap, open_sheet
from fedmental.drafting.codebook import Codebook, Entry
from fedmental.drafting.draft import Draft
from fedmental.drafting.guessing import Tally, tally_file
from fedmental.drafting.outcomes import (
    check_outcomes,
    choose_outcomes,
    outcome_columns,
    without_cut_off,
)
from fedmental.drafting.owners import Owners
from fedmental.drafting.questions import Wishes, sort_columns
from fedmental.drafting.shared_items import share_items
from fedmental.errors import InputError

log = logging.getLogger(__name__)


def schema(
    path: PathLike | Sequence[PathLike],
    outcomes: Sequence[str] = (),
    drop: Sequence[str] = (),
    *,
    keep: Sequence[str] = (),
    id_column: str | None = None,
    codebook: PathLike | None = None,
    out: PathLike | None = None,
    **data: Any,
) -> str:
    """Draft a schema for a survey table, and return it as YAML.

    `outcomes`, `drop`, `keep` and `id_column` name columns. An outcome may also be
    `COLUMN>=NUMBER`, a tick box, or a total such as `PHQ-9`.

    Several tables, or a folder of them, give a YAML stream whose schemas share their items.
    `codebook` is a table of wordings and codes. `out` is a folder to write each schema into. Other
    keywords are `--data.sheet`, `--data.encoding`, `--data.site_column` and `--data.reader`.
    """
    notes = Notes()
    paths = [path] if isinstance(path, str | os.PathLike) else path
    settings = data_settings(path=[os.fspath(one) for one in paths], **data)
    outcomes, drop, keep = (
        as_list(names if isinstance(names, str) else list(names))
        for names in (outcomes, drop, keep)
    )
    book = None if codebook is None else Codebook(Path(codebook), notes, settings.encoding)
    files = _tables(settings, book, notes)
    expected = [*outcomes, *map(without_cut_off, outcomes), *drop, *keep]
    expected += [*as_list(id_column), *(book.variables if book else ())]
    tallies = [tally_file(file, expected, settings, notes) for file in files]
    for names, option in ((drop, "--drop"), (keep, "--keep"), (as_list(id_column), "--id")):
        _check_names(tallies, names, option)

    names = file_names(files) if len(files) > 1 else [_name_of(files[0])]
    drafts, asked, owners = [], [], Owners()
    for tally, name in zip(tallies, names, strict=True):
        sheet = tally.sheet
        draft = Draft(sheet.path, name, invalid_if=tally.invalid_if)
        if book or len(files) > 1:
            draft.missing = _take_out_no_answers(tally)
        wishes = Wishes(
            outcome_columns(sheet, outcomes),
            _unwanted_columns(sheet, drop, settings.site_column),
            [at for at in map(sheet.find, keep) if at is not None],
            _entries(book, sheet, notes) if book else {},
        )
        _check_column_roles(sheet, wishes, id_column)
        draft.id = _id(tally, wishes, id_column, notes)
        with open_sheet(sheet.path, expected, settings, Notes()) as again:
            owners.add(again, draft.id, tally.dated)
        drafts.append(draft)
        asked.append(wishes)
    for draft, tally, wishes in zip(drafts, tallies, asked, strict=True):
        sort_columns(draft, tally, wishes, owners)
        _warn_of_codes(draft, notes)
    choose_outcomes(drafts, [tally.sheet for tally in tallies], outcomes, notes)
    if len(drafts) > 1:
        share_items(drafts)
    check_outcomes(drafts, notes)
    notes.log()
    if out is not None:
        _write(drafts, Path(out).expanduser())
    return "---\n".join(draft.text() for draft in drafts)


def _tables(settings: DataSettings, book: Codebook | None, notes: Notes) -> list[Path]:
    """List the survey tables without the codebook, which a pattern such as `*.csv` also matches."""
    files = survey_tables(settings, notes)
    if book is None:
        return files
    files = [file for file in files if not file.samefile(book.path)]
    if not files:
        raise InputError(f"{book.path}: is the codebook. Give the survey's table as PATH.")
    return files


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


def _take_out_no_answers(tally: Tally) -> list[str]:
    """Remove answers such as `Refused` from the counts, and return them.

    Otherwise a question would be a number in one file and a list of answers in another.
    """
    found = set()
    for counts in tally.counts:
        for text in NO_ANSWER.intersection(counts):
            found.add(text)
            del counts[text]
    return sorted(found)


def _check_names(tallies: Sequence[Tally], names: Sequence[str], option: str) -> None:
    for name in names:
        if all(tally.sheet.find(name) is None for tally in tallies):
            others = " or of the other files" if len(tallies) > 1 else ""
            raise InputError(
                f"{tallies[0].sheet.path}, header{others}: no one column is named {name!r}. Check "
                f"{option}; `fedmental schema PATH` with no options lists the names."
            )


def _unwanted_columns(sheet: Sheet, drop: Sequence[str], site: str | None) -> dict[int, str]:
    """Map the positions of the `--drop` and site columns to the reason for dropping them."""
    unwanted = {at: "As asked." for at in map(sheet.find, drop) if at is not None}
    if site:
        at = sheet.find(site)
        if at is None:
            raise InputError(
                f"{sheet.path}, header: no column named {site!r}. Check --data.site_column."
            )
        unwanted[at] = "The site."
    return unwanted


def _check_column_roles(sheet: Sheet, wishes: Wishes, id_column: str | None) -> None:
    if wishes.unwanted.keys() & wishes.outcomes:
        raise InputError(
            f"{sheet.path}: a column is both an --outcome and a --drop or the site. Choose one."
        )
    if wishes.unwanted.keys() & wishes.kept:
        raise InputError(f"{sheet.path}: a column is both a --keep and a --drop or the site.")
    if id_column and sheet.find(id_column) in {*wishes.outcomes, *wishes.unwanted, *wishes.kept}:
        raise InputError(f"{sheet.path}: the --id column has another role too. Choose one.")


def _id(tally: Tally, wishes: Wishes, id_column: str | None, notes: Notes) -> str | None:
    """Return the name of the id column: the one that was given, or else a guess, or None."""
    sheet = tally.sheet
    taken = {*wishes.outcomes, *wishes.unwanted, *wishes.kept}
    at = sheet.find(id_column) if id_column else None
    if at is None:
        at = find_id(sheet, tally.counts, [at for at in range(len(sheet.names)) if at not in taken])
    if at is None and 0 not in taken:
        first = tally.counts[0]
        if is_from_redcap(sheet) and len(first) > 2 and not re.match("redcap_", sheet.names[0]):
            at = 0  # Whatever a project calls it, REDCap puts the record's id first.
        elif counts_upwards(first) and len(first) < first.total():
            notes.warnings.append(
                f"{sheet.path.name}: {sheet.names[0]!r} counts upwards, with repeats. If it names "
                "people, draft again with --id, or one can be in both training and test."
            )
    if at is None:
        return None
    ids = {text: rows for text, rows in tally.counts[at].items() if own_id(text)}
    if several := sum(rows > 1 for rows in ids.values()):
        notes.warnings.append(
            f"{sheet.path.name}: {sheet.names[at]!r} is taken as the id, and {several:,} of its "
            f"{len(ids):,} people have several rows. If that is wrong, give --id or --drop."
        )
    return sheet.names[at]


def _warn_of_codes(draft: Draft, notes: Notes) -> None:
    columns = [column for column in draft.columns if column.guessed_missing]
    if columns:
        listed = (f"{', '.join(one.guessed_missing)} in {one.name[:40]}" for one in columns[:10])
        more = f"; and in {len(columns) - 10:,} more columns" if len(columns) > 10 else ""
        notes.warnings.append(
            f"{draft.file.name}: these look like no-answer codes, and are under `missing`: "
            f"{'; '.join(listed)}{more}."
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
