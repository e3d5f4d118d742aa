"""`fedmental schema`: draft a schema for a survey that has none, or for several together."""

import logging
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedmental.config.settings import DataSettings, PathLike, as_list
from fedmental.data.authors import is_trait
from fedmental.data.corpus import Notes
from fedmental.data.files import as_paths
from fedmental.data.headers import plain
from fedmental.data.people import comparable_id
from fedmental.data.readers import data_settings
from fedmental.data.surveys.answers import NO_ANSWER
from fedmental.data.surveys.ids import counts_upwards, find_id, id_counts, own_id, rivals_of
from fedmental.data.surveys.loading import known_schemas
from fedmental.data.surveys.matching import Header, file_names, slug, survey_tables
from fedmental.data.surveys.sheet import Sheet, is_from_redcap, is_tools_own, open_sheet
from fedmental.data.surveys.values import shown
from fedmental.errors import InputError
from fedmental.system.writing import write_files
from fedmental.tools.drafting.codebook import Codebook, Entry
from fedmental.tools.drafting.draft import Draft
from fedmental.tools.drafting.guessing import Tally, tally_file
from fedmental.tools.drafting.instruments import is_instrument
from fedmental.tools.drafting.outcomes import (
    check_outcomes,
    choose_outcomes,
    no_such_column,
    outcome_columns,
    without_cut_off,
)
from fedmental.tools.drafting.owners import Owners
from fedmental.tools.drafting.questions import Wishes, sort_columns
from fedmental.tools.drafting.shared_items import share_items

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
    keywords are `--data.at_risk`, `--data.sheet`, `--data.encoding`, `--data.site_column` and
    `--data.reader`.
    """
    drafts = draft_schemas(path, outcomes, drop, keep, id_column, codebook, **data)
    if out is not None:
        write_drafts(drafts, Path(out).expanduser())
    return "---\n".join(draft.text() for draft in drafts)


def draft_schemas(
    path: PathLike | Sequence[PathLike],
    outcomes: Sequence[str] = (),
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    id_column: str | None = None,
    codebook: PathLike | None = None,
    **data: Any,
) -> list[Draft]:
    """Draft a schema for each table. The arguments are those of `schema`."""
    notes = Notes()
    settings = data_settings(path=as_paths(path), **data)
    outcomes, drop, keep = (
        as_list(names if isinstance(names, str) else list(names))
        for names in (outcomes, drop, keep)
    )
    book = None if codebook is None else Codebook(Path(codebook), notes, settings.encoding)
    files = _tables(settings, book, notes)
    expected = [*outcomes, *map(without_cut_off, outcomes), *drop, *keep]
    expected += [*as_list(id_column), *(book.variables if book else ())]
    tallies = [tally_file(file, expected, settings, notes) for file in files]
    sheets = [tally.sheet for tally in tallies]
    chosen = {plain(name) for name in (*map(without_cut_off, outcomes), *keep, *as_list(id_column))}
    drop = [one for one in _with_patterns(drop, tallies) if one in drop or plain(one) not in chosen]
    keep = _with_patterns(keep, tallies)
    for names, option in ((drop, "--drop"), (keep, "--keep"), (as_list(id_column), "--id")):
        for name in names:
            is_total = option == "--keep" and is_instrument(name)
            if not is_total and all(sheet.find(name) is None for sheet in sheets):
                raise no_such_column(sheets, name, option)

    names = file_names(files) if len(files) > 1 else [_name_of(files[0])]
    drafts, asked, owners = [], [], Owners()
    for tally, name in zip(tallies, names, strict=True):
        sheet = tally.sheet
        draft = Draft(sheet.path, name, invalid_if=tally.invalid_if)
        if book or len(files) > 1:
            draft.missing = _take_out_no_answers(tally)
        wishes = Wishes(
            outcome_columns(tally, outcomes),
            _unwanted_columns(sheet, drop, settings.site_column),
            [at for at in map(sheet.find, keep) if at is not None],
            _entries(book, sheet, notes) if book else {},
        )
        _check_column_roles(sheet, wishes, id_column)
        draft.kept = [sheet.names[at] for at in wishes.kept]
        draft.id = _id(tally, wishes, id_column, notes)
        with open_sheet(sheet.path, expected, settings, Notes()) as again:
            owners.add(again, draft.id, tally.dated)
        if not id_column and settings.same_people is not False:
            with open_sheet(sheet.path, expected, settings, Notes()) as again:
                _check_id(again, draft.id, tally, wishes)
        drafts.append(draft)
        asked.append(wishes)
    for draft, tally, wishes in zip(drafts, tallies, asked, strict=True):
        sort_columns(draft, tally, wishes, owners)
        _take_known_wordings(draft, tally.sheet)
        _warn_of_codes(draft, notes)
    choose_outcomes(drafts, tallies, outcomes, keep, notes)
    if len(drafts) > 1:
        share_items(drafts)
    check_outcomes(drafts, notes, settings)
    notes.log()
    return drafts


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
    absent = [name for name in sheet.names if plain(name) not in entries]
    if len(absent) == len(sheet.names):
        raise InputError(
            f"{book.path}: describes no column of {sheet.path}. Check its variables' names, and "
            "that its column of files has this file's name or a part of it."
        )
    is_redcap = is_from_redcap(sheet)
    absent = [
        name[:40]
        for name in absent
        if not (is_tools_own(name, is_redcap) or name.endswith("_timestamp"))
    ]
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


def _with_patterns(names: Sequence[str], tallies: Sequence[Tally]) -> list[str]:
    """Replace each pattern such as `*diagnosed*` with the columns that it matches, if any."""
    columns = list(dict.fromkeys(name for tally in tallies for name in tally.sheet.names))
    found = []
    for name in names:
        is_pattern = "*" in name and plain(name) not in map(plain, columns)
        pattern = ".*".join(map(re.escape, plain(name).split("*")))
        matches = [one for one in columns if is_pattern and re.fullmatch(pattern, plain(one))]
        found += matches or [name]
    return found


def _take_known_wordings(draft: Draft, sheet: Sheet) -> None:
    """Word the columns that have only a code as a shipped schema does, if the file fits one."""
    header = Header(sheet.path, sheet.keys)
    for known in filter(header.fits, known_schemas()):
        wordings = {plain(name): one.wording for name, one in known.questions.items()}
        for column in draft.columns:
            if " " not in column.name and column.wording == column.name.replace("_", " "):
                column.wording = wordings.get(plain(column.name), column.wording)


def _unwanted_columns(sheet: Sheet, drop: Sequence[str], site: str | None) -> dict[int, str]:
    """Map the positions of the `--drop` and site columns to the reason for dropping them."""
    unwanted = {at: "As asked." for at in map(sheet.find, drop) if at is not None}
    if site:
        unwanted[sheet.require(site, "Check --data.site_column")] = "The site."
    return unwanted


def _check_column_roles(sheet: Sheet, wishes: Wishes, id_column: str | None) -> None:
    if wishes.unwanted.keys() & wishes.outcomes:
        raise InputError(
            f"{sheet.path}: a column is both an --outcome and a --drop or the site. Choose one."
        )
    if wishes.unwanted.keys() & wishes.kept:
        raise InputError(f"{sheet.path}: a column is both a --keep and a --drop or the site.")
    if id_column and sheet.find(id_column) in wishes.chosen:
        raise InputError(f"{sheet.path}: the --id column has another role too. Choose one.")


def _id(tally: Tally, wishes: Wishes, id_column: str | None, notes: Notes) -> str | None:
    """Return the name of the id column: the one that was given, or else a guess, or None."""
    sheet, taken = tally.sheet, wishes.chosen
    at = sheet.find(id_column) if id_column else None
    if at is None:
        at = find_id(sheet, tally.counts, [at for at in range(len(sheet.names)) if at not in taken])
    if at is None and 0 not in taken:
        first = tally.counts[0]
        if is_from_redcap(sheet) and len(first) > 2 and not re.match("redcap_", sheet.names[0]):
            at = 0  # Whatever a project calls it, REDCap puts the record's id first.
    if at is None:
        return None
    ids = id_counts(tally.counts[at])
    if several := sum(rows > 1 for rows in ids.values()):
        notes.warnings.append(
            f"{sheet.path.name}: {sheet.names[at]!r} is taken as the id, and {several:,} of its "
            f"{len(ids):,} people have several rows. If that is wrong, run `fedmental schema PATH` "
            "with --id COLUMN or --drop COLUMN, and give the draft as --data.schema."
        )
    return sheet.names[at]


def _check_id(sheet: Sheet, guess: str | None, tally: Tally, wishes: Wishes) -> None:
    """Raise InputError if each row would be a person, while a column could say otherwise."""
    id_at = sheet.find(guess) if guess else None
    chosen = wishes.chosen
    rivals = rivals_of(sheet, id_at, chosen)
    for number, cells in sheet.rows:
        own = "" if id_at is None else comparable_id(own_id(cells[id_at]))
        rivals.note(own or number, repr(cells), cells)
    names = [name for name in rivals.found() if sheet.find(name) not in chosen]
    first = tally.counts[0]
    if id_at is None and 0 not in chosen and counts_upwards(first) and len(first) < first.total():
        names += [sheet.names[0]] * (not is_trait(sheet.names[0]))
    if names:
        name = shlex.quote(names[0])
        raise InputError(
            f"{sheet.path}, column {names[0]!r}: its values recur on rows that would count as "
            f"different people. If it names people, run `fedmental schema PATH --id {name}`. "
            f"If not, draft with --drop {name} or --keep {name}. Give the draft as --data.schema."
        )


def _warn_of_codes(draft: Draft, notes: Notes) -> None:
    notes.warnings += [
        f"{draft.file.name}, column {one.name[:60]!r}: {'; '.join(one.doubts)}. See its `unsure`."
        for one in draft.columns
        if one.doubts
    ]
    columns = [column for column in draft.columns if column.guessed_missing]
    if columns:
        listed = (f"{shown(one.guessed_missing)} in {one.name[:40]}" for one in columns[:10])
        more = f"; and in {len(columns) - 10:,} more columns" if len(columns) > 10 else ""
        notes.warnings.append(
            f"{draft.file.name}: these look like no-answer codes, and are under `missing`: "
            f"{'; '.join(listed)}{more}."
        )


def write_drafts(drafts: Sequence[Draft], folder: Path) -> None:
    """Write each draft into a folder, and overwrite nothing."""
    targets = [folder / f"{draft.name}.yaml" for draft in drafts]
    for target in targets:
        if os.path.lexists(target):
            raise InputError(f"{target}: already exists. Give another --out, or remove it.")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file. Give --out a folder.")
    write_files({path: draft.text().encode() for draft, path in zip(drafts, targets, strict=True)})
    is_whole = len(list(folder.glob("*.y*ml"))) == len(targets)
    given = str(folder) if is_whole else f"[{', '.join(map(str, targets))}]"
    log.info("Read the drafts, then give --data.schema %s.", shlex.quote(given))
