from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedmental import InputError
from fedmental.config.settings import DataSettings
from fedmental.data.corpus import Corpus, Notes, User
from fedmental.data.posts.loading import load_corpus
from fedmental.data.posts.partition import split_users
from tests.support import made_up_posts, write_csv

STRATIFIED = DataSettings(partition="stratified")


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
    split = split_users(whole, STRATIFIED, seed)
    assert Counter(split.train + split.validation + split.test) == Counter(whole.users)
    for part, share in [(split.train, 0.7), (split.validation, 0.1), (split.test, 0.2)]:
        counts = Counter(user.label for user in part)
        assert all(abs(counts[str(at)] - share * size) < 1.5 for at, size in enumerate(sizes))


def test_the_seed_decides_the_split():
    first, again, other = (split_users(corpus(207, 293), STRATIFIED, seed) for seed in (0, 0, 1))
    assert (len(first.train), len(first.validation), len(first.test)) == (350, 50, 100)
    assert first == again
    assert len(set(first.test) & set(other.test)) < 40


def test_fewer_samples_are_a_stratified_subset():
    full = split_users(corpus(100, 300), STRATIFIED, 0)
    small = split_users(corpus(100, 300), replace(STRATIFIED, train_samples=40, test_samples=20), 0)
    assert Counter(user.label for user in small.train) == {"0": 10, "1": 30}
    assert len(small.test) == 20
    assert set(small.train) < set(full.train)
    assert set(small.test) < set(full.test)


def test_a_class_too_small_to_test_is_refused():
    with pytest.raises(InputError, match="class '1' falls in the test split"):
        split_users(corpus(20, 1), STRATIFIED, 0)


def ids(split):
    return [[user.key for user in side] for side in vars(split).values()]


@given(st.integers(0, 2**32 - 1), st.integers(0, 299), st.sampled_from([None, 50]))
def test_keyed_nobody_is_moved_by_a_change_of_posts_or_label(seed, at, cap):
    whole, settings = corpus(150, 150), DataSettings(train_samples=cap, test_samples=cap)
    users = list(whole.users)
    users[at] = replace(users[at], posts=("other",), label=str(1 - int(users[at].label)))
    changed = replace(whole, users=tuple(users))
    assert ids(split_users(whole, settings, seed)) == ids(split_users(changed, settings, seed))


@given(st.integers(0, 2**32 - 1), st.integers(0, 299))
def test_keyed_nobody_is_moved_by_a_removal(seed, at):
    whole = corpus(150, 150)
    fewer = replace(whole, users=whole.users[:at] + whole.users[at + 1 :])
    before, after = (ids(split_users(one, DataSettings(), seed)) for one in (whole, fewer))
    assert after == [[key for key in side if key != whole.users[at].key] for side in before]


def test_keyed_sides_are_about_70_10_20_and_a_cap_takes_a_subset():
    full = split_users(corpus(2000, 2000), DataSettings(), 0)
    assert [len(side) / 4000 for side in ids(full)] == pytest.approx([0.7, 0.1, 0.2], abs=0.025)
    small = split_users(corpus(2000, 2000), DataSettings(train_samples=40, test_samples=20), 0)
    assert (small.train, small.test) == (full.train[:40], full.test[:20])


def test_without_ids_a_line_break_in_one_post_moves_nobody(tmp_path):
    rows, found = made_up_posts(), []
    for text in ("one line", "two\nlines"):
        rows[1][1] = text
        settings = DataSettings(path=str(write_csv(tmp_path / "a.csv", rows)), row_per_user=True)
        found.append(ids(split_users(load_corpus(settings), settings, 0)))
    assert found[0] == found[1]
