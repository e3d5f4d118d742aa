"""A reader from outside the packages."""

import json
from pathlib import Path

import numpy as np
import pytest

import fedmental
from fedmental import InputError
from fedmental.data.posts import loading as corpus_cache
from tests.support import made_up_posts, read_csv, write_csv


class Parts:
    """A folder with a JSON file a row."""

    def __init__(self, pattern="*.json"):
        self.pattern = pattern

    def read(self, path):
        for file in sorted(path.glob(self.pattern)):
            yield json.loads(file.read_text())


def write_parts(folder, table):
    folder.mkdir()
    for number, row in enumerate(read_csv(table)):
        (folder / f"{number:04d}.json").write_text(json.dumps(row))
    return folder


def giving(*rows):
    class Giving:
        def read(self, path):
            for row in rows:
                if isinstance(row, Exception):
                    raise row
                yield row

    return Giving


@pytest.fixture
def table(tmp_path):
    return write_csv(tmp_path / "posts.csv", made_up_posts(60))


def test_rows_are_read_as_the_same_table_is(table, tmp_path):
    reader = {"class_path": f"{__name__}.Parts", "init_args": {"pattern": "0*"}}
    own = fedmental.inspect(write_parts(tmp_path / "parts", table), reader=reader)
    named_by_path = {"sources": None, "sites": None}
    assert own | named_by_path == fedmental.inspect(table) | named_by_path


def test_a_survey_is_recognised_in_a_readers_rows(four_surveys, tmp_path):
    table = Path(four_surveys["sd"])
    own = fedmental.inspect(write_parts(tmp_path / "parts", table), reader=Parts)
    assert own["outcomes"] == fedmental.inspect(table)["outcomes"]


ROW = {"user_id": "a", "text": "secret", "label": "control"}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([], "gave no rows"),
        ([ROW, ("b", "secret")], "row 2: .* gave a tuple"),
        ([ROW | {"text": b"secret"}], "row 1: .* the type bytes"),
        ([ROW, ValueError("secret")], r"ValueError at test_readers.py, line \d+"),
        ([ROW, ROW | {"user_id": np.nan}], "row 2: a post has no user id"),
        ([ROW, ROW | {"label": "depression"}], "row 2"),
    ],
)
def test_bad_rows_are_refused_and_not_quoted(table, rows, cause):
    with pytest.raises(InputError, match=cause) as caught:
        fedmental.inspect(table, reader=giving(*rows))
    assert "secret" not in str(caught.value)


def test_an_edited_reader_is_not_served_its_old_rows(table, tmp_path, monkeypatch):
    monkeypatch.setattr(corpus_cache, "LEAST_BYTES", 0)
    parts = write_parts(tmp_path / "parts", table)
    assert fedmental.inspect(parts, reader=Parts)["users"] == 60
    monkeypatch.setattr(Parts, "read", lambda self, path: read_csv(table)[:20])
    assert fedmental.inspect(parts, reader=Parts)["users"] == 10


def test_a_reader_needs_a_path(small_run):
    with pytest.raises(InputError, match="nothing to read"):
        small_run("posts/fedavg", {"data.reader": Parts})


@pytest.mark.slow
def test_posts_are_run_predicted_and_audited(small_run, table, tmp_path):
    parts = write_parts(tmp_path / "parts", table)
    private = {"features.encoder": None, "federation.rounds": 2}
    out, _ = small_run("posts/dp", private | {"data.path": parts, "data.reader": Parts})
    assert fedmental.predict(out, parts) == fedmental.predict(out, table, {"data.reader": None})
    assert 0 < fedmental.audit(out)["sensitivity_ratio"] < 1.001


@pytest.mark.slow
def test_a_survey_is_run_predicted_and_audited(survey_run, four_surveys, tmp_path):
    table = Path(four_surveys["sd"])
    parts = write_parts(tmp_path / "parts", table)
    own = {"data.path": parts, "data.reader": Parts, "privacy.epsilon": 8, "trainer.epochs": 1}
    out, _ = survey_run("surveys/ft-transformer", own | {"prompts.model": None})
    assert fedmental.predict(out, parts) == fedmental.predict(out, table, {"data.reader": None})
    assert 0 < fedmental.audit(out)["sensitivity_ratio"] < 1.001
