import pytest

from fedmental import inspect
from fedmental.data.posts.leakage import is_disclosure
from fedmental.data.posts.loading import clean_post
from fedmental.data.posts.synthetic import generate_users
from tests.support import made_up_posts, write_csv


@pytest.mark.parametrize(
    ("post", "cleaned"),
    [
        ("RT @some_one: look https://example.org/a?b=1 www.example.org now", "look now"),
        ("ask /u/some-one or u/other about ART", "ask or about ART"),
        ("slept 3.5 hours at 10:30 on 1,000 b12 pills", "slept hours at on b12 pills"),
        ("I can't, I\u2019m sure it's fine. Don't", "I can not, I am sure it is fine. Do not"),
        ("Im ill and dont feel well, were its", "I am ill and do not feel well, were its"),
        ("the dog's bowl &amp; I&#39;ve &gt; none", "the dog's bowl & I have > none"),
    ],
)
def test_cleaning(post, cleaned):
    assert clean_post(post) == cleaned


@pytest.mark.parametrize(
    ("post", "discloses"),
    [
        ("I was diagnosed with depression", True),
        ("i've just been diagnosed", True),
        ("I have clinical depression", True),
        ("the doctor diagnosed me", True),
        ("I attempted suicide", True),
        ("My cat was diagnosed with fleas", False),
        ("I have a book on depression", False),
        ("I am not suicidal", False),
    ],
)
def test_disclosures(post, discloses):
    assert is_disclosure(post) == is_disclosure(clean_post(post)) == discloses


def test_inspect_warns_of_leaks_without_quoting_them(tmp_path):
    rows = made_up_posts(4)
    assert inspect(write_csv(tmp_path / "a.csv", rows))["warnings"] == []
    rows += [
        ["person001", "I was diagnosed with depression, wombat", "depression"],
        ["person000", "the same wombat words in both places", "control"],
        ["person002", "The same wombat words in both places", "control"],
        ["PERSON002", "hello", "control"],
    ]
    path = write_csv(tmp_path / "a.csv", rows)
    ids, disclosure, shared = inspect(path)["warnings"]
    assert "0 of 2 in control, 1 of 2 in depression" in disclosure
    assert "(2 users in all)" in shared
    assert "letter case" in ids
    assert "wombat" not in str(inspect(path))

    without = inspect(path, remove_disclosures=True)
    assert (without["posts"], without["dropped"]) == (11, {"posts with a self-disclosure": 1})
    assert without["warnings"] == [ids, shared]


def test_synthetic_users_are_repeatable_named_and_skewed():
    source = generate_users(300)
    lengths = sorted(map(len, source.posts.values()))
    assert source == generate_users(300)
    assert all(user.startswith("synthetic-") for user in source.posts)
    assert lengths[-1] > 5 * lengths[150]
