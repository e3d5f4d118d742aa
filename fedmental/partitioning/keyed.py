"""The keyed partition: a person's side follows from their own id, and the seed or a site's key.

No label, text or other person can move anybody.
"""

import hmac
from collections.abc import Sequence
from pathlib import Path

from fedmental.config.settings import DataSettings, as_list
from fedmental.records.corpus import Corpus, User


def side_at(position: float, data: DataSettings | None = None) -> str:
    """Of a position in [0, 1). Whoever a fold does not test trains or validates, as 7 to 1."""
    if data is None or not data.folds:
        return "train" if position < 0.7 else "validation" if position < 0.8 else "test"
    fold, within = divmod(position * data.folds, 1)
    if fold == (data.fold or 0):
        return "test"
    return "train" if within < 7 / 8 else "validation"


def keyed_side(key: bytes, person: str, data: DataSettings | None = None) -> str:
    return side_at(int.from_bytes(hmac.digest(key, person.encode(), "sha256")[:6]) / 2**48, data)


def split_keys(settings: DataSettings) -> list[bytes]:
    """One for each path."""
    return [Path(path).expanduser().read_bytes() for path in as_list(settings.split_keys)]


def keyed_sides(
    users: Sequence[User], corpus: Corpus, settings: DataSettings
) -> dict[str, list[User]]:
    """By source and then id, which is how a coordinator numbers its sites' users."""
    key_of = dict(zip(corpus.sources, split_keys(settings), strict=True))
    sides: dict[str, list[User]] = {"train": [], "validation": [], "test": []}
    for user in sorted(users, key=lambda user: (list(key_of).index(user.source), user.key)):
        sides[keyed_side(key_of[user.source], user.key, settings)].append(user)
    return sides
