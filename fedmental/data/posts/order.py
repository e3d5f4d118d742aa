"""Settle how a file writes its times, and refuse times that leave a user's order in doubt."""

import math
import re
from collections.abc import Callable, Collection, Sequence

from fedmental.data.corpus import Notes, Post
from fedmental.data.posts.leakage import is_removed
from fedmental.data.posts.table import PostsFile, PostsRow
from fedmental.data.posts.times import EARLIEST_DATE, read_time
from fedmental.errors import InputError

History = list[tuple[PostsFile, PostsRow]]
"""One person's rows, in all files."""

_DAY_OR_MONTH = "--data.day_first true if the day comes first, or false if the month does"
_FILE_ORDER = "--data.time_column none to read posts in the file's order"
_DAY = 86_400
_UNITS = {
    "ms|milliseconds?": 0.001,
    "mins?|minutes?": 60,
    "hrs?|hours?": 3600,
    "days?": _DAY,
    "weeks?": 7 * _DAY,
    "months?": 30.4375 * _DAY,
    "years?": 365.25 * _DAY,
}
_SERIAL_OF_1970 = 25_569


def settle_dates(files: Sequence[PostsFile]) -> None:
    """Read 01/02/2024 as the same file's 13/02/2024 demands, or else as the rest of its folder."""
    for file in files:
        _read_numbered_dates(file)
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


def _read_numbered_dates(file: PostsFile) -> None:
    """Read a column of 20240131s, or of a spreadsheet's serial numbers such as 45322.5."""

    def by_digits(number: float) -> float:
        return read_time([f"{number:.0f}T00"])[0] if 19e6 < number < 21e6 else math.nan

    numbers = {number for number in _numbers(file) if number > 0}
    if not numbers:
        return
    if not any(math.isnan(by_digits(number)) for number in numbers):
        _convert(file, by_digits)
    elif not file.speaker and 30_000 < min(numbers) <= max(numbers) < 60_000:  # 1982 to 2064.
        _convert(file, lambda days: round((days - _SERIAL_OF_1970) * _DAY) if days > 0 else 0)


def scale_to_seconds(file: PostsFile) -> None:
    """Read plain numbers in the unit that their column names, as `days_since_intake` does."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", file.time_column)
    units = {_UNITS[name] for name in _UNITS for word in words if re.fullmatch(name, word.lower())}
    if len(units) == 1 and max(_numbers(file), default=0) < EARLIEST_DATE:
        _convert(file, lambda number: number * min(units))


def _numbers(file: PostsFile) -> list[float]:
    rows = file.rows if file.time_column else ()
    return [post.time or 0.0 for row in rows for post in row.posts if post.is_timed]


def _convert(file: PostsFile, to_seconds: Callable[[float], float]) -> None:
    for row in file.rows:
        row.posts[:] = [
            post._replace(time=to_seconds(post.time or 0.0)) if post.is_timed else post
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
