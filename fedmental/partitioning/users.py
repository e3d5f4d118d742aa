"""Records -> split: 70/10/20 by user, keyed or as the FedMental paper stratifies it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from fedmental.config.settings import DataSettings
from fedmental.draws import draw
from fedmental.errors import InputError
from fedmental.partitioning.keyed import keyed_sides, side_at
from fedmental.records.corpus import Corpus, User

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


Sides = dict[str, list[User]]


@dataclass(frozen=True)
class Split:
    train: tuple[User, ...]
    validation: tuple[User, ...]
    test: tuple[User, ...]


def split_users(corpus: Corpus, settings: DataSettings, seed: int) -> Split:
    """Every setting sees the same users at the same seed."""
    partition = _keyed if settings.partition == "keyed" else _stratified
    sides = partition(corpus, settings, seed)
    _check_sides(sides, corpus, settings)
    return Split(**{name: tuple(users) for name, users in sides.items()})


def _keyed(corpus: Corpus, settings: DataSettings, seed: int) -> Sides:
    """Sides, caps and order all follow from ids, so nobody's posts or label can move anyone."""

    def place(user: User) -> tuple[float, str]:
        return draw(seed, "order", user.key), user.source

    sides: Sides = {"train": [], "validation": [], "test": []}
    if settings.split_keys:
        sides = keyed_sides(corpus.users, corpus, settings)
    else:
        for user in sorted(corpus.users, key=place):
            sides[side_at(draw(seed, "side", user.key))].append(user)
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
        sides[_CYCLE[position % len(_CYCLE)]].append(user)
    if settings.split_keys:
        sides = keyed_sides(corpus.users, corpus, settings)
    sides["train"] = _evenly(sides["train"], settings.train_samples)
    sides["test"] = _evenly(sides["test"], settings.test_samples)
    if settings.split_keys:
        return sides
    return {name: sorted(users, key=shuffled) for name, users in sides.items()}


def _check_sides(sides: Sides, corpus: Corpus, settings: DataSettings) -> None:
    where = ", ".join(corpus.sources)
    is_keyed = settings.partition == "keyed"
    other_way = ", or try another --seed or --data.partition stratified" if is_keyed else ""
    # By chance, a keyed test side can lack a rare class. Its scores then say so.
    for name in ("train",) if is_keyed else ("train", "test"):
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
