"""Split a corpus's users 70/10/20 into training, validation and test.

The `keyed` partition assigns each user by their own id. The `stratified` one is that of the
FedMental paper, section 3.2.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType

from fedmental.config.sections import SiteSettings
from fedmental.config.settings import DataSettings, as_list
from fedmental.data.corpus import Corpus, User
from fedmental.data.partition import draw, keyed_sides, side_at
from fedmental.data.sites import file_sites, first_at_each_site, left_out_sites, made_up_sites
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

Splits = dict[str, list[User]]


@dataclass(frozen=True)
class Split:
    """The training, validation and test users."""

    train: tuple[User, ...]
    validation: tuple[User, ...]
    test: tuple[User, ...]

    # Users are not dealt into shards or test sets, and nothing stands in for them.
    shards = ()
    real = None
    test_sets = MappingProxyType[str, list[int]]({})

    @property
    def client_sites(self) -> list[str]:
        """Each training user's site."""
        return [user.site for user in self.train]

    @property
    def pool(self) -> list[User]:
        """The training users who have a class."""
        return [user for user in self.train if not user.is_silent]

    def truthful(self, user: User) -> User:
        """Return the user, since posts are never randomised."""
        return user

    def without_silent(self) -> "Split":
        """Return the split without the training users who only count, and send zero."""
        return replace(self, train=tuple(user for user in self.train if not user.is_silent))


def split_users(
    corpus: Corpus, settings: DataSettings, seed: int, sites: SiteSettings = _NO_OPTIONS
) -> Split:
    """Split the users, and apply the caps on samples and the sites or sources left out.

    The same seed gives the same split in every setting. If there are sites, each user's `site` is
    filled in. Silent users take their places like anyone else, so that they move nobody. They stay
    in `train` alone.
    """
    if settings.partition == "keyed":
        corpus = replace(corpus, users=corpus.users + corpus.silent)
    users = with_sites(corpus, sites, settings, seed)
    if settings.site_column or sites.count:
        left_out = left_out_sites({user.site for user in users}, settings)
        held_out = [user for user in users if user.site in left_out]
    else:
        left_out = left_out_sources(corpus, settings)
        held_out = [user for user in users if user.source in left_out]
    held_out_ids = set(map(id, held_out))
    kept = [user for user in users if id(user) not in held_out_ids]
    splits = _partition(kept, corpus, settings, seed)
    if left_out and settings.folds:  # Each is tested in their own fold, as in any other run.
        in_fold = _partition(users, corpus, replace(settings, test_samples=None), seed)
        held_out = [user for user in in_fold["test"] if id(user) in held_out_ids]
    if left_out:
        held_out.sort(key=lambda user: draw(seed, "order", user.key))
        splits["test"] = held_out[: settings.test_samples]
    if sites.train_people:
        people = [(user.site, user.key) for user in splits["train"]]
        taken = first_at_each_site(people, sites.train_people, seed)
        splits["train"] = [user for user in splits["train"] if (user.site, user.key) in taken]
    if sites.as_clients:  # A node hosts users who are numbered together.
        splits["train"].sort(key=lambda user: user.site)
    for name in ("validation", "test"):
        splits[name] = [user for user in splits[name] if not user.is_silent]
    _check_splits(splits, corpus, settings)
    return Split(**{name: tuple(users) for name, users in splits.items()})


def with_sites(
    corpus: Corpus, sites: SiteSettings, data: DataSettings, seed: int
) -> Sequence[User]:
    """Return the users with their sites: simulated, from the site column, or one for each path."""
    if sites.count:
        site_of = made_up_sites(((one.key, one.label) for one in corpus.users), sites, data, seed)
        return [replace(user, site=site_of[user.key, user.label]) for user in corpus.users]
    if len(corpus.sources) == 1:
        return corpus.users
    files = file_sites(corpus.sources)
    return [replace(user, site=user.site or files[user.source]) for user in corpus.users]


def left_out_sources(corpus: Corpus, settings: DataSettings) -> set[str]:
    """Return the sources that `--data.left_out` holds out for testing.

    Each is named by the end of its path, with or without the file's extension.
    """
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


def _partition(users: Sequence[User], corpus: Corpus, settings: DataSettings, seed: int) -> Splits:
    """Split, cap and order users.

    The keyed partition goes by id alone, so that nobody's posts or label can move anyone. The
    stratified one keeps each class, source and label in proportion.
    """
    is_keyed = settings.partition == "keyed"

    def place(user: User) -> tuple[float, str]:
        return draw(seed, "order", user.key), user.source

    def shuffled(user: User) -> bytes:
        return hashlib.sha256(f"{seed}:{user.id}".encode()).digest()

    splits: Splits = {name: [] for name in _CYCLE}
    if settings.split_keys:
        splits = keyed_sides(users, corpus, settings)
    elif is_keyed:
        for user in sorted(users, key=place):
            splits[side_at(draw(seed, "side", user.key), settings)].append(user)
    else:
        ordered = sorted(users, key=lambda u: (u.label, u.source, u.level, shuffled(u)))
        for position, user in enumerate(ordered):
            splits[_split_at(position, settings)].append(user)
    for name, cap in (("train", settings.train_samples), ("test", settings.test_samples)):
        if is_keyed:
            taken = set(sorted(map(place, splits[name]))[:cap])
            splits[name] = [user for user in splits[name] if place(user) in taken]
        else:
            splits[name] = _evenly(splits[name], cap)
    if is_keyed or settings.split_keys:
        return splits
    return {name: sorted(own, key=shuffled) for name, own in splits.items()}


def _split_at(position: int, settings: DataSettings) -> str:
    """Return the split of the user at this position in the stratified order."""
    if not settings.folds:
        return _CYCLE[position % len(_CYCLE)]
    turn, fold = divmod(position, settings.folds)
    if fold == (settings.fold or 0):
        return "test"
    return "validation" if (turn + fold) % 8 == 0 else "train"


def _check_splits(splits: Splits, corpus: Corpus, settings: DataSettings) -> None:
    """Raise InputError if a split is empty, or lacks a class that it needs."""
    where = ", ".join(corpus.sources)
    is_keyed = settings.partition == "keyed"
    other_way = ", or try another --seed or --data.partition stratified" if is_keyed else ""
    # By chance, a keyed test side can lack a rare class. Its scores then say so.
    for name in (
        ("train",) if is_keyed or settings.left_out or settings.folds else ("train", "test")
    ):
        present = {user.label for user in splits[name]} - {""}
        missing = set(corpus.classes) - present
        # A class that was declared may be one that nobody has.
        if missing and not (settings.labels and len(present) > 1):
            raise InputError(
                f"{where}: no user of the class {min(missing)!r} falls in the {name} split. Each "
                "class needs 5 users; check its spelling, merge classes with --data.at_risk, or "
                f"raise --data.{name}_samples{other_way}."
            )
    for name in ("validation", "test"):
        if not splits[name]:
            raise InputError(
                f"{where}: too few users for a {name} split. Give 10 or more{other_way}."
            )


def _evenly(users: Sequence[User], count: int | None) -> list[User]:
    """Take `count` users at even intervals, which keeps the strata in proportion."""
    if count is None or count >= len(users):
        return list(users)
    return [users[(2 * step + 1) * len(users) // (2 * count)] for step in range(count)]
