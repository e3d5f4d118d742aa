"""Settle how a file writes its dates, and refuse times that leave a user's order in doubt."""

import math
from collections.abc import Collection, Sequence

from fedmental.data.corpus import Notes, Post
from fedmental.data.posts.leakage import is_removed
from fedmental.data.posts.table import PostsFile, PostsRow
from fedmental.data.posts.times import EARLIEST_DATE
from fedmental.errors import InputError

History = list[tuple[PostsFile, PostsRow]]
"""One person's rows, in all files."""

_DAY_OR_MONTH = "--data.day_first true if the day comes first, or false if the month does"
_FILE_ORDER = "--data.time_column none to read posts in the file's order"


def settle_dates(files: Sequence[PostsFile]) -> None:
    """Read 01/02/2024 as the same file's 13/02/2024 demands, or else as the rest of its folder."""
    demands = list(map(_demanded, files))
    shared = {demand for demand in demands if demand}
    for file, demand in zip(files, demands, strict=True):
        if demand := demand or (min(shared) if len(shared) == 1 else ""):
            for row in file.rows:
                row.posts[:] = [
                    post
                    if post.month_first is None
                    else post._replace(time=getattr(post, demand), month_first=None)
                    for post in row.posts
                ]


def _demanded(file: PostsFile) -> str:
    """Return the field of `Post` that alone has a time for all of a file's dates, if one does."""
    first: dict[str, int] = {}
    for row in file.rows:
        for post in row.posts:
            if post.month_first is not None and math.isnan(post.month_first + (post.time or 0)):
                first.setdefault("time" if post.is_timed else "month_first", row.number)
    if len(first) > 1:
        raise InputError(
            f"{file.place} {first['time']}: this date has the day first, and the one at "
            f"{file.place} {first['month_first']} the month. Write all dates one way, such as "
            f"2024-01-31, or give {_FILE_ORDER}."
        )
    return next(iter(first), "")


def check_order(histories: Collection[History], notes: Notes) -> None:
    """Raise InputError where a post's place in its user's history would be a guess."""
    untimed = guessed = 0
    for rows in histories:
        posts = [
            (post, file, row.number)
            for file, row in rows
            for post in row.posts
            if post.is_timed or not is_removed(post.text)
        ]
        if len(posts) < 2:
            continue
        times = [post.time or 0.0 for post, _, _ in posts if post.is_timed]
        if not times and (len(rows) == 1 or all(post.time is None for post, _, _ in posts)):
            untimed += 1
            continue
        has_dates = max(times, default=0) >= EARLIEST_DATE
        for post, file, number in posts:
            # Among dates, 0 or -99 stands for no time.
            if not post.is_timed or (has_dates and abs(post.time or 0) < EARLIEST_DATE / 100):
                raise InputError(
                    f"{file.place} {number}: a post's time is missing or unreadable, so its place "
                    "among this user's posts is not known. Write it as a date, such as 2024-01-31 "
                    f"12:00, or name another --data.time_column, or give {_FILE_ORDER}."
                )
        if twofold := [one for one in posts if one[0].month_first is not None]:
            guessed += 1
            if _ranks(times) != _ranks([_by_month(post) for post, _, _ in posts]):
                raise InputError(
                    f"{twofold[0][1].place} {twofold[0][2]}: the date could have the day or the "
                    "month first, which changes the order of this user's posts. Give "
                    f"{_DAY_OR_MONTH}."
                )
    if untimed:
        notes.warnings.append(f"{untimed:,} users' posts have no times, and keep the file's order.")
    if guessed:
        notes.warnings.append(
            "The dates could have the day or the month first. The order of posts is the same, and "
            f"the gaps between them are read with the day first. Give {_DAY_OR_MONTH}."
        )


def _by_month(post: Post) -> float:
    return (post.time or 0.0) if post.month_first is None else post.month_first


def _ranks(times: Sequence[float]) -> list[int]:
    return sorted(range(len(times)), key=times.__getitem__)
