"""Compare one cohort's sums in two files that differ in one person."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from fedmental.auditing.neighbour_releases import Release

Who = TypeVar("Who", bound=Hashable)
Cohort = tuple[Any, Sequence[Any]]
"""Examples, and whose each is."""

# In clip norms. The same person's update differs this little between batches, or runs on a GPU.
_ROUNDING = 1e-3


def affected_first(
    old: Mapping[Who, object], new: Mapping[Who, object], person: Who, size: int
) -> set[Who]:
    """The changed person, some who left, read differently or entered, then the next in line.

    `old` and `new` hold each training person's data, in the order of training.
    """
    most = size // 4  # Room is left for people whom both files train on.
    left = [one for one in old if one != person and old[one] != new.get(one)]
    entered = [one for one in new if one not in old]
    order = list(old)
    start = order.index(person) if person in old else 0
    stayed = [one for one in (*order[start:], *order[:start]) if one in new]
    ranked = dict.fromkeys([person, *left[:most], *entered[:most], *stayed])
    return set(list(ranked)[:size])


def miscount_ratio(before: int, after: int, removed: bool) -> float:
    """Denominators and noise are sized by the number of training people."""
    wrong = abs(after - (before - 1 if removed else before))
    return 1.0 + wrong if wrong else 0.0


def cohort_ratio(
    release: Release, person: Hashable, before: Cohort, after: Cohort, clip_norm: float
) -> float:
    old_examples, old_people = before
    new_examples, new_people = after
    others = [at for at, other in enumerate(old_people) if other != person]
    without = release.total(old_examples, others)
    new = release.total(new_examples, range(len(new_people)))
    ratios = [release.move(new, without)]
    if person in old_people:
        old = release.total(old_examples, range(len(old_people)))
        # A replaced update is one taken away and one added. Local trust assumes just that.
        allowed = 2 if person in new_people else 1
        ratios += [release.move(old, without), release.move(new, old) / allowed]
    if person in new_people:
        new = new - release.total(new_examples, [new_people.index(person)])
    # However short this update happens to be, another could fill the bound by itself.
    others_moved = float(np.linalg.norm(new - without)) / clip_norm
    if others_moved > _ROUNDING:
        ratios.append(1 + others_moved)
    return max(ratios)
