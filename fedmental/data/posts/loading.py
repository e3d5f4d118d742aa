"""Turn `--data.*` into a corpus: read each path, then merge, label, clean and cache it."""

import hashlib
import html
import json
import logging
import re
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from itertools import groupby, starmap
from pathlib import Path
from typing import IO

from fedmental.config.inputs import UNREAD
from fedmental.config.settings import DataSettings, as_list
from fedmental.data.corpus import Corpus, Notes, Post, Source, User, first_few
from fedmental.data.files import check_synthetic, content_digest, data_paths, files_in
from fedmental.data.labels import declared_task
from fedmental.data.posts.clpsych import is_clpsych, read_clpsych
from fedmental.data.posts.label_files import with_labels
from fedmental.data.posts.leakage import is_disclosure, leakage_warnings, without_removed
from fedmental.data.posts.mtld import is_mtld, read_mtld
from fedmental.data.posts.synthetic import generate_users
from fedmental.data.posts.table import PostsFile, PostsRow, read_posts_tables
from fedmental.data.posts.times import in_time_order
from fedmental.data.posts.umd import is_umd, read_umd
from fedmental.data.posts.users import joined, with_users
from fedmental.data.sites import SiteNames
from fedmental.errors import InputError
from fedmental.system.cache import cache_root, cached, shared

log = logging.getLogger(__name__)

_REMOVED = re.compile(
    r"""
      (?i:https?://|\bwww\.)\S+
    | \bRT\b:?
    | (?<!\w)@\w+:?
    | (?<![\w/])/?u/[\w-]+
    | (?<!\w)\d++(?:[.,:/]\d++)*+(?!\w)
    """,
    re.VERBOSE,
)

_VERBS = "do does did is are was were has have had could should would must need might"
_EXPANSIONS = {
    **{f"{verb}n't": f"{verb} not" for verb in _VERBS.split()},
    **{f"{who}'s": f"{who} is" for who in "he she it that there here what who where how".split()},
    **{f"{who}'re": f"{who} are" for who in "you we they who".split()},
    **{f"{who}'ve": f"{who} have" for who in "i you we they who could should would must".split()},
    **{f"{who}'ll": f"{who} will" for who in "i you he she it we they that who".split()},
    **{f"{who}'d": f"{who} would" for who in "i you he she it we they that who".split()},
    "i'm": "i am",
    "can't": "can not",
    "cannot": "can not",
    "won't": "will not",
    "shan't": "shall not",
    "ain't": "is not",
    "let's": "let us",
}
# People leave apostrophes out, and C-SSRS has none. These are words in their own right, and stay.
_REAL_WORDS = {"its", "were", "whore", "ill", "hell", "shell", "well", "id", "shed", "wed", "lets"}
_EXPANSIONS |= {
    bare: expansion
    for short, expansion in _EXPANSIONS.items()
    if (bare := short.replace("'", "")) not in _REAL_WORDS
}
_WORD = re.compile(r"\w+(?:'\w+)?")

MAX_POST_CHARACTERS = 4_000_000  # A tokenizer takes hundreds of bytes for each, all at once.
LEAST_BYTES = 16 * 2**20  # A smaller corpus reads in seconds, and is not worth a copy of its text.

_FOLDER_LAYOUTS = ((is_clpsych, read_clpsych), (is_umd, read_umd), (is_mtld, read_mtld))


def load_corpus(settings: DataSettings) -> Corpus:
    """Load the labelled, cleaned users that `--data.*` describes, using the caches."""
    return shared(settings, lambda: _cached_corpus(settings))


def _read_corpus(settings: DataSettings) -> Corpus:
    """Read every source, clean its posts, map its labels to classes and check for leakage."""
    notes = Notes()
    sources = read_sources(settings, notes, labelled=True)
    everybody = _everybody(sources)
    labelled = _users(sources, settings, notes, labelled=True)
    kept = {
        name: replace(source, levels={one.id: one.level for one in labelled if one.source == name})
        for name, source in sources.items()
    }
    task, is_declared = declared_task(kept, settings, notes)
    users = [
        replace(user, label=task.class_of[user.source][user.level])
        for user in labelled
        if user.level in task.class_of[user.source]
    ]
    notes.drop("users with an excluded label", len(labelled) - len(users))
    # Sorted, so that the order of rows and paths cannot change a run.
    users.sort(key=_order)
    if settings.same_people:
        everybody, users = merged_by_id(everybody, users, settings, notes)
    notes.warnings.extend(leakage_warnings(users))
    described = {name: {"layout": s.layout, **s.columns} for name, s in sources.items()}
    return Corpus(
        tuple(users),
        task.classes,
        task.at_risk,
        described,
        notes,
        synthetic=not as_list(settings.path),
        silent=_others(everybody, users),
        labels_declared=is_declared,
    )


def _order(user: User) -> tuple[str, str]:
    return user.id, user.source


