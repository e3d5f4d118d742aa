from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedmental import InputError
from fedmental.config.settings import DataSettings
from fedmental.records.corpus import Corpus, Notes, User
from fedmental.split.users import split_users


def corpus(*sizes):
    users = [
        User("made-up", f"{label}-{number}", ("post",), str(label), str(label))
        for label, size in enumerate(sizes)
        for number in range(size)
    ]
    return Corpus(
        tuple(users), tuple(map(str, range(len(sizes)))), (), {"made-up": {}}, Notes(), False
    )


@given(st.lists(st.integers(5, 120), min_size=2, max_size=5), st.integers(0, 2**32 - 1))
def test_every_user_is_in_one_part_and_every_class_is_70_10_20(sizes, seed):
    whole = corpus(*sizes)
    split = split_users(whole, DataSettings(), seed)
    assert Counter(split.train + split.validation + split.test) == Counter(whole.users)
    for part, share in [(split.train, 0.7), (split.validation, 0.1), (split.test, 0.2)]:
        counts = Counter(user.label for user in part)
        assert all(abs(counts[str(at)] - share * size) < 1.5 for at, size in enumerate(sizes))


def test_the_seed_decides_the_split():
    first, again, other = (
        split_users(corpus(207, 293), DataSettings(), seed) for seed in (0, 0, 1)
    )
    assert (len(first.train), len(first.validation), len(first.test)) == (350, 50, 100)
    assert first == again
    assert len(set(first.test) & set(other.test)) < 40


def test_fewer_samples_are_a_stratified_subset():
    full = split_users(corpus(100, 300), DataSettings(), 0)
    small = split_users(corpus(100, 300), DataSettings(train_samples=40, test_samples=20), 0)
    assert Counter(user.label for user in small.train) == {"0": 10, "1": 30}
    assert len(small.test) == 20
    assert set(small.train) < set(full.train)
    assert set(small.test) < set(full.test)


def test_a_class_too_small_to_test_is_refused():
    with pytest.raises(InputError, match="class '1' falls in the test split"):
        split_users(corpus(20, 1), DataSettings(), 0)
