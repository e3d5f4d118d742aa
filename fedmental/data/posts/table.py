"""Read posts from a table with a row a post or a row a user, or from a folder of such tables."""

import shlex
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from fedmental.config.inputs import UNREAD
from fedmental.config.settings import DataSettings, as_list
from fedmental.data.authors import Rivals
from fedmental.data.columns import (
    GROUP,
    LABEL,
    SITE,
    SPEAKER,
    TEXT,
    TIME,
    USER,
    NoColumn,
    Role,
    RoundedIds,
    is_placeholder,
    no_column,
    optional_column,
)
from fedmental.data.corpus import Notes, Post, Source
from fedmental.data.files import posts_tables
from fedmental.data.headers import cell_text, column_key, unique_names
from fedmental.data.labels import label_text
from fedmental.data.people import comparable_id
from fedmental.data.posts.cells import PostCells
from fedmental.data.sites import SiteNames
from fedmental.data.table import Table, open_data
from fedmental.errors import InputError

_MAX_ID_CHARACTERS = 256
_FILE_COLUMN, _FOLDER_COLUMN = "file name", "folder name"
_PLACEHOLDER_ROWS = "rows whose user is a placeholder, such as [deleted], or a spreadsheet's error"
_AUTHOR_KEYS = set(map(column_key, USER.names)) - {"id"}


class PostsRow(NamedTuple):
    """A row's user and posts, and its other cells. `position` counts rows with no id."""

    user: str
    posts: list[Post]
    label: object
    group: object = None
    site: str = ""
    number: int = 0
    position: int = 0


@dataclass(frozen=True)
class PostsFile:
    """One file's rows. `place` precedes a row's number, and `part` is its path in a folder.

    `lacks` has the error for each role whose column is missing, and which a file of labels may yet
    supply. `speaker` names the column of speakers. If `is_one_user`, its name is their id.
    If `is_nested`, the speakers are a field of objects in the text column. `time_column` is named
    unless it holds times such as 12:30, whose unit is known.
    """

    path: Path
    place: str
    rows: list[PostsRow]
    doubts: Sequence[str] = ()
    part: str = ""
    lacks: dict[str, NoColumn] = field(default_factory=dict)
    speaker: str = ""
    is_one_user: bool = False
    is_nested: bool = False
    time_column: str = ""


def read_posts_tables(
    path: Path, settings: DataSettings, notes: Notes, labelled: bool, site_names: SiteNames
) -> tuple[Source, list[PostsFile]]:
    """Read the table or tables at `path`. The source is still without its users."""
    expected = [
        *(as_list(settings.user_column) or USER.names),
        *(as_list(settings.text_column) or TEXT.names),
        *(name.partition(".")[0] for name in as_list(settings.text_column)),
        *(as_list(settings.label_column) or LABEL.names),
    ]
    paths = posts_tables(path, settings, notes)
    has_company = len(paths) > 1 or len(as_list(settings.path)) > 1
    reader = _TableReader(settings, notes, labelled, site_names, has_company)
    files = []
    for file in paths:
        with open_data(file, expected, settings, notes) as table:
            keys = set(map(column_key, table.header))
            is_interview = "speaker" in keys and keys.isdisjoint(map(column_key, USER.names))
            if len(paths) > 1 or (
                is_interview and not (settings.user_column or settings.row_per_user)
            ):
                folder = path if file != path else path.parent
                files.append(reader.read(_with_file_columns(table, file, folder), file, folder))
            else:
                files.append(reader.read(table, file))
    notes.warnings[:] = dict.fromkeys(notes.warnings)
    reader.close(path, files)
    layout = f"{len(files):,} tables" if len(files) > 1 else "table"
    return Source(layout, {}, {}, columns=reader.columns), files


def _with_file_columns(table: Table, file: Path, folder: Path) -> Table:
    """Add columns with the file's and its folder's name, which can serve as user or label."""
    name = file.relative_to(folder).as_posix().removesuffix(file.suffix)
    width = len(table.header)
    rows = ((number, [*cells[:width], name, file.parent.name]) for number, cells in table.rows)
    return replace(table, header=[*table.header, _FILE_COLUMN, _FOLDER_COLUMN], rows=rows)


@dataclass(frozen=True)
class _Roles:
    """The position of each column that has a role.

    `author` is a column that seems to name users. It is checked for repeats if each row is taken as
    a person. A file of labels has no `text`.
    """

    text: list[int]
    user: int | None
    label: int | None
    group: int | None
    site: int | None
    author: int | None
    lacks: dict[str, NoColumn]