def _everybody(sources: dict[str, Source]) -> list[User]:
    """List every id in the sources, each as a user with no label and one empty post."""
    people = [
        User(name, user, ("",), row=source.rows.get(user, 0), site=source.sites.get(user, ""))
        for name, source in sources.items()
        for user in source.posts
    ]
    return sorted(people, key=_order)


def _others(everybody: list[User], users: list[User]) -> tuple[User, ...]:
    present = set(map(_order, users))
    return tuple(one for one in everybody if _order(one) not in present)


def merged_by_id(
    everybody: list[User], users: list[User], settings: DataSettings, notes: Notes
) -> tuple[list[User], list[User]]:
    """Make one user of each id that recurs in several files. They belong to the first file.

    Rows without ids are never merged.
    """
    first: dict[str, User] = {}
    for one in everybody:
        if not one.row:
            first.setdefault(one.id, one)
    merged = [user for user in users if user.row]
    for user_id, same in groupby((user for user in users if not user.row), lambda user: user.id):
        own, home = list(same), first[user_id]
        if len({user.label for user in own}) == 1:
            history: list[Post] = []
            for user in own:
                history = joined(history, user.history, notes)
            posts, times = in_time_order(history)
            merged.append(
                replace(own[0], source=home.source, site=home.site, posts=posts, times=times)
            )
        elif settings.conflicting_labels == "drop":
            notes.drop("users with two labels")
        else:
            raise InputError(
                f"{own[0].source} and {own[-1].source}: one id has a different class in each, and "
                "--data.same_people makes them one user. Give each user one label, or leave them "
                "out with --data.conflicting_labels drop."
            )
    return [one for one in everybody if one.row or first[one.id] is one], sorted(merged, key=_order)


def load_unlabelled(settings: DataSettings) -> tuple[list[User], Notes]:
    """Load users to predict for, in the file's order and cleaned as for training."""
    notes = Notes()
    sources = read_sources(settings, notes, labelled=False)
    return _users(sources, settings, notes, labelled=False), notes


def read_everybody(settings: DataSettings) -> tuple[Corpus, Source]:
    """Read one source's labelled users, without excluding any label or mapping it to a class.

    Also returns the source, without its posts, for the labels that its layout fixes.
    """
    notes = Notes()
    ((name, source),) = read_sources(settings, notes, labelled=True).items()
    everybody = _everybody({name: source})
    users = sorted(_users({name: source}, settings, notes, labelled=True), key=_order)
    described = {name: {"layout": source.layout, **source.columns}}
    silent = _others(everybody, users)
    return Corpus(tuple(users), (), (), described, notes, False, silent), source


def read_sources(settings: DataSettings, notes: Notes, labelled: bool) -> dict[str, Source]:
    """Read each path's raw posts and labels, or generate synthetic ones if there is no path."""
    if settings.path is None:
        check_synthetic(settings)
        return {"synthetic": generate_users(settings.synthetic_users)}
    paths = data_paths(settings)
    # The shortest ending of the paths that tells them apart.
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(paths):
        depth += 1
    site_names = SiteNames()
    read = {
        Path(*path.parts[-depth:]).as_posix(): _read_source(
            path, settings, notes, labelled, site_names
        )
        for path in paths
    }
    for file in (file for _, files in read.values() for file in files):
        for row in file.rows:
            if any(len(post.text) > MAX_POST_CHARACTERS for post in row.posts):
                raise InputError(
                    f"{file.place} {row.number}: a post is longer than the limit of "
                    f"{MAX_POST_CHARACTERS:,} characters. Give each post a row of its own."
                )
    return with_users(with_labels(read, settings, notes, labelled), settings, notes, labelled)


def _read_source(
    path: Path, settings: DataSettings, notes: Notes, labelled: bool, site_names: SiteNames
) -> tuple[Source, list[PostsFile]]:
    """Read one path, as a known corpus if it has that layout, and otherwise as tables."""
    layouts = _FOLDER_LAYOUTS if path.is_dir() and not settings.reader else ()
    readers = [read for matches, read in layouts if matches(path)]
    if len(readers) > 1:
        raise InputError(
            f"{path}: the folder holds more than one corpus. Give a list of their own folders, "
            "such as --data.path '[a, b]'."
        )
    if readers:
        for option in ("group_column", "site_column", "time_column", "speaker_column", "speaker"):
            if getattr(settings, option) not in (None, "", UNREAD):
                raise InputError(f"{path}: this corpus has no columns. Leave out --data.{option}.")
        source = readers[0](path, settings, notes)
        rows = [
            PostsRow(user, own, source.levels.get(user), number=number)
            for number, (user, own) in enumerate(source.posts.items(), 1)
        ]
        return source, [PostsFile(path, f"{path}, user", rows)]
    return read_posts_tables(path, settings, notes, labelled, site_names)


