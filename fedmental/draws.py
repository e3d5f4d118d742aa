"""Numbers that look random, and depend on nothing but a seed and a person's own key."""

import hashlib


def draw(seed: int, *key: object) -> float:
    """In [0, 1)."""
    return int.from_bytes(hashlib.sha256(repr((seed, *key)).encode()).digest()[:6]) / 2**48


def seed_key(key: str) -> int:
    """The number from which a person's own random draws are derived."""
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:8])
