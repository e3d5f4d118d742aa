"""Read a post's time as seconds, and put a history in time order."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from functools import lru_cache

from dateutil.parser import parse

from fedmental.data.corpus import Post
from fedmental.data.headers import cell_text

EARLIEST_DATE = 1e8
"""A smaller number of seconds is taken to count from some start, and not from 1970."""
CLOCK = re.compile(r"(\d+):([0-5]\d)(?::([0-5]\d))?([.,]\d+)?( ?[ap]\.?m\.?)?", re.IGNORECASE)

# Not 1.57787E+12, which a spreadsheet has rounded, nor 1,234, which is one number or another.
_NUMBER = re.compile(r"(?!\d{1,3},\d{3}$)[+-]?\d{1,20}([.,]\d*)?(e[+-]?\d\d?)?")
_THOUSANDS = re.compile(r"\d{1,3}(,\d{3}){2,}(\.\d+)?")
# A weekday or a time of day may come before the date.
_YEAR_LAST = re.compile(r"(\D*(?:\d\d?:[\d:]+\D+)?)(\d\d?)([/.-])(\d\d?)\3(\d{4}|\d\d)(?!\d)(.*)")
# dateutil gives GMT+9 the opposite sign, and cannot read the zone's name that JavaScript adds.
_MISREAD = re.compile(r"(?:GMT|UTC) ?(?=[+-]\d)| \([A-Za-z ]+\)$")
_ZONES = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_ZONES |= {"BST": 1, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "KST": 9}
_ZONES |= {"AWST": 8, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
_TWITTER = re.compile(r"\w{3} \w{3} \d\d \d\d:\d\d:\d\d [+-]\d{4} \d{4}")
_DIGITS = re.compile(r"((?:19|20)\d{6})(\d{4}|\d{6})")
_LONGEST = 80
_EPOCH = datetime(1970, 1, 1)


def read_time(cells: Sequence[object], day_first: bool | None = None) -> tuple[float, float | None]:
    """Return a `Post`'s `time` and `month_first`, from one cell or a date and a time of day."""
    if len(cells) > 1:
        (date, other), (clock, _) = (read_time([cell], day_first) for cell in cells[:2])
        if abs(date) < EARLIEST_DATE / 100:  # Such as a year, to which nothing can be added.
            return math.nan, None
        if clock >= EARLIEST_DATE:
            return read_time(cells[1:], day_first)
        return date + clock, None if other is None or math.isnan(clock) else other + clock
    if isinstance(cells[0], timedelta):
        return cells[0].total_seconds(), None
    text = cell_text(cells[0])
    return _readings(text, day_first) if len(text) <= _LONGEST else (math.nan, None)


@lru_cache(maxsize=2**14)
def _readings(text: str, day_first: bool | None) -> tuple[float, float | None]:
    if not (date := _YEAR_LAST.fullmatch(text)):
        return _seconds(text), None
    before, first, _, second, year, rest = date.groups()
    rest += f" {before}".rstrip()
    year = year if len(year) == 4 else ("20" if year < "69" else "19") + year
    by_day, by_month = (
        _seconds(f"{year}-{month:0>2}-{day:0>2}{rest}")
        for day, month in ((first, second), (second, first))
    )
    if day_first is not None:
        return by_day if day_first else by_month, None
    is_alike = by_day == by_month or (math.isnan(by_day) and math.isnan(by_month))
    return by_day, None if is_alike else by_month


def _seconds(text: str) -> float:
    """Return a time in seconds, or NaN. One without a zone is UTC, on every machine."""
    if digits := _DIGITS.fullmatch(text):  # 202401311200 is not milliseconds in 1976.
        text = f"{digits[1]}T{digits[2]}"
    if _NUMBER.fullmatch(number := text.replace(",", "") if _THOUSANDS.fullmatch(text) else text):
        seconds = float(number.replace(",", "."))
        while abs(seconds) >= 1000 * EARLIEST_DATE:  # Milliseconds, or finer still.
            seconds /= 1000
        return seconds
    if (clock := CLOCK.fullmatch(text)) and not clock[5]:
        whole = 3600 * int(clock[1]) + 60 * int(clock[2]) + int(clock[3] or 0)
        return whole + float((clock[4] or "0").replace(",", "."))
    with suppress(ValueError, OverflowError):
        moment = _moment(text, needs_year=not clock)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return math.nan


def _moment(text: str, needs_year: bool) -> datetime:
    # The first two are many times faster, and a corpus may have millions of posts.
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if _TWITTER.fullmatch(text):
        return parsedate_to_datetime(text)
    moment = parse(_MISREAD.sub("", text), default=_EPOCH, tzinfos=_offset)
    if needs_year and (moment.year == _EPOCH.year or not re.search(r"\d{4}|[a-z]-\d\d", text)):
        raise ValueError("the year is missing")
    return moment


def _offset(zone: str | None, given: int | None) -> int | None:
    return 3600 * _ZONES[zone] if given is None and zone in _ZONES else given


def in_time_order(posts: Sequence[Post]) -> tuple[tuple[str, ...], tuple[float, ...]]:
    """Return a user's `posts` and `times`. Ties, and posts without times, keep their order."""
    if not all(post.is_timed for post in posts):
        return tuple(post.text for post in posts), ()
    ordered = sorted(posts, key=lambda post: post.time or 0.0)
    return tuple(post.text for post in ordered), tuple(post.time or 0.0 for post in ordered)
