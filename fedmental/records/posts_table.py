"""Read a table with a row a post or a row a user. C-SSRS is one of these."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedmental.config.settings import DataSettings, as_list
from fedmental.errors import InputError
from fedmental.records.cells import posts_in
from fedmental.records.columns import GROUP, LABEL, SITE, TEXT, USER, find_column
from fedmental.records.corpus import Notes, Source
from fedmental.records.labels import LabelBook
from fedmental.records.sites import SiteBook, SiteNames
from fedmental.records.table import cell_text, column_key, open_data

_MAX_ID_CHARACTERS = 256


def read_posts_table(
    path: Path, settings: DataSettings, notes: Notes, labelled: bool, site_names: SiteNames
) -> Source:
    text_names = as_list(settings.text_column)
    expected = [
        *(as_list(settings.user_column) or USER.names),
        *(text_names or TEXT.names),
        *(as_list(settings.label_column) or LABEL.names),
    ]
    posts: dict[str, list[str]] = {}
    rows: dict[str, int] = {}
    book, groups = LabelBook(), LabelBook("group")
    sites = SiteBook(site_names)
    with open_data(path, expected, settings, notes) as table:
        header = table.header
        text_at = [find_column(path, header, TEXT, name) for name in text_names or [""]]
        user_at = None
        if not settings.row_per_user:
            user_at = find_column(path, header, USER, settings.user_column)
        label_at = find_column(path, header, LABEL, settings.label_column) if labelled else None
        group_at = None
        if settings.group_column:
            group_at = find_column(path, header, GROUP, settings.group_column)
        if len({*text_at} & {user_at, label_at, group_at}) or (labelled and user_at == label_at):
            raise InputError(f"{path}: one column is given two roles. Name three different ones.")
        site_at = None
        if settings.site_column:
            site_at = find_column(path, header, SITE, settings.site_column)
            if site_at in (*text_at, user_at, label_at):
                raise InputError(
                    f"{path}, header: the site column {header[site_at]!r} is also the user, text "
                    "or label. Give --data.site_column a column of its own."
                )

        for count, (number, cells) in enumerate(table.rows, 1):
            place = f"{path}, {table.unit} {number}"
            user = f"{table.unit}-{number}" if user_at is None else cell_text(cells[user_at])
            row_posts = _row_posts([cells[at] for at in text_at], place, notes)
            if not row_posts:
                notes.drop("rows with no text")
                if not user:
                    continue
            if user_at is None:
                rows[user] = count
            else:
                _check_id(cells[user_at], place)
            posts.setdefault(user, []).extend(row_posts)
            if label_at is not None:
                book.note(user, cells[label_at], place)
            if group_at is not None:
                groups.note(user, cells[group_at], place)
            if site_at is not None:
                sites.note(user, cells[site_at], place)

    columns = {"text": " + ".join(header[at] for at in text_at)}
    for role, at in (("user", user_at), ("label", label_at), ("site", site_at)):
        if at is not None:
            columns[role] = header[at]
    _warn_of_doubtful_columns(path, header, columns, settings, notes)
    return Source(
        "table",
        posts,
        book.levels,
        columns=columns,
        groups=groups.levels,
        rows=rows,
        sites=sites.sites,
    )


def _row_posts(cells: Sequence[Any], place: str, notes: Notes) -> list[str]:
    try:
        posts = [post for cell in cells for post in posts_in(cell, notes)]
    except ValueError as error:
        raise InputError(f"{place}: {error}.") from error
    return ["\n".join(posts)] if len(cells) > 1 and posts else posts


def _check_id(cell: object, place: str) -> None:
    if not cell_text(cell):
        raise InputError(f"{place}: a post has no user id. Fill the id in on every row.")
    if isinstance(cell, dict | list) or len(cell_text(cell)) > _MAX_ID_CHARACTERS:
        raise InputError(
            f"{place}: the user cell is not an id of at most {_MAX_ID_CHARACTERS} characters. "
            "Name the right column with --data.user_column."
        )
    if isinstance(cell, float) and abs(cell) >= 1e15:
        raise InputError(
            f"{place}: the user id was stored as a rounded number, so different users may share "
            "it. Export the ids as text."
        )


def _warn_of_doubtful_columns(
    path: Path, header: list[str], columns: dict[str, str], settings: DataSettings, notes: Notes
) -> None:
    if settings.user_column is None and column_key(columns.get("user")) == "id":
        notes.warnings.append(
            f"{path.name}: the column {columns['user']!r} was taken as the user. If it numbers "
            "posts, one person can land in two splits: give --data.user_column."
        )
    titles = [name for name in header if column_key(name) in {"title", "posttitle"}]
    if titles and settings.text_column is None:
        notes.warnings.append(
            f"{path.name}: the column {titles[0]!r} is not read. To join it to the text, give "
            f"--data.text_column '[{titles[0]}, {columns['text']}]'."
        )