class _TableReader:
    """Reads the rows of one source, table by table. `has_company` says that there are others."""

    def __init__(
        self,
        settings: DataSettings,
        notes: Notes,
        labelled: bool,
        site_names: SiteNames,
        has_company: bool,
    ) -> None:
        self._has_company = has_company
        self.columns: dict[str, str] = {}
        self._settings = settings
        self._notes = notes
        self._labelled = labelled
        self._row_count = 0
        self._sites = site_names
        self._ids = RoundedIds()
        self._authors = Counter[str]()

    def read(self, table: Table, path: Path, folder: Path | None = None) -> PostsFile:
        """Read one table's rows. `folder` is given if the table is one of several there."""
        roles = self._roles(table.header, path, folder)
        coded = dict(enumerate(one.answers for one in table.variables))
        part = path.relative_to(folder).as_posix() if folder else ""
        prefix = f"{part}-" if part else ""
        rivals = self._rivals(table.header, roles)
        taken = {*roles.text, roles.user, roles.label, roles.site}
        reader = PostCells(path, table.header, roles.text, taken, self._settings, self._notes)
        rows = []
        for number, cells in table.rows:
            self._row_count += 1
            place = f"{path}, {table.unit} {number}"
            try:
                posts = reader.posts(cells)
            except ValueError as error:
                raise InputError(f"{place}: {error}.") from error
            user = f"{prefix}{table.unit}-{number}"
            if roles.user is not None:
                user = sys.intern(cell_text(cells[roles.user]))
            if not posts and roles.text:
                self._notes.drop("rows with no text")
            if (not posts and not user) or not self._accept_user(user, cells, roles, place):
                continue
            label, group = (None if at is None else cells[at] for at in (roles.label, roles.group))
            if roles.label in coded:
                label = coded[roles.label].get(cell_text(label), label)
            site = "" if roles.site is None else self._sites.of(cells[roles.site], place)
            position = self._row_count if roles.user is None else 0
            rows.append(PostsRow(user, posts, label, group, site, number, position))
            for post in posts:
                rivals.note((site, comparable_id(user)), post.text, cells, label_text(label))
        doubts = [
            f"{path}, header: {self.columns['user']!r} never repeats, and may number posts, "
            f"while the values of {name!r} recur as people's would. Say which column names the "
            f"people: --data.user_column {shlex.quote(name)}, or --data.user_column "
            f"{shlex.quote(self.columns['user'])}."
            for name in rivals.found()
        ]
        if any(row.posts for row in rows):
            self.columns |= self._checked(reader.found, rows, table.header, path, folder or path)
        is_one_user = roles.user is not None and table.header[roles.user] == _FILE_COLUMN
        place, speaker = f"{path}, {table.unit}", reader.found.get("speaker", "")
        is_nested = speaker not in table.header
        time = "" if reader.has_read_clocks else reader.found.get("time", "")
        return PostsFile(
            path, place, rows, doubts, part, roles.lacks, speaker, is_one_user, is_nested, time
        )

    def _checked(
        self,
        found: dict[str, str],
        rows: list[PostsRow],
        header: list[str],
        path: Path,
        source: Path,
    ) -> dict[str, str]:
        """Return the columns of times and speakers, without one that has only a time's name."""
        settings = self._settings
        times = ", ".join(as_list(settings.time_column))
        if times not in ("", UNREAD) and "time" not in found:
            raise no_column(path, header, TIME, times)
        is_asked = settings.speaker or settings.speaker_column not in (None, UNREAD)
        if is_asked and "speaker" not in found:
            raise no_column(path, header, SPEAKER, settings.speaker_column)
        if "time" in found and not times and not any(p.has_reading for r in rows for p in r.posts):
            self._notes.warnings.append(
                f"{source.name}: {found.pop('time')!r} holds no dates, so posts keep the file's "
                "order. If a column orders them, name it with --data.time_column."
            )
            for row in rows:
                row.posts[:] = [post._replace(time=None) for post in row.posts]
        return found

    def _rivals(self, header: list[str], roles: _Roles) -> Rivals:
        """Watch the other columns, if the user column is a guess. `id` is the weakest."""
        if roles.user is None or self._settings.user_column or not self._labelled:
            return Rivals({})
        taken = {*roles.text, roles.user, roles.label, roles.group, roles.site}
        others = {
            at: name
            for at, name in enumerate(unique_names(header))
            if at not in taken and name not in (_FILE_COLUMN, _FOLDER_COLUMN)
        }
        return Rivals(others, () if column_key(header[roles.user]) in ("id", "uid") else others)

    def _accept_user(self, user: str, cells: Sequence[Any], roles: _Roles, place: str) -> bool:
        """Check and record a row's user id. Returns False if it is only a placeholder."""
        if roles.user is None:
            author = "" if roles.author is None else cell_text(cells[roles.author])
            if author and not is_placeholder(author):
                self._authors[comparable_id(author)] += 1
            return True
        if is_placeholder(user):
            self._notes.drop(_PLACEHOLDER_ROWS)
            return False
        _check_id(cells[roles.user], place)
        self._ids.note(cells[roles.user], place)
        if user == "NA":
            self._authors[user] += 1
        return True

    def close(self, path: Path, files: list[PostsFile]) -> None:
        """Run the checks that need every row."""
        self._ids.check()
        repeated = sum(rows > 1 for rows in self._authors.values())
        if repeated and self._settings.row_per_user:
            self._notes.warnings.append(
                f"{path.name}: {repeated:,} authors have several rows, and --data.row_per_user "
                "takes each row for another person. One can then be in both training and test."
            )
        elif repeated:  # On one row `NA` may be initials. On several it would merge people.
            self._notes.drop(_PLACEHOLDER_ROWS, self._authors["NA"])
            for file in files:
                file.rows[:] = [row for row in file.rows if row.user != "NA"]

    def _roles(self, header: list[str], path: Path, folder: Path | None) -> _Roles:
        """Find the user, text, label, group and site columns in a header."""
        settings = self._settings
        lacks: dict[str, NoColumn] = {}

        def find(role: Role, given: str | None) -> int | None:
            at = optional_column(path, header, role, given)
            if at is None and given and role is TEXT:  # A field of its objects: `posts.body`.
                at = optional_column(path, header, role, given.partition(".")[0] or given)
            if at is None:
                lacks.setdefault(role.name, no_column(path, header, role, given))
                if not self._has_company:
                    raise lacks[role.name]
            return at

        authors = [at for at, name in enumerate(header) if column_key(name) in _AUTHOR_KEYS]
        named = [find(TEXT, name) for name in as_list(settings.text_column) or [""]]
        text = list(dict.fromkeys(at for at in named if at is not None))
        user = label = group = site = None
        if not settings.row_per_user:
            # The file of labels may have its own name for the ids.
            user = find(USER, settings.user_column) if settings.user_column else None
            if user is None and folder and text and not authors:
                user = find(USER, self._file_as_user(header, folder))
            user = find(USER, None) if user is None else user
        if "text" in lacks and (text or user is None):
            is_of_labels = not text and optional_column(path, header, LABEL, None) is not None
            raise lacks["user" if is_of_labels and "user" in lacks else "text"]
        if user is None and "user" in lacks:
            raise lacks["user"]
        if self._labelled:
            label = find(LABEL, settings.label_column)
        elif self._has_company:  # Only to tell a file of labels from one of posts.
            with suppress(NoColumn):
                find(LABEL, settings.label_column)
        if settings.group_column:
            group = find(GROUP, settings.group_column)
        if {*text} & {user, label, group} or (label is not None and user == label):
            raise InputError(f"{path}: one column is given two roles. Name three different ones.")
        if settings.site_column:
            site = find(SITE, settings.site_column)
            if site is not None and site in (*text, user, label):
                raise InputError(
                    f"{path}, header: the site column {header[site]!r} is also the user, text "
                    "or label. Give --data.site_column a column of its own."
                )
        if text:
            names = unique_names(header)
            self.columns = {"text": " + ".join(names[at] for at in text)}
            for role, at in (("user", user), ("label", label), ("site", site)):
                if at is not None:
                    self.columns[role] = names[at]
            _warn_of_titles(folder or path, header, self.columns, settings, self._notes)
        return _Roles(text, user, label, group, site, authors[0] if authors else None, lacks)

    def _file_as_user(self, header: list[str], folder: Path) -> str:
        """Take each file as one user, with a warning, unless an `id` column makes that doubtful."""
        if "id" in map(column_key, header):
            raise InputError(
                f"{folder}: the tables' `id` could number posts or users. Give --data.user_column "
                f"id, or '{_FILE_COLUMN}' if each file is one user."
            )
        self._notes.warnings.append(
            f"{folder.name}: its tables have no user column, so each file is taken as one user. If "
            "each row is one, give --data.row_per_user true."
        )
        return _FILE_COLUMN


def _check_id(cell: object, place: str) -> None:
    if not cell_text(cell):
        raise InputError(f"{place}: a post has no user id. Fill the id in on every row.")
    if isinstance(cell, dict | list) or len(cell_text(cell)) > _MAX_ID_CHARACTERS:
        raise InputError(
            f"{place}: the user cell is not an id of at most {_MAX_ID_CHARACTERS} characters. "
            "Name the right column with --data.user_column."
        )


def _warn_of_titles(
    path: Path, header: list[str], columns: dict[str, str], settings: DataSettings, notes: Notes
) -> None:
    titles = [name for name in header if column_key(name) in {"title", "posttitle"}]
    if titles and settings.text_column is None:
        notes.warnings.append(
            f"{path.name}: the column {titles[0]!r} is not read. To join it to the text, give "
            f"--data.text_column '[{titles[0]}, {columns['text']}]'."
        )
