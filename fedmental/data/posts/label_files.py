"""Join files of ids and labels to the files of posts that have none."""

import re
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement

from fedmental.config.settings import DataSettings
from fedmental.data.corpus import Notes, Source
from fedmental.data.labels import LabelBook, label_text
from fedmental.data.people import comparable_id
from fedmental.data.posts.table import PostsFile, PostsRow
from fedmental.errors import InputError

Read = Mapping[str, tuple[Source, list[PostsFile]]]


def with_labels(read: Read, settings: DataSettings, notes: Notes, labelled: bool) -> Read:
    """Return the sources without the files that have no text, whose columns go to the posts.

    Raises the error of a column that a file lacks, unless such a file has it.
    """
    files = [file for _, own in read.values() for file in own]
    tables = [file for file in files if "text" in file.lacks]
    needy = [file for file in files if file.lacks and "text" not in file.lacks]
    if tables and not any("label" in file.lacks for file in needy):
        raise tables[0].lacks["text"]
    for table in tables:
        if "label" in table.lacks:
            raise table.lacks["label" if labelled else "text"]
    for role, error in (pair for file in needy for pair in file.lacks.items()):
        is_supplied = tables and not any(role in table.lacks for table in tables)
        if not is_supplied and (labelled or role != "label"):
            raise error
    if not tables:
        return read

    known, with_two = _rows_by_id(tables, settings, notes)
    homes: dict[str, set[object]] = defaultdict(set)
    for file in needy:
        _join(file, known, notes)
        for row in file.rows:
            homes[comparable_id(row.user)].add((file.path, row.site, row.user))
    where = ", ".join(str(table.path) for table in tables)
    if not (joined := homes.keys() & known):
        raise InputError(
            f"{where}: has no text column, and none of its ids is in a file of posts. If it holds "
            "the labels, write the ids alike in both. If it holds posts, give --data.text_column."
        )
    if settings.same_people is False and any(len(homes[one]) > 1 for one in joined):
        raise InputError(
            f"{where}: an id stands for several people, by --data.same_people false, so it is not "
            "clear whose its label is. Give each person an id of their own."
        )
    notes.drop("labels whose id has no posts", len(known) - len(joined))
    kept = {}
    for name, (source, own) in read.items():
        if own := [file for file in own if "text" not in file.lacks]:
            users = {row.user for file in own for row in file.rows}
            two = frozenset(user for user in users if comparable_id(user) in with_two)
            columns = {"label": ", ".join(table.path.name for table in tables)} | source.columns
            kept[name] = replace(source, columns=columns, with_two_labels=two), own
    if settings.split_keys and len(kept) < len(read):
        raise InputError(f"{where}: with --data.split_keys, put it in one folder with its posts.")
    return kept


def _rows_by_id(
    tables: Sequence[PostsFile], settings: DataSettings, notes: Notes
) -> tuple[dict[str, PostsRow], frozenset[str]]:
    """Return each id's label, group and site, and the ids that have two labels."""
    books = {role: LabelBook(role) for role in ("label", "group", "site")}
    known: dict[str, PostsRow] = {}
    for table in tables:
        for row in table.rows:
            key = comparable_id(row.user)
            for role, book in books.items():
                book.note(key, getattr(row, role), f"{table.place} {row.number}")
            if key not in known or not label_text(known[key].label):
                known[key] = row
    _, with_two = books.pop("label").settled(settings, notes)
    for book in books.values():
        book.levels()  # It refuses an id that has two.
    return known, with_two


def _join(file: PostsFile, known: Mapping[str, PostsRow], notes: Notes) -> None:
    """Fill in the cells that a file's rows lack."""
    roles = file.lacks.keys() & {"label", "group", "site"}
    named = _id_in_name(file, known) if file.is_one_user and file.rows else None
    rows, siteless = [], set()
    for row in file.rows:
        if own := known.get(named or comparable_id(row.user)):
            cells = {role: getattr(own, role) for role in roles}
            rows.append(row._replace(user=own.user if named else row.user, **cells))
        elif "site" in roles:
            siteless.add(row.user)
        else:
            rows.append(row)
    notes.drop("users with no label", len(siteless))
    file.rows[:] = rows


def _id_in_name(file: PostsFile, known: Container[str]) -> str | None:
    """Return the id that a file's name holds, as 700_TRANSCRIPT holds 700."""
    name = file.rows[0].user
    words = combinations_with_replacement(re.finditer(r"\d+|[^\W\d_]+", name), 2)
    spans = [(0, len(name)), *((first.start(), last.end()) for first, last in words)]
    found = {span: key for span in spans if (key := comparable_id(name[slice(*span)])) in known}
    # P-17 is that id, and not also 17.
    ids = {
        key
        for (start, end), key in found.items()
        if sum(before <= start and end <= after for before, after in found) == 1
    }
    if len(ids) > 1:
        raise InputError(
            f"{file.path}: its name holds {len(ids)} of the labelled ids. Rename it after one, or "
            "give it a user column."
        )
    return min(ids, default=None)
