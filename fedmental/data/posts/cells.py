"""Turn a row's cells into posts, each with its time and speaker.

A text cell holds a post, or a list of posts: as texts, as objects, or as pairs with their times.
"""

import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fedmental.config.inputs import UNREAD
from fedmental.config.settings import DataSettings, as_list
from fedmental.data.columns import SPEAKER, TEXT, TIME, NoColumn, find_column, optional_column
from fedmental.data.corpus import Notes, Post
from fedmental.data.headers import cell_text, column_key
from fedmental.data.labels import label_text
from fedmental.data.posts.leakage import joined_parts
from fedmental.data.posts.lists import nested_literal, unprinted
from fedmental.data.posts.times import CLOCK, read_time

# How programs write an empty cell.
_BLANKS = {"nan", "NaN", "null", "NULL", "<NA>", "#N/A", "\\N"}
_AFFIX = re.compile(r"^(tweet|post|comment|message|submission)(?=.)|(?<=.)(utc|gmt|iso|local)$")
_NOT_TEXT = (
    "the text cell is not text. Give a post, or a list of posts, of objects or of [time, post] "
    "pairs. For another layout, see --data.reader"
)


class _Fields(NamedTuple):
    """The positions of a post's parts, among a table's columns or an object's fields.

    `has_clocks` says that a time such as 12:30 orders posts, and is not one of an unknown day.
    """

    text: list[int]
    time: list[int]
    speaker: int | None = None
    has_clocks: bool = True


