"""Gather the rows of posts files into users, each with one id, label, group and site."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fedmental.config.settings import DataSettings
from fedmental.data.copies import Contents
from fedmental.data.corpus import Notes, Post, Source
from fedmental.data.headers import plain
from fedmental.data.labels import LabelBook, label_text
from fedmental.data.people import Roster, Written, identify
from fedmental.data.posts.order import History, check_order, scale_to_seconds, settle_dates
from fedmental.data.posts.speakers import keep_own_turns
from fedmental.data.posts.table import PostsFile
from fedmental.data.posts.times import EARLIEST_DATE

_COMPARED = 500  # Characters of each post.


def with_users(
    read: Mapping[str, tuple[Source, list[PostsFile]]],
    settings: DataSettings,
    notes: Notes,
    labelled: bool,
) -> dict[str, Source]:
    """Fill each source with the users of its files. One that only copies another is left out."""
    files = [(name, file) for name, (_, own) in read.items() for file in own]
    for _, file in files:
        keep_own_turns(file, settings, notes)
    rosters = [_roster(name, file, len(files) > 1) for name, file in files]
    kept: dict[str, list[tuple[PostsFile, dict[Written, str]]]] = {}
    for (name, file), ids in zip(files, identify(rosters, settings, notes, labelled), strict=True):
        if ids is not None:
            kept.setdefault(name, []).append((file, ids))
    if any(post.time is not None for _, file in files for row in file.rows for post in row.posts):
        histories: dict[tuple[str, str], History] = defaultdict(list)
        for name, own in kept.items():
            settle_dates([file for file, _ in own])
            for file, ids in own:
                for row in file.rows:
                    home = "" if settings.same_people and not row.position else name
                    histories[home, ids.get((row.site, row.user), row.user)].append((file, row))
        check_order(histories.values(), notes)
        for _, file in files:
            scale_to_seconds(file)
    return {name: _filled(read[name][0], own, settings, notes) for name, own in kept.items()}


def _roster(source: str, file: PostsFile, compared: bool) -> Roster:
    """List a file's ids. Its posts matter beside other files, or where each row is a person."""
    places: dict[Written, str] = {}
    for row in file.rows:
        if not row.position and (row.site, row.user) not in places:
            places[row.site, row.user] = f"{file.place} {row.number}"
    rows = file.rows if compared or len(places) in (0, len(file.rows)) else []
    contents = Contents(
        file.path,
        ["" if row.position else row.user for row in rows for _ in row.posts],
        {"text": [plain(post.text[:_COMPARED]) for row in rows for post in row.posts]},
    )
    return Roster(source, contents, places, file.doubts, file.part)


def _filled(
    source: Source,
    files: Sequence[tuple[PostsFile, dict[Written, str]]],
    settings: DataSettings,
    notes: Notes,
) -> Source:
    posts: dict[str, list[Post]] = {}
    rows, sites = {}, {}
    labels, groups = LabelBook(), LabelBook("group")
    written: dict[tuple[str, str], str] = {}  # Only the whole column says what 1,200 is.
    with_two = set(source.with_two_labels)
    for file, ids in files:
        here: dict[str, list[Post]] = {}
        for row in file.rows:
            user, place = ids.get((row.site, row.user), row.user), f"{file.place} {row.number}"
            here.setdefault(user, []).extend(row.posts)
            labels.note(user, row.label, place)
            groups.note(user, row.group, place)
            if row.group is not None:
                written.setdefault((user, label_text(row.group)), plain(row.group))
            if row.user in with_two:
                with_two.add(user)
            if row.position:
                rows[user] = row.position
            if row.site:
                sites[user] = row.site
        for user, own in here.items():
            posts[user] = joined(posts.get(user, []), own, notes)
    levels, conflicting = labels.settled(settings, notes)
    return replace(
        source,
        posts=posts,
        levels=levels,
        groups={user: written[user, group] for user, group in groups.levels().items()},
        rows=rows,
        sites=sites,
        with_two_labels=conflicting | with_two,
    )


def joined(earlier: Sequence[Post], later: Sequence[Post], notes: Notes) -> list[Post]:
    """Join a user's posts from two files. Where one is mostly a copy, each post is read once."""
    if not earlier:
        return list(later)
    if all(post.speaker and post.is_timed and (post.time or 0) < EARLIEST_DATE for post in later):
        # Each interview counts its seconds from its own start.
        end = max(post.time or 0 for post in earlier)
        later = [post._replace(time=end + (post.time or 0)) for post in later]
    repeats = Counter(post.text for post in earlier) & Counter(post.text for post in later)
    if repeats.total() <= min(len(earlier), len(later)) / 2:
        return [*earlier, *later]
    notes.drop("posts that their user also has in another file", repeats.total())
    posts = list(earlier)
    for post in later:
        repeats[post.text] -= 1
        if repeats[post.text] < 0:
            posts.append(post)
    return posts
