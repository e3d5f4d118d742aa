"""Read posts from a table with a row a post or a row a user, or from a folder of such tables.

A text cell may hold a list of posts, also as JSON, Python, NumPy or pandas prints one.
"""

import ast
import json
import re
import shlex
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from fedmental.config.settings import DataSettings, as_list
from fedmental.data.authors import Rivals
from fedmental.data.columns import (
    GROUP,
    LABEL,
    SITE,
    TEXT,
    USER,
    RoundedIds,
    find_column,
    is_placeholder,
)
from fedmental.data.corpus import Notes, Source
from fedmental.data.files import posts_tables
from fedmental.data.headers import cell_text, column_key, unique_names
from fedmental.data.labels import label_text
from fedmental.data.people import comparable_id
from fedmental.data.posts.leakage import joined_parts
from fedmental.data.sites import SiteNames
from fedmental.data.table import Table, open_data
from fedmental.errors import InputError

# Spreadsheets cut a cell at 32,767 characters. C-SSRS has 28 such cells.
_CUT_CELL_LENGTH = 32_700
_STRING = r"""u?'(?:[^'\\]|\\.)*+'|u?"(?:[^"\\]|\\.)*+\""""
_GAP = r"nan|None|<NA>|np\.nan|np\.float64\(nan\)"
_LIST_START = re.compile(rf"""\[\s*(?:u?["']|\]$|np\.str_\(|(?:{_GAP}|null)[\s,])""")
_ITEM = re.compile(
    rf"(?:np\.str_\((?P<held>{_STRING})\)|(?P<text>{_STRING})|{_GAP}|(?P<cut>\.\.\.))"
    r"(?P<after>\s*,\s*|\s+|$)",
    re.DOTALL,
)
# What NumPy and pandas print around a list.
_BEFORE = re.compile(r"(?:(?:array|Index|list)\(|<\w+Array>\s*)(?=\[)")
_AFTER = re.compile(r"\)|,\s*(?:shape|dtype)=.*\)|\s*Length: \d+, dtype: .*", re.DOTALL)
_SERIES_END = re.compile(r"(?:Name: .*, )?(?:Length: \d+, )?dtype: (?:object|str|string)")
_SERIES_LINE = re.compile(r"\S+ {2,}(.*)")
_SHORTENED = (
    "the text cell is a list that NumPy or pandas shortened with `...` as it printed it. Save the "
    "posts with `.tolist()`, or give each a row"
)

# How programs write an empty cell.
_BLANKS = {"nan", "NaN", "null", "NULL", "<NA>", "#N/A", "\\N"}
_MAX_ID_CHARACTERS = 256
_FILE_COLUMN, _FOLDER_COLUMN = "file name", "folder name"
_PLACEHOLDER_ROWS = "rows whose user is a placeholder, such as [deleted], or a spreadsheet's error"
_AUTHOR_KEYS = set(map(column_key, USER.names)) - {"id"}


class PostsRow(NamedTuple):
    """A row's user and posts, and its other cells. `position` counts rows with no id."""

    user: str
    posts: list[str]
    label: object
    group: object = None
    site: str = ""
    number: int = 0
    position: int = 0


@dataclass(frozen=True)
class PostsFile:
    """One file's rows. `place` precedes a row's number, and `part` is its path in a folder."""

    path: Path
    place: str
    rows: list[PostsRow]
    doubts: Sequence[str] = ()
    part: str = ""


def read_posts_tables(
    path: Path, settings: DataSettings, notes: Notes, labelled: bool, site_names: SiteNames
) -> tuple[Source, list[PostsFile]]:
    """Read the table or tables at `path`. The source is still without its users."""
    expected = [
        *(as_list(settings.user_column) or USER.names),
        *(as_list(settings.text_column) or TEXT.names),
        *(as_list(settings.label_column) or LABEL.names),
    ]
    paths = posts_tables(path, settings, notes)
    reader = _TableReader(settings, notes, labelled, site_names)
    files = []
    for file in paths:
        with open_data(file, expected, settings, notes) as table:
            if len(paths) > 1:
                files.append(reader.read(_with_file_columns(table, file, path), file, path))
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
    a person.
    """

    text: list[int]
    user: int | None
    label: int | None
    group: int | None
    site: int | None
    author: int | None


class _TableReader:
    """Reads the rows of one source, table by table."""

    def __init__(
        self, settings: DataSettings, notes: Notes, labelled: bool, site_names: SiteNames
    ) -> None:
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
        rows = []
        for number, cells in table.rows:
            self._row_count += 1
            place = f"{path}, {table.unit} {number}"
            posts = _row_posts(
                [cells[at] for at in roles.text],
                place,
                self._notes,
                self._settings.keep_placeholders,
            )
            user = f"{prefix}{table.unit}-{number}"
            if roles.user is not None:
                user = sys.intern(cell_text(cells[roles.user]))
            if not posts:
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
                rivals.note((site, comparable_id(user)), post, cells, label_text(label))
        doubts = [
            f"{path}, header: {self.columns['user']!r} never repeats, and may number posts, "
            f"while the values of {name!r} recur as people's would. Say which column names the "
            f"people: --data.user_column {shlex.quote(name)}, or --data.user_column "
            f"{shlex.quote(self.columns['user'])}."
            for name in rivals.found()
        ]
        return PostsFile(path, f"{path}, {table.unit}", rows, doubts, part)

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
        authors = [at for at, name in enumerate(header) if column_key(name) in _AUTHOR_KEYS]
        text = [find_column(path, header, TEXT, n) for n in as_list(settings.text_column) or [""]]
        user = label = group = site = None
        if not settings.row_per_user:
            given = settings.user_column
            if folder and not (given or authors):
                given = self._file_as_user(header, folder)
            user = find_column(path, header, USER, given)
        if self._labelled:
            label = find_column(path, header, LABEL, settings.label_column)
        if settings.group_column:
            group = find_column(path, header, GROUP, settings.group_column)
        if {*text} & {user, label, group} or (self._labelled and user == label):
            raise InputError(f"{path}: one column is given two roles. Name three different ones.")
        if settings.site_column:
            site = find_column(path, header, SITE, settings.site_column)
            if site in (*text, user, label):
                raise InputError(
                    f"{path}, header: the site column {header[site]!r} is also the user, text "
                    "or label. Give --data.site_column a column of its own."
                )
        names = unique_names(header)
        self.columns = {"text": " + ".join(names[at] for at in text)}
        for role, at in (("user", user), ("label", label), ("site", site)):
            if at is not None:
                self.columns[role] = names[at]
        _warn_of_titles(folder or path, header, self.columns, settings, self._notes)
        return _Roles(text, user, label, group, site, authors[0] if authors else None)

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


def _row_posts(cells: Sequence[Any], place: str, notes: Notes, as_text: bool) -> list[str]:
    """Return a row's posts. Several text columns are one post. `as_text` keeps placeholders."""
    try:
        parts = [posts_in(cell, notes) for cell in cells]
    except ValueError as error:
        raise InputError(f"{place}: {error}.") from error
    posts = [post for own in parts for post in own if as_text or post not in _BLANKS]
    if len(cells) == 1 or not posts:
        return posts
    return [joined_parts(posts, as_text) if max(map(len, parts)) == 1 else "\n".join(posts)]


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


