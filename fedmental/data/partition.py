"""Assign people to the training, validation and test splits, and count each split's classes.

A person's split follows from a seed or key and their own id. No label, text or other person can
change it.
"""

import hashlib
import hmac
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from fedmental.config.settings import DataSettings, as_list
from fedmental.data.corpus import Corpus, User

ClassCounts = dict[str, dict[str, int]]
"""By side, then by class."""

# With ten people, a recall's 95% interval is still about 0.25 either way.
FEWEST = 10


def draw(seed: int, *key: object) -> float:
    """Return a pseudo-random number in [0, 1) that depends only on `seed` and `key`."""
    return int.from_bytes(hashlib.sha256(repr((seed, *key)).encode()).digest()[:6]) / 2**48


def seed_key(key: str) -> int:
    """Hash a person's key to the integer from which their own random draws are derived."""
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:8])


def side_at(position: float, data: DataSettings | None = None) -> str:
    """Return the split for a position in [0, 1): 70% train, 10% validation and 20% test.

    These are the shares of the FedMental paper, section 3.2. With `--data.folds`, the chosen fold
    is the test split, and the others train or validate in the ratio 7 to 1.
    """
    if data is None or not data.folds:
        return "train" if position < 0.7 else "validation" if position < 0.8 else "test"
    fold, within = divmod(position * data.folds, 1)
    if fold == (data.fold or 0):
        return "test"
    return "train" if within < 7 / 8 else "validation"


def keyed_side(key: bytes, person: str, data: DataSettings | None = None) -> str:
    """Return a person's split from an HMAC of their id under a secret key."""
    return side_at(int.from_bytes(hmac.digest(key, person.encode(), "sha256")[:6]) / 2**48, data)


def split_keys(settings: DataSettings) -> list[bytes]:
    """Read the secret keys of `--data.split_keys`, one for each path."""
    return [Path(path).expanduser().read_bytes() for path in as_list(settings.split_keys)]


def keyed_sides(
    users: Sequence[User], corpus: Corpus, settings: DataSettings
) -> dict[str, list[User]]:
    """Split users with each source's secret key.

    Each split is sorted by source and then by id, which is how a coordinator numbers its sites'
    users.
    """
    key_of = dict(zip(corpus.sources, split_keys(settings), strict=True))
    splits: dict[str, list[User]] = {"train": [], "validation": [], "test": []}
    for user in sorted(users, key=lambda user: (list(key_of).index(user.source), user.key)):
        splits[keyed_side(key_of[user.source], user.key, settings)].append(user)
    return splits


def count_classes(sides: Mapping[str, Iterable[str]], classes: Sequence[str]) -> ClassCounts:
    """Count the labels of each class in each split."""
    counters = {split: Counter(labels) for split, labels in sides.items()}
    return {split: {name: own[name] for name in classes} for split, own in counters.items()}


def scarcity_warnings(counts: ClassCounts, data: DataSettings, outcome: str = "") -> list[str]:
    """Warn, at most once for each split, if its rarest class has too few people.

    An empty split gets no warning, since it was left out on purpose.
    """
    remedies = {
        "train": "the model can hardly learn it. Add people, or merge classes",
        "validation": "the kept model and its operating point are partly luck. Average over "
        "--data.folds 5 or several seeds",
        "test": "its scores mean little. Test everybody once, with a sweep and --data.folds 5",
    }
    if data.folds:
        remedies["test"] = "this fold's scores mean little alone. Read them over all folds"
        remedies["validation"] = "the kept model and its operating point are partly luck"
    warnings = []
    for split, own in counts.items():
        name = min(own, key=own.__getitem__)
        if own[name] < FEWEST and any(own.values()):
            which = f"{name!r} to {outcome}" if outcome else f"the class {name!r}"
            warnings.append(
                f"Too few: the {split} side has under {FEWEST} people with {which}, so "
                f"{remedies[split]}."
            )
    return warnings
