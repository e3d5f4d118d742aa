"""Nothing withheld is a sum or difference of what is shown. Linear algebra is the reference."""

import numpy as np
import pytest

from fedmental.metrics.groups import group_rows
from fedmental.metrics.predictions import Predictions
from fedmental.metrics.withholding import withheld, withheld_parts


def follows(wanted, shown):
    """Whether a sum over these rows can be worked out from the sums over the shown sets of rows."""
    known = np.array(shown, dtype=float)
    return np.linalg.matrix_rank(np.vstack([known, wanted])) == np.linalg.matrix_rank(known)


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ({"a": range(9), "b": range(10, 16)}, set()),
        ({"a": range(9), "b": range(10, 16), "c": [20]}, {"b", "c"}),
        ({"a": range(9), "b": range(10, 13), "c": range(20, 23)}, {"b", "c"}),
        ({"a": range(9), "b": range(10, 16), "c": [20] * 9}, {"b", "c"}),
        # Two small groups of the same three people, and a larger one whose people are all shown.
        ({"a": range(9), "b": range(10, 16), "c": [20, 21, 22], "d": [20, 21, 22]}, set("bcd")),
        ({"a": range(9), "b": range(6), "c": [20]}, set("abc")),
    ],
)
def test_the_smallest_groups_join_a_small_one_until_they_are_enough_people(groups, expected):
    assert withheld(groups, 5) == expected


@pytest.mark.parametrize("seed", [*range(30), 77, 119, 143])
def test_no_small_site_source_or_outcome_follows_from_the_others(seed):
    random = np.random.default_rng(seed)
    rows = []
    for place in range(6):
        source = f"s{random.integers(3)}"
        site = source if seed % 3 == 0 else f"at{place if seed % 3 == 1 else random.integers(5)}"
        for person in range(random.choice([1, 3, 8, 12])):
            asked = "ab" if person < random.choice([2, 20]) else "a"
            rows += [((place, person), site, source, f"{source}/{one}") for one in asked]
    hidden = withheld_parts(rows)
    shown, small = [[True] * len(rows)], []
    for at, kind in enumerate(("site", "source", "outcome"), 1):
        for name in {row[at] for row in rows}:
            own = [row[at] == name for row in rows]
            if name not in hidden[kind]:
                shown.append(own)
            if len({row[0] for row in rows if row[at] == name}) < 5:
                small.append(own)
    assert not any(follows(own, shown) for own in small)
    assert small or seed % 3 == 2 or not any(hidden.values())  # Crossed parts can differ by few.


@pytest.mark.parametrize("seed", range(60))
def test_no_small_count_of_a_groups_class_follows_from_the_others(seed):
    random = np.random.default_rng(seed)
    classes = tuple("abcd"[: 2 + seed % 3])
    counts = random.choice([1, 3, 12, 15, 20], (5, len(classes)), p=[0.08, 0.07, 0.25, 0.3, 0.3])
    group, truth = np.indices(counts.shape).reshape(2, -1).repeat(counts.ravel(), axis=1)
    tested = Predictions("", classes, ()).with_columns(
        truth=truth, prediction=truth, group=group.astype(str)
    )
    shown = [truth == number for number in range(len(classes))]
    counted = 0
    for row in group_rows([tested]):
        if "group" in row:
            own = group == int(row["group"])
            shown.append(own)
            if row["sensitivity"] or row["specificity"] or row["prevalence"]:
                shown.append(own & (truth == classes.index(row["target"])))
                counted += 1
    small = [(group == at) & (truth == number) for at, number in np.argwhere(counts < 5)]
    assert not any(follows(own, shown) for own in small)
    assert small or counted == 5 * len(tested.targets)
