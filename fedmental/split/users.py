"""Records -> split: FedMental's stratified 70/10/20, by user."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from fedmental.config.settings import DataSettings
from fedmental.errors import InputError
from fedmental.records.corpus import Corpus, User
from fedmental.split.keyed import keyed_sides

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


@dataclass(frozen=True)
class Split:
    train: tuple[User, ...]
    validation: tuple[User, ...]
    test: tuple[User, ...]


def split_users(corpus: Corpus, settings: DataSettings, seed: int) -> Split:
    """Depends on the seed, ids and labels only, so that every setting sees the same users."""

    def shuffled(user: User) -> bytes:
        return hashlib.sha256(f"{seed}:{user.id}".encode()).digest()

    ordered = sorted(corpus.users, key=lambda u: (u.label, u.source, u.level, shuffled(u)))
    parts: dict[str, list[User]] = {name: [] for name in _CYCLE}
    for position, user in enumerate(ordered):
        parts[_CYCLE[position % len(_CYCLE)]].append(user)
    if settings.split_keys:
        parts = keyed_sides(corpus.users, corpus, settings)
    parts["train"] = _evenly(parts["train"], settings.train_samples)
    parts["test"] = _evenly(parts["test"], settings.test_samples)

    for name in ("train", "test"):
        if missing := set(corpus.classes) - {user.label for user in parts[name]}:
            raise InputError(
                f"{', '.join(corpus.sources)}: no user of the class {min(missing)!r} falls in the "
                f"{name} split. Each class needs 5 users; check its spelling, merge classes with "
                f"--data.at_risk, or raise --data.{name}_samples."
            )
    if not parts["validation"]:
        raise InputError(
            f"{', '.join(corpus.sources)}: too few users for a validation split. Give 10 or more."
        )
    if not settings.split_keys:
        parts = {name: sorted(users, key=shuffled) for name, users in parts.items()}
    return Split(**{name: tuple(users) for name, users in parts.items()})


def _evenly(users: Sequence[User], count: int | None) -> list[User]:
    if count is None or count >= len(users):
        return list(users)
    return [users[(2 * step + 1) * len(users) // (2 * count)] for step in range(count)]