def posts_in(cell: object, notes: Notes) -> list[str]:
    """Return the posts in a text cell, which holds one post or a list of them.

    Raises ValueError, with the cause, if the cell cannot be read as posts.
    """
    if isinstance(cell, str):
        text = _unwrapped(cell.strip())
        if _LIST_START.match(text):
            cell = _parse_list(text.replace("\xa0", " "), notes)
        elif "dtype: " in text[-20:]:
            cell = _series(text) or cell
    items = cell if isinstance(cell, list) else [cell]
    if any(isinstance(item, dict | list | bytes) for item in items):
        raise ValueError("the text cell is not text. Give a post, or a flat list of posts")
    posts = [text for item in items if (text := cell_text(item))]
    if isinstance(cell, list):
        notes.drop("empty posts in a list", len(items) - len(posts))
    return posts


def _unwrapped(text: str) -> str:
    """Remove what NumPy or pandas prints around a list, such as `array(...)`."""
    before = _BEFORE.match(text)
    if before is None:
        return text
    end = text.removesuffix("[python]").removesuffix("[pyarrow]").rfind("]") + 1
    is_list = _AFTER.fullmatch(text[end:]) and _LIST_START.match(text[before.end() : end])
    return text[before.end() : end] if is_list else text


def _series(text: str) -> list[str] | None:
    """Parse a printed pandas Series into posts. Returns None if the text is not one."""
    *lines, last = text.splitlines()
    if not (lines and _SERIES_END.fullmatch(last)):
        return None
    if "Length: " in last or any(line.rstrip().endswith("...") for line in lines):
        raise ValueError(_SHORTENED)
    found = [_SERIES_LINE.fullmatch(line) for line in lines]
    return [one[1].replace("\\n", "\n") for one in found if one] if all(found) else None


def _with_commas(text: str) -> str:
    """Rewrite a printed list as a Python literal.

    NumPy prints no commas, and without them Python would join the posts into one.
    """
    inside = text[1:-1].strip() if text.endswith("]") else ""
    items = []
    position = 0
    while position < len(inside) and (item := _ITEM.match(inside, position)):
        items.append(item)
        position = item.end()
    if not items or position < len(inside) or len({"," in one["after"] for one in items[:-1]}) > 1:
        return text
    if any(item["cut"] for item in items):
        raise ValueError(_SHORTENED)
    return f"[{', '.join(item['held'] or item['text'] or 'None' for item in items)}]"


def _parse_list(text: str, notes: Notes) -> list[object] | str:
    """Parse a printed list, also one that a spreadsheet cut off. Other text is returned as is."""
    if (whole := _literal(text)) is not None:
        return whole
    if len(text) < _CUT_CELL_LENGTH:
        return text  # A post may begin with a bracket and a quote.
    for ending in ("]", "']", '"]'):
        if (closed := _literal(text.rstrip("\\") + ending)) is not None:
            notes.drop("ends of cells that a spreadsheet had already cut off")
            return closed
    raise ValueError("the text cell is a damaged list of posts. Export the table again")


def _literal(text: str) -> list[object] | None:
    """Parse a JSON or Python list. Returns None if the text is neither."""
    text = _with_commas(text)
    with warnings.catch_warnings(action="ignore"):  # Python warns of each unknown escape.
        for parse in (json.loads, ast.literal_eval):
            try:
                value = parse(text)
            except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                continue
            if isinstance(value, list):
                return value
    return None