def _users(
    sources: dict[str, Source], settings: DataSettings, notes: Notes, labelled: bool
) -> list[User]:
    """Turn sources into users with cleaned posts. This empties each source's `posts`."""
    users: list[User] = []
    removed = Counter[str]()
    for name, source in sources.items():
        before = len(users)
        for user in list(source.posts):
            posts = source.posts.pop(user)  # So that raw and cleaned text are never both held.
            if user in source.with_two_labels:
                continue
            if not settings.keep_placeholders:
                posts, placeholders = without_removed(posts)
                removed[source.levels.get(user, "no label")] += placeholders
            if labelled and posts and user not in source.levels:
                notes.drop("users with no label")
            elif history := _cleaned_posts(posts, settings, notes):
                level, group = source.levels.get(user, ""), source.groups.get(user, "")
                row = source.rows.get(user, 0)
                site = source.sites.get(user, "")
                texts, times = in_time_order(history)
                users.append(User(name, user, texts, level, "", group, row, site, times))
            else:
                notes.drop("users with no posts")
        if len(users) == before:
            needs = "both a post and a label" if labelled else "a post"
            raise InputError(f"{name}: no user has {needs}. Check the file and its columns.")
    notes.drop("posts that are a placeholder, such as [removed]", removed.total())
    if labelled and removed.total():
        counts = first_few([f"{count:,} in {level}" for level, count in sorted(removed.items())])
        notes.warnings.append(
            f"Removed posts: {removed.total():,} are a placeholder such as [removed] or [deleted] "
            f"({counts}). They are left out with their titles, since removal can give away the "
            "label. Those who remain may differ from those who are gone."
        )
    if emptied := sum(not post for user in users for post in user.posts):
        notes.warnings.append(
            f"{emptied} posts have nothing left after cleaning; they still count."
        )
    return users


def _cleaned_posts(posts: list[Post], settings: DataSettings, notes: Notes) -> list[Post]:
    """Clean one user's posts, and remove self-disclosures if the settings ask for that."""
    # JSON allows half of an emoji, which tokenizers refuse.
    texts = [post.text.encode(errors="replace").decode() for post in posts]
    if settings.clean:
        texts = [clean_post(text) for text in texts]
    kept = [
        Post(text, post.time)
        for text, post in zip(texts, posts, strict=True)
        if not (settings.remove_disclosures and is_disclosure(text))
    ]
    notes.drop("posts with a self-disclosure", len(posts) - len(kept))
    return kept


def clean_post(post: str) -> str:
    """Remove URLs, retweet marks, mentions and numbers from a post, and expand contractions.

    This is the preprocessing of the FedMental paper, section 3.2.
    """
    return " ".join(filter(None, map(_clean_token, html.unescape(post).split())))


@lru_cache(maxsize=2**18)  # No rule looks past a space, and most words recur.
def _clean_token(token: str) -> str:
    text = _REMOVED.sub(" ", token.replace("\u2019", "'"))
    return " ".join(_WORD.sub(_expand, text).split())


def _expand(match: re.Match[str]) -> str:
    word = match[0]
    expansion = _EXPANSIONS.get(word.lower())
    return word if expansion is None else word[0] + expansion[1:]


def _cached_corpus(settings: DataSettings) -> Corpus:
    """Read the corpus, from the disk cache if the files are large and unchanged."""
    # Nothing here could tell when a reader's code, or what that reads, has changed.
    paths = [] if settings.reader or settings.path is None else data_paths(settings)
    if settings.reader or sum(file.stat().st_size for file in files_in(paths)) < LEAST_BYTES:
        return _read_corpus(settings)
    # The readers' own code too, so that no upgrade is served an older one's reading.
    content = content_digest([*paths, *sorted(Path(__file__).parents[1].rglob("*.py"))])
    options = replace(settings, train_samples=None, test_samples=None)
    key = hashlib.sha256(repr((content, options)).encode())

    def read_afresh() -> Corpus:
        corpus = _read_corpus(settings)
        log.info("A cleaned copy of the posts is cached in %s.", cache_root() / "corpora")
        return corpus

    return cached(f"corpora/{key.hexdigest()}", read_afresh, _dump, _load)


def _dump(file: IO[bytes], corpus: Corpus) -> None:
    """Write a corpus to the cache as JSON Lines."""
    head = [
        corpus.classes,
        corpus.at_risk,
        corpus.sources,
        vars(corpus.notes),
        corpus.labels_declared,
    ]
    for line in (head, *(list(vars(user).values()) for user in (*corpus.users, *corpus.silent))):
        file.write(json.dumps(line).encode() + b"\n")


def _load(file: IO[bytes]) -> Corpus:
    """Read a corpus that `_dump` wrote."""
    lines = map(json.loads, file)
    classes, at_risk, sources, noted, is_declared = next(lines)
    people = tuple(
        replace(one, posts=tuple(one.posts), times=tuple(one.times)) for one in starmap(User, lines)
    )
    notes = Notes(Counter(noted["dropped"]), noted["warnings"])
    users = tuple(one for one in people if not one.is_silent)
    silent = tuple(one for one in people if one.is_silent)
    return Corpus(users, tuple(classes), tuple(at_risk), sources, notes, False, silent, is_declared)
