"""Turn `--data.*` into a corpus: pick each path's reader, merge, label and clean."""

from dataclasses import replace
from pathlib import Path

from fedmental.cache import shared
from fedmental.config.settings import DataSettings, as_list
from fedmental.errors import InputError
from fedmental.records.cleaning import clean_post
from fedmental.records.clpsych import is_clpsych, read_clpsych
from fedmental.records.corpus import Corpus, Notes, Source, User
from fedmental.records.corpus_cache import cached_corpus
from fedmental.records.labels import define_task, label_text
from fedmental.records.leakage import is_disclosure, leakage_warnings
from fedmental.records.mtld import is_mtld, read_mtld
from fedmental.records.paths import check_synthetic, data_paths
from fedmental.records.posts_table import read_posts_tables
from fedmental.records.sites import SiteNames
from fedmental.records.synthetic import generate_users
from fedmental.records.umd import is_umd, read_umd

_FOLDER_LAYOUTS = ((is_clpsych, read_clpsych), (is_umd, read_umd), (is_mtld, read_mtld))


def load_corpus(settings: DataSettings) -> Corpus:
    return shared(settings, lambda: cached_corpus(settings, _read_corpus))


def _read_corpus(settings: DataSettings) -> Corpus:
    notes = Notes()
    sources = read_sources(settings, notes, labelled=True)
    users = _not_excluded(_users(sources, settings, notes, labelled=True), settings, notes)
    kept = {
        name: replace(source, levels={user.id: user.level for user in users if user.source == name})
        for name, source in sources.items()
    }
    task = define_task(kept, settings, notes)
    users = [replace(user, label=task.class_of[user.source][user.level]) for user in users]
    # Sorted, so that the order of rows and paths cannot change a run.
    users.sort(key=lambda user: (user.id, user.source))
    notes.warnings.extend(leakage_warnings(users))
    described = {name: {"layout": s.layout, **s.columns} for name, s in sources.items()}
    synthetic = not as_list(settings.path)
    return Corpus(tuple(users), task.classes, task.at_risk, described, notes, synthetic)


def read_everybody(settings: DataSettings) -> tuple[Corpus, frozenset[str] | None]:
    """One source, with its labels as they are, and those at risk where its layout fixes them."""
    notes = Notes()
    ((name, source),) = read_sources(settings, notes, labelled=True).items()
    users = sorted(_users({name: source}, settings, notes, labelled=True), key=lambda one: one.id)
    described = {name: {"layout": source.layout, **source.columns}}
    return Corpus(tuple(users), (), (), described, notes, False), source.at_risk


def _not_excluded(users: list[User], settings: DataSettings, notes: Notes) -> list[User]:
    excluded = set(map(label_text, as_list(settings.exclude_labels)))
    if absent := excluded - {user.level for user in users}:
        raise InputError(
            f"--data.exclude_labels: no user has the label {min(absent)!r}. Check its spelling."
        )
    kept = [user for user in users if user.level not in excluded]
    notes.drop("users with an excluded label", len(users) - len(kept))
    return kept


def load_unlabelled(settings: DataSettings) -> tuple[list[User], Notes]:
    """Users in the file's order, cleaned as for training."""
    notes = Notes()
    sources = read_sources(settings, notes, labelled=False)
    return _users(sources, settings, notes, labelled=False), notes


def read_sources(settings: DataSettings, notes: Notes, labelled: bool) -> dict[str, Source]:
    if settings.path is None:
        check_synthetic(settings)
        return {"synthetic": generate_users(settings.synthetic_users)}
    paths = data_paths(settings)
    # The shortest ending of the paths that tells them apart.
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(paths):
        depth += 1
    site_names = SiteNames()
    return {
        Path(*path.parts[-depth:]).as_posix(): _read(path, settings, notes, labelled, site_names)
        for path in paths
    }


def _read(
    path: Path, settings: DataSettings, notes: Notes, labelled: bool, site_names: SiteNames
) -> Source:
    layouts = _FOLDER_LAYOUTS if path.is_dir() and not settings.reader else ()
    readers = [read for matches, read in layouts if matches(path)]
    if len(readers) > 1:
        raise InputError(
            f"{path}: the folder holds more than one corpus. Give a list of their own folders, "
            "such as --data.path '[a, b]'."
        )
    if readers and settings.group_column:
        raise InputError(f"{path}: this corpus has no columns. Leave out --data.group_column.")
    if readers and settings.site_column:
        raise InputError(f"{path}: this corpus has no columns. Leave out --data.site_column.")
    if readers:
        return readers[0](path, settings, notes)
    return read_posts_tables(path, settings, notes, labelled, site_names)


def _users(
    sources: dict[str, Source], settings: DataSettings, notes: Notes, labelled: bool
) -> list[User]:
    users: list[User] = []
    for name, source in sources.items():
        before = len(users)
        for user in list(source.posts):
            posts = source.posts.pop(user)  # So that raw and cleaned text are never both held.
            if labelled and posts and user not in source.levels:
                notes.drop("users with no label")
            elif history := _history(posts, settings, notes):
                level, group = source.levels.get(user, ""), source.groups.get(user, "")
                row = source.rows.get(user, 0)
                site = source.sites.get(user, "")
                users.append(User(name, user, history, level, group=group, row=row, site=site))
            else:
                notes.drop("users with no posts")
        if len(users) == before:
            needs = "both a post and a label" if labelled else "a post"
            raise InputError(f"{name}: no user has {needs}. Check the file and its columns.")
    if emptied := sum(not post for user in users for post in user.posts):
        notes.warnings.append(
            f"{emptied} posts have nothing left after cleaning; they still count."
        )
    return users


def _history(posts: list[str], settings: DataSettings, notes: Notes) -> tuple[str, ...]:
    # JSON allows half of an emoji, which tokenizers refuse.
    posts = [post.encode(errors="replace").decode() for post in posts]
    if settings.clean:
        posts = [clean_post(post) for post in posts]
    kept = [post for post in posts if not (settings.remove_disclosures and is_disclosure(post))]
    notes.drop("posts with a self-disclosure", len(posts) - len(kept))
    return tuple(kept)
