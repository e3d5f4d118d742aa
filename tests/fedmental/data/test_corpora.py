"""The distributed layouts, on made-up fixtures, and the real C-SSRS where it is at hand."""

import gzip
import json
import tarfile

import pytest

from fedmental import InputError, inspect
from fedmental.config.settings import DataSettings
from fedmental.data.posts.loading import load_corpus
from tests.support import made_up_posts, write_csv


def histories(path, **options):
    corpus = load_corpus(DataSettings(path=str(path), **options))
    return {user.id: (user.label, user.posts) for user in corpus.users}


def write_tweets(path, *texts, pack=bytes):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pack("".join(json.dumps({"text": text}) + "\n" for text in texts).encode()))
    return path


@pytest.fixture
def clpsych(tmp_path):
    folder = tmp_path / "clpsych"
    conditions = {"a": "depression", "b": "control", "c": "control", "d": "ptsd", "e": "control"}
    rows = [["anonymized_screen_name", "condition"], *conditions.items()]
    write_csv(folder / "anonymized_user_info_by_chunk_training.csv", rows)
    write_tweets(folder / "deep" / "er" / "a.tweets", "one", "two")
    write_tweets(folder / "b.tweets.gz", "three", pack=gzip.compress)
    write_tweets(folder / "d.tweets", "skipped")
    with tarfile.open(folder / "0.tgz", "w:gz") as archive:
        archive.add(write_tweets(tmp_path / "c", "four", pack=gzip.compress), "0/c.tweets.gz")
        archive.add(folder / "deep" / "er" / "a.tweets", "0/a.tweets")
    return folder


@pytest.fixture
def umd(tmp_path):
    folder = tmp_path / "umd"
    for labels, posts, column, users in [
        ("crowd/train/crowd_train", "shared_task_posts", "label", {"1": "a", "-2": "", "3": "c"}),
        ("crowd/test/crowd_test", "shared_task_posts_test", "raw_label", {"4": "b"}),
        ("expert/expert", "expert_posts", "label", {"5": "d"}),
    ]:
        path = write_csv(folder / f"{labels}.csv", [["user_id", column], *users.items()])
        header = ["post_id", "user_id", "timestamp", "subreddit", "post_title", "post_body"]
        rows = [
            [f"p{user}", user, 0, "r", "title", "" if user == "4" else "body"] for user in users
        ]
        write_csv(path.with_name(f"{posts}.csv"), [header, *rows])
    return folder


@pytest.fixture
def mtld(tmp_path):
    labelled = tmp_path / "mtld" / "labeled"
    write_tweets(labelled / "positive/data/timeline/ann_1created_at10.json", "later")
    write_tweets(labelled / "positive/data/timeline/ann_1created_at9.json", "earlier")
    write_tweets(labelled / "positive/data/tweet/1.json", "I was diagnosed with depression")
    write_tweets(labelled / "negative/data/timeline/bocreated_at1.json", "fine")
    return labelled.parent


def test_clpsych(clpsych):
    assert histories(clpsych) == {
        "a": ("depression", ("one", "two")),
        "b": ("control", ("three",)),
        "c": ("control", ("four",)),
    }
    assert inspect(clpsych)["dropped"] == {
        "second copies of a timeline": 1,
        "users with another condition, such as PTSD": 1,
        "users with no posts": 1,
    }


def test_umd(umd):
    assert histories(umd) == {
        "1": ("control", ("title body",)),
        "3": ("treatment", ("title body",)),
        "4": ("control", ("title",)),
        "5": ("treatment", ("title body",)),
    }
    assert inspect(umd)["dropped"] == {"users with no label": 1}
    assert inspect(umd, classes="all")["labels"] == {"a": 1, "b": 1, "c": 1, "d": 1}
    (umd / "expert" / "expert_posts.csv").unlink()
    with pytest.raises(InputError, match=r"expert_posts\.csv: cannot be read"):
        inspect(umd)


def test_mtld_never_reads_the_diagnosis(mtld):
    assert histories(mtld) == {
        "ann_1": ("positive", ("earlier", "later")),
        "bo": ("negative", ("fine",)),
    }


def test_corpora_with_different_label_names_merge(clpsych, mtld, tmp_path):
    table = write_csv(tmp_path / "table.csv", made_up_posts(4, ("0", "1")))
    summary = inspect([clpsych, mtld, table])
    assert summary["labels"] == {"control": 5, "treatment": 4}
    assert [(one["name"], one["users"]) for one in summary["sources"]] == [
        ("clpsych", 3),
        ("mtld", 2),
        ("table.csv", 4),
    ]


def test_a_file_for_each_class_merges(tmp_path):
    paths = [
        write_csv(tmp_path / label / "posts.csv", made_up_posts(3, (label,), label))
        for label in ("control", "depression")
    ]
    summary = inspect(paths)
    assert (summary["labels"], summary["at_risk"]) == (
        {"control": 3, "depression": 3},
        ["depression"],
    )
    assert summary["sources"][0]["name"] == "control/posts.csv"
    with pytest.raises(InputError, match="same corpus twice"):
        inspect([paths[0], paths[0]])


@pytest.mark.parametrize(
    ("labels", "options", "classes", "at_risk"),
    [
        (("0", "1"), {}, ["0", "1"], ["1"]),
        (("Not depressed", "Depressed"), {}, ["depressed", "not depressed"], ["depressed"]),
        (("control", "insomnia"), {}, ["control", "insomnia"], ["insomnia"]),
        (("1", "2"), {}, ["1", "2"], []),
        (("red", "green"), {"at_risk": "Red"}, ["green", "red"], ["red"]),
        (("x", "y", "z"), {}, ["x", "y", "z"], []),
        (("x", "y", "z"), {"at_risk": ["y", "z"]}, ["control", "treatment"], ["treatment"]),
        (("Supportive", "Indicator", "Attempt"), {}, ["control", "treatment"], ["treatment"]),
        (("Indicator", "Attempt"), {"classes": "all"}, ["attempt", "indicator"], ["attempt"]),
    ],
)
def test_classes_and_which_are_at_risk(labels, options, classes, at_risk, tmp_path):
    summary = inspect(write_csv(tmp_path / "a.csv", made_up_posts(6, labels)), **options)
    assert (list(summary["labels"]), summary["at_risk"]) == (classes, at_risk)
    assert any("--data.at_risk" in warning for warning in summary["warnings"]) == (not at_risk)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"classes": "binary"}, "cannot tell which"), ({"at_risk": "w"}, "no user has the label 'w'")],
)
def test_the_at_risk_class_is_never_guessed(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        inspect(write_csv(tmp_path / "a.csv", made_up_posts(6, ("x", "y", "z"))), **options)


def test_real_cssrs(real_data):
    summary = inspect(real_data / "cssrs" / "500_Reddit_users_posts_labels.csv")
    assert (summary["users"], summary["posts"]) == (500, 9126)  # One more is only a placeholder.
    assert summary["labels"] == {"treatment": 293, "control": 207}
    assert list(summary["file_labels"].values()) == [45, 77, 171, 99, 108]
