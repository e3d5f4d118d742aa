"""Records -> split: 70/10/20 by user, keyed or as the FedMental paper stratifies it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fedmental.config.sections import SiteSettings
from fedmental.config.settings import DataSettings, as_list
from fedmental.data.corpus import Corpus, User
from fedmental.data.partition import draw, keyed_sides, side_at
from fedmental.data.sites import file_sites, first_at_each_site, made_up_sites, named_sites
from fedmental.errors import InputError

# Users are sorted by stratum and dealt round this cycle, so both the totals and every stratum
# come out at 70/10/20 to within a user or two.
_CYCLE = [
    "train",
    "test",
    "train",
    "train",
    "validation",
    "train",
    "test",
    "train",
    "train",
    "train",
]


_NO_OPTIONS = SiteSettings()

Sides = dict[str, list[User]]


@dataclass(frozen=True)
class Split:
    train: tuple[User, ...]
    validation: tuple[User, ...]
    test: tuple[User, ...]


def split_users(
    corpus: Corpus, settings: DataSettings, seed: int, sites: SiteSettings = _NO_OPTIONS
) -> Split:
    """Every setting sees the same users at the same seed. Each has their site, if there are any."""
    partition = _keyed if settings.partition == "keyed" else _stratified
    users = with_sites(corpus, sites, seed)
    if settings.site_column or sites.count:
        left_out = _sites_left_out(users, settings)
        others = [user for user in users if user.site in left_out]
    else:
        left_out = left_out_sources(corpus, settings)
        others = [user for user in users if user.source in left_out]
    if left_out and settings.folds:
        raise InputError(
            "--data.folds: a corpus that is left out is tested whole. Give only one of them."
        )
    apart = set(map(id, others))
    kept = tuple(user for user in users if id(user) not in apart)
    sides = partition(replace(corpus, users=kept), settings, seed)
    if left_out:
        others.sort(key=lambda user: draw(seed, "order", user.key))
        sides["test"] = others[: settings.test_samples]
    if sites.train_people:
        people = [(user.site, user.key) for user in sides["train"]]
        taken = first_at_each_site(people, sites.train_people, seed)
        sides["train"] = [user for user in sides["train"] if (user.site, user.key) in taken]
    if sites.as_clients:  # A node hosts users who are numbered together.
        sides["train"].sort(key=lambda user: user.site)
    _check_sides(sides, corpus, settings)
    return Split(**{name: tuple(users) for name, users in sides.items()})


def with_sites(corpus: Corpus, sites: SiteSettings, seed: int) -> Sequence[User]:
    if sites.count:
        site_of = made_up_sites(sites, seed)
        return [replace(user, site=site_of(user.key, user.label)) for user in corpus.users]
    if len(corpus.sources) == 1:
        return corpus.users
    files = file_sites(corpus.sources)
    return [replace(user, site=user.site or files[user.source]) for user in corpus.users]


def _sites_left_out(users: Sequence[User], settings: DataSettings) -> set[str]:
    known = {user.site for user in users}
    found = named_sites(as_list(settings.left_out), known, "--data.left_out")
    if found == known:
        raise InputError("--data.left_out leaves no site to train on. Name fewer.")
    return found


def left_out_sources(corpus: Corpus, settings: DataSettings) -> set[str]:
    """Sources, each named by its path's ending, with or without the file's extension."""
    found = set()
    for name in as_list(settings.left_out):
        given = Path(name).as_posix().casefold()
        matches = [
            source
            for source in corpus.sources
            if f"/{given}".endswith(f"/{source.casefold()}")
            or given == Path(source.casefold()).with_suffix("").as_posix()
        ]
        if len(matches) != 1:
            raise InputError(
                f"--data.left_out: {name!r} does not name one corpus. Choose from: "
                f"{', '.join(corpus.sources)}."
            )
        found.update(matches)
    if found == set(corpus.sources):
        raise InputError("--data.left_out leaves no corpus to train on. Add one to --data.path.")
    return found


def _keyed(corpus: Corpus, settings: DataSettings, seed: int) -> Sides:
    """Sides, caps and order all follow from ids, so nobody's posts or label can move anyone."""

    def place(user: User) -> tuple[float, str]:
        return draw(seed, "order", user.key), user.source

    sides: Sides = {"train": [], "validation": [], "test": []}
    if settings.split_keys:
        sides = keyed_sides(corpus.users, corpus, settings)
    else:
        for user in sorted(corpus.users, key=place):
            sides[side_at(draw(seed, "side", user.key), settings)].append(user)
    for name, cap in (("train", settings.train_samples), ("test", settings.test_samples)):
        taken = set(sorted(map(place, sides[name]))[:cap])
        sides[name] = [user for user in sides[name] if place(user) in taken]
    return sides


def _stratified(corpus: Corpus, settings: DataSettings, seed: int) -> Sides:
    def shuffled(user: User) -> bytes:
        return hashlib.sha256(f"{seed}:{user.id}".encode()).digest()

    ordered = sorted(corpus.users, key=lambda u: (u.label, u.source, u.level, shuffled(u)))
    sides: Sides = {name: [] for name in _CYCLE}
    for position, user in enumerate(ordered):
        sides[_dealt_side(position, settings)].append(user)
    if settings.split_keys:
        sides = keyed_sides(corpus.users, corpus, settings)
    sides["train"] = _evenly(sides["train"], settings.train_samples)
    sides["test"] = _evenly(sides["test"], settings.test_samples)
    if settings.split_keys:
        return sides
    return {name: sorted(users, key=shuffled) for name, users in sides.items()}


def _dealt_side(position: int, settings: DataSettings) -> str:
    if not settings.folds:
        return _CYCLE[position % len(_CYCLE)]
    turn, fold = divmod(position, settings.folds)
    if fold == (settings.fold or 0):
        return "test"
    return "validation" if (turn + fold) % 8 == 0 else "train"


def _check_sides(sides: Sides, corpus: Corpus, settings: DataSettings) -> None:
    where = ", ".join(corpus.sources)
    is_keyed = settings.partition == "keyed"
    other_way = ", or try another --seed or --data.partition stratified" if is_keyed else ""
    # By chance, a keyed test side can lack a rare class. Its scores then say so.
    for name in (
        ("train",) if is_keyed or settings.left_out or settings.folds else ("train", "test")
    ):
        missing = set(corpus.classes) - {user.label for user in sides[name]}
        if missing:
            raise InputError(
                f"{where}: no user of the class {min(missing)!r} falls in the {name} split. Each "
                "class needs 5 users; check its spelling, merge classes with --data.at_risk, or "
                f"raise --data.{name}_samples{other_way}."
            )
    for name in ("validation", "test"):
        if not sides[name]:
            raise InputError(
                f"{where}: too few users for a {name} split. Give 10 or more{other_way}."
            )


def _evenly(users: Sequence[User], count: int | None) -> list[User]:
    if count is None or count >= len(users):
        return list(users)
    return [users[(2 * step + 1) * len(users) // (2 * count)] for step in range(count)]
