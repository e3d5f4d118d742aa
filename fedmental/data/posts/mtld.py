"""Read MTL-D, also called MDDL (Shen et al. 2017), which has several timeline files a user.

The `tweet/` folder beside each `timeline/` holds the statement of diagnosis that gave the user
their label, so it is never read.
"""

import re
from pathlib import Path

from fedmental.config.settings import DataSettings
from fedmental.data.corpus import Notes, Post, Source
from fedmental.data.files import open_bytes
from fedmental.data.labels import LabelBook
from fedmental.data.posts.tweets import read_tweets
from fedmental.errors import InputError

_FILE_NAME = re.compile(r"(.+)created_at(\d+)\.json")


def is_mtld(folder: Path) -> bool:
    """Whether the folder holds MTL-D's `positive` or `negative` timelines."""
    return bool(_timeline_folders(folder))


def read_mtld(folder: Path, settings: DataSettings, notes: Notes) -> Source:
    """Read each user's tweets. Their label is the name of the folder that holds them."""
    book = LabelBook()
    posts: dict[str, list[Post]] = {}
    for level, timelines in _timeline_folders(folder):
        files = []
        for path in timelines.glob("[!.]*"):
            if not (name := _FILE_NAME.fullmatch(path.name)):
                raise InputError(
                    f"{path}: not named <user>created_at<number>.json. Move it out of the folder."
                )
            files.append((name[1], int(name[2]), path))
        for user, _, path in sorted(files):
            book.note(user, level, str(path))
            with open_bytes(path) as (file, _suffix):
                posts.setdefault(user, []).extend(read_tweets(file, path, settings, notes))
    levels, with_two = book.settled(settings, notes)
    known = frozenset({"positive", "negative"})
    return Source(
        "MTL-D",
        posts,
        levels,
        frozenset({"positive"}),
        known_labels=known,
        with_two_labels=with_two,
    )


def _timeline_folders(folder: Path) -> list[tuple[str, Path]]:
    return [
        (level, path)
        for level in ("negative", "positive")
        for path in sorted(folder.glob(f"**/{level}/data/timeline"))
    ]
