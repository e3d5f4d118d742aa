"""Read CLPsych 2015 (Coppersmith et al.): a table of conditions, and a file of tweets a user."""

import gzip
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, cast

from fedmental.config.settings import DataSettings
from fedmental.data.columns import LABEL, USER, find_column
from fedmental.data.corpus import Notes, Post, Source
from fedmental.data.files import check_unpacked, open_bytes, reading
from fedmental.data.headers import cell_text
from fedmental.data.labels import LabelBook
from fedmental.data.posts.tweets import read_tweets
from fedmental.data.table import open_table

_TABLES = "anonymized_user_info_by_chunk*.csv"
_USER, _CONDITION = "anonymized_screen_name", "condition"
_TIMELINE = re.compile(r"(?!\._)(.+)\.tweets(\.gz)?")


def is_clpsych(folder: Path) -> bool:
    """Whether the folder holds CLPsych's table of conditions."""
    return any(folder.rglob(_TABLES))


def read_clpsych(folder: Path, settings: DataSettings, notes: Notes) -> Source:
    """Read the depression and control users, as the FedMental paper does (section 3.1.1)."""
    book = LabelBook()
    for path in sorted(folder.rglob(_TABLES)):
        with open_table(path, [_USER, _CONDITION], notes) as table:
            user_at = find_column(path, table.header, USER, _USER)
            label_at = find_column(path, table.header, LABEL, _CONDITION)
            for number, cells in table.rows:
                book.note(cell_text(cells[user_at]), cells[label_at], f"{path}, line {number}")
    labelled, _ = book.settled(settings, notes)
    levels = {user: level for user, level in labelled.items() if level in {"depression", "control"}}
    notes.drop("users with another condition, such as PTSD", len(labelled) - len(levels))

    posts: dict[str, list[Post]] = {}
    for user, file, where in _timelines(folder):
        if user not in labelled:
            notes.drop("users with no label")
        elif user in posts:
            notes.drop("second copies of a timeline")  # An archive beside its extracted files.
        elif user in levels:
            with reading(where):
                posts[user] = read_tweets(file, where, settings, notes)
    notes.drop("users with no posts", len(levels) - len(posts))
    known = frozenset({"control", "depression"})
    return Source("CLPsych 2015", posts, levels, frozenset({"depression"}), known_labels=known)


def _timelines(folder: Path) -> Iterator[tuple[str, IO[bytes], str]]:
    """Yield each timeline's user, open file and location, from loose files and tar archives."""
    for path in sorted(folder.rglob("*")):
        if path.is_file() and (name := _TIMELINE.fullmatch(path.name)):
            with open_bytes(path) as (file, _):
                yield name[1], file, str(path)
        elif path.name.endswith((".tgz", ".tar.gz")):
            with reading(path), tarfile.open(path) as archive:
                for member in archive:
                    check_unpacked(path, member.offset_data + member.size)
                    name = _TIMELINE.fullmatch(PurePosixPath(member.name).name)
                    if name and member.isfile() and (packed := archive.extractfile(member)):
                        file = cast(IO[bytes], gzip.GzipFile(fileobj=packed)) if name[2] else packed
                        yield name[1], file, f"{path}:{member.name}"