class PostCells:
    """Reads the posts of one table. `found` names the columns or fields of times and speakers.

    The columns that are `taken` have another role.
    """

    def __init__(
        self,
        path: Path,
        header: Sequence[str],
        text: list[int],
        taken: Collection[int | None],
        settings: DataSettings,
        notes: Notes,
    ) -> None:
        self.found: dict[str, str] = {}
        self.has_read_clocks = False
        self._path, self._settings, self._notes = path, settings, notes
        self._outer = [f"{header[at]}." for at in text]
        self._known: dict[tuple[str, ...], _Fields] = {}
        self._row = self._fields(
            ["" if at in taken else name for at, name in enumerate(header)], text
        )

    def posts(self, cells: Sequence[Any]) -> list[Post]:
        """Return a row's posts. Raises ValueError, with the cause, if they cannot be read."""
        parts = [self._listed(cells[at]) for at in self._row.text]
        posts = parts[0] if parts else []
        if len(parts) > 1:  # Several text columns are one post.
            texts = [[post.text for post in own if post.text] for own in parts]
            posts = [Post(self._joined(texts))]
        if self._row.time or self._row.speaker is not None:
            places = [at for at in (*self._row.time, self._row.speaker) if at is not None]
            columns = {at: self._for_each(cells[at], len(posts)) for at in places}
            posts = [
                self._described(post, {at: own[n] for at, own in columns.items()}, self._row)
                for n, post in enumerate(posts)
            ]
        return [post for post in posts if self._is_text(post.text)]

    def _is_text(self, text: str) -> bool:
        return bool(text) and (self._settings.keep_placeholders or text not in _BLANKS)

    def _joined(self, parts: Sequence[Sequence[str]]) -> str:
        texts = [text for own in parts for text in own if self._is_text(text)]
        if max(map(len, parts)) == 1:
            return joined_parts(texts, self._settings.keep_placeholders)
        return "\n".join(texts)

    def _for_each(self, cell: Any, posts: int) -> list[Any]:
        """Return a time or speaker for each of a row's posts. A list must be as long as theirs."""
        if isinstance(cell, str) and cell.startswith("["):
            cell = nested_literal(cell) or cell
        if not isinstance(cell, list):
            return [cell] * posts
        return cell if len(cell) == posts else [None] * posts

    def _described(self, post: Post, cells: Any, fields: _Fields) -> Post:
        """Add the time and speaker in `cells` to a post that lacks them."""
        text, time, month_first, speaker = post
        if fields.time and time is None:
            written = [cells[at] for at in fields.time]
            time, month_first = read_time(written, self._settings.day_first)
            if CLOCK.fullmatch(cell_text(written[0])):
                self.has_read_clocks = True
                time = time if fields.has_clocks else math.nan
        if fields.speaker is not None:
            speaker = speaker or label_text(cells[fields.speaker])
        return Post(text, time, month_first, speaker)

    def _listed(self, cell: Any) -> list[Post]:
        """Return a text cell's posts. Empty ones stay, to keep step with a list of times."""
        cell = unprinted(cell, self._notes)
        is_printed = isinstance(cell, str) and cell[:1] == "[" and cell[1:20].lstrip()[:1] in "{[("
        if is_printed and not self._settings.keep_placeholders:
            items = nested_literal(cell.strip())
            # Unless it parses as objects or as pairs, it is a post that begins with brackets.
            if items and (all(isinstance(one, dict) for one in items) or _time_place(items) >= 0):
                cell = items
        if isinstance(cell, dict) and all(isinstance(one, list) for one in cell.values()):
            if len({len(one) for one in cell.values()}) > 1:
                raise ValueError(_NOT_TEXT)
            cell = [dict(zip(cell, one, strict=True)) for one in zip(*cell.values(), strict=True)]
        items = cell if isinstance(cell, list) else [cell]
        if any(isinstance(one, dict | list | tuple) for one in items):
            posts = self._nested(items)
        else:
            posts = [Post(_text(one)) for one in items]
        if isinstance(cell, list):
            self._notes.drop("empty posts in a list", sum(not post.text for post in posts))
        return posts

    def _nested(self, items: list[Any]) -> list[Post]:
        rows: list[Any]
        if all(isinstance(one, dict | None) for one in items):
            names = tuple(dict.fromkeys(name for one in items for name in one or ()))
            if names not in self._known:
                self._known[names] = self._object_fields(list(map(str, names)))
            fields = self._known[names]
            rows = [[(one or {}).get(name) for name in names] for one in items]
        elif (at := _time_place(items)) >= 0:
            is_read = self._settings.time_column != UNREAD
            self.found |= {"time": "pairs"} if is_read else {}
            fields = _Fields([1 - at], [at] * is_read)
            rows = [one or (None, None) for one in items]
        else:
            raise ValueError(_NOT_TEXT)
        texts = (self._joined([[_text(row[at])] for at in fields.text]) for row in rows)
        return [self._described(Post(t), row, fields) for t, row in zip(texts, rows, strict=True)]

    def _object_fields(self, names: list[str]) -> _Fields:
        given = as_list(self._settings.text_column)
        inner = [self._inner(name) for name in given if self._inner(name) != name]
        try:
            text = [find_column(self._path, names, TEXT, name) for name in inner or [""]]
        except NoColumn:
            raise ValueError(
                "the text cell is not text, and it is not clear which field of its objects is. "
                f"Name it with --data.text_column {self._outer[0]}FIELD"
            ) from None
        if titles := [name for name in names if column_key(name) == "title" and not inner]:
            both = ", ".join(self._outer[0] + name for name in (titles[0], names[text[0]]))
            self._notes.warnings.append(
                f"{self._path.name}: the posts' titles are not read. To join them to the text, "
                f"give --data.text_column '[{both}]'."
            )
        return self._fields(["" if at in text else name for at, name in enumerate(names)], text)

    def _inner(self, name: str) -> str:
        """Return `body` for `posts.body`, if `posts` is the text column."""
        outer = (one for one in self._outer if name.casefold().startswith(one.casefold()))
        return name[len(next(outer, "")) :]

    def _fields(self, names: Sequence[str], text: list[int]) -> _Fields:
        """Find the times and the speaker among a table's columns or an object's fields."""
        path, settings, keys = self._path, self._settings, list(map(column_key, names))
        given = [self._inner(name) for name in as_list(settings.time_column)]
        found = [optional_column(path, names, TIME, n) for n in given or [""] if n != UNREAD]
        if found == [None] and not given:
            found = [optional_column(path, [_AFFIX.sub("", key) for key in keys], TIME, None)]
        time = [at for at in found if at is not None] if None not in found else []
        if time and not given and keys[time[0]].endswith("date"):
            clock = keys[time[0]].removesuffix("date") + "time"
            time += [keys.index(clock)] if clock in keys else []
        speaker = None
        if settings.speaker_column != UNREAD:
            speaker = optional_column(
                path, names, SPEAKER, self._inner(settings.speaker_column or "")
            )
        if time:
            self.found["time"] = " + ".join(names[at] for at in time)
        if speaker is not None:
            self.found["speaker"] = names[speaker]
        is_elapsed = bool(time) and keys[time[0]].startswith("start")
        return _Fields(text, time, speaker, bool(given) or is_elapsed or speaker is not None)


def _text(item: object) -> str:
    if isinstance(item, dict | list | tuple | bytes):
        raise ValueError(_NOT_TEXT)
    return cell_text(item)


def _time_place(items: Sequence[Any]) -> int:
    """Return which of a pair is the time, or -1 unless the items are pairs of a time and a post."""
    pairs = [one for one in items if one is not None]
    if not all(isinstance(one, list | tuple) and len(one) == 2 for one in pairs):
        return -1
    first, second = (
        sum(Post("", *read_time([one[at]])).has_reading for one in pairs) for at in (0, 1)
    )
    at = int(second > first)
    has_text = all(isinstance(one[1 - at], str | None) for one in pairs)
    return at if max(first, second) and has_text else -1
