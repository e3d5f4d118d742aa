"""Posts that were removed, that hold a broken character, or that are far too long."""

import gzip
import json

import pytest

import fedmental
from fedmental.config.settings import DataSettings
from fedmental.data.posts import loading
from fedmental.errors import InputError
from tests.support import made_up_posts, write_csv


@pytest.mark.parametrize("columns", ["body", ["title", "body"], ["body", "title"]])
def test_nothing_is_left_of_a_removed_post(tmp_path, columns):
    marks = ["[removed]", "[Deleted]", "[ Removed by Reddit ]", "\\[removed\\]", "deleted"]
    rows = [["author", "label", "title", "body"]]
    rows += [[f"u{n}", ("control", "depression")[n % 2], "a", "I removed it"] for n in range(10)]
    rows += [["u1", "depression", "gone", mark] for mark in marks]
    rows += [["u10", "depression", "gone", "[removed]"], ["u3", "depression", "b", "so [removed]"]]
    path = write_csv(tmp_path / "posts.csv", rows)
    corpus = loading.load_corpus(DataSettings(path=str(path), text_column=columns))
    words = {word for user in corpus.users for post in user.posts for word in post.split()}
    assert words - {"a", "b"} == {"I", "removed", "it", "so"}
    assert [user.id for user in corpus.silent] == ["u10"]
    assert any("(0 in control, 7 in depression)" in one for one in corpus.notes.warnings)


def test_an_empty_body_that_was_written_as_nan_leaves_the_title(tmp_path):
    rows = [[f"u{n}", ("control", "depression")[n % 2], "link", "nan"] for n in range(4)]
    path = write_csv(tmp_path / "posts.csv", [["author", "label", "title", "body"], *rows])
    corpus = loading.load_corpus(DataSettings(path=str(path), text_column=["title", "body"]))
    assert [user.posts for user in corpus.users] == [("link",)] * 4


@pytest.mark.parametrize("line", [2, 38, 1900])
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.jsonl", "a.json"])
def test_a_broken_character_is_named_by_its_line(tmp_path, name, line):
    header, *rows = made_up_posts(1000)
    lines = [",".join(row) + "\u00e9" for row in (header, *rows)]
    lines[0] = "\ufeff" + ",".join(header)
    if "json" in name:
        lines = [json.dumps(dict(zip(header, row, strict=True))) for row in rows]
    if name.endswith(".json"):
        lines = ["[", *(f"{one}," for one in lines[:-1]), lines[-1], "]"]
    encoded = [one.encode() + b"\xe9" * (at == line) for at, one in enumerate(lines, 1)]
    content = b"\r\n".join(encoded)
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    with pytest.raises(InputError, match=f"line {line}: a character"):
        fedmental.inspect(tmp_path / name)


def test_a_post_past_the_limit_is_refused(tmp_path):
    rows = made_up_posts()
    rows[3][1] = "a" * (loading.MAX_POST_CHARACTERS + 1)
    with pytest.raises(InputError, match="line 4: a post is longer than the limit"):
        loading.load_corpus(DataSettings(path=str(write_csv(tmp_path / "posts.csv", rows))))
