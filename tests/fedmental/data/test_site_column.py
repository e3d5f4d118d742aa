import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedmental
from fedmental import InputError
from fedmental.config.settings import DataSettings
from fedmental.data import sites
from fedmental.data.inspection import format_summary
from fedmental.data.posts import loading
from fedmental.data.posts import loading as corpus_cache
from fedmental.data.posts.loading import load_corpus
from fedmental.data.sites import SiteNames, site_key
from tests.support import made_up_posts, write_csv


def posts(path, cells):
    """A user for each cell, with two rows."""
    header, *rows = made_up_posts(len(cells), prefix=path.stem)
    rows = [[*row, cells[number // 2]] for number, row in enumerate(rows)]
    return str(write_csv(path, [[*header, "Clinic"], *rows]))


def corpus(path, site_column="clinic"):
    return load_corpus(DataSettings(path=path, site_column=site_column))


def test_spellings_are_one_site_across_files_and_leave_the_checksum_alone(tmp_path):
    paths = [
        posts(tmp_path / "a.csv", ["St Ann", "7", "st  ann", "ST ANN"]),
        posts(tmp_path / "b.csv", ["7.0", "07"]),
    ]
    summary = fedmental.inspect(paths, site_column="clinic")
    assert summary["sites"] == {
        "7": {"people": 3, "labels": {"control": 1, "depression": 2}},
        "St Ann": {"people": 3, "labels": {"control": 2, "depression": 1}},
    }
    assert "Site 7: 3 people; control 1, depression 2" in format_summary(summary)
    assert list(fedmental.inspect(paths)["sites"]) == ["a.csv", "b.csv"]
    assert corpus(paths).checksum == corpus(paths, None).checksum


@given(st.permutations(["North", "north ", "NORTH", "1", "1.0", "1,0", "10", "No rth"]))
def test_no_order_of_the_rows_changes_who_is_together(cells):
    names = SiteNames()
    found = {names.of(cell, "here") for cell in cells}
    assert sorted(map(site_key, found)) == ["1", "10", "no rth", "north"]


@pytest.mark.parametrize(
    ("cells", "column", "cause"),
    [
        (["a", ""], "clinic", "line 4: the site is blank"),
        (["a", "quokka " * 20], "clinic", "line 4: these are not sites"),
        (["a", "b", "c"], "clinic", "line 6: these are not sites"),
        (["a", "b"], "ward", "no column named 'ward'.*--data.site_column"),
        (["a", "b"], "label", "is also the user, text or label"),
    ],
)
def test_an_unfit_site_is_refused(tmp_path, monkeypatch, cells, column, cause):
    monkeypatch.setattr(sites, "MAX_SITES", 2)
    with pytest.raises(InputError, match=cause) as error:
        corpus(posts(tmp_path / "a.csv", cells), column)
    assert "quokka" not in str(error.value)


def test_one_user_at_two_sites_is_refused(tmp_path):
    rows = [["user", "text", "label", "clinic"], ["u", "x", 0, "a"], ["u", "y", 0, "b"]]
    with pytest.raises(InputError, match=r"line 3: this id is at another site at .*line 2"):
        corpus(str(write_csv(tmp_path / "a.csv", rows)))


def test_data_without_columns_refuses_it(tmp_path):
    for label in ("positive", "negative"):
        (tmp_path / "labeled" / label / "data" / "timeline").mkdir(parents=True)
    with pytest.raises(InputError, match=r"no columns. Leave out --data.site_column"):
        corpus(str(tmp_path))
    with pytest.raises(InputError, match="synthetic data has no sites"):
        corpus(None)


def test_sites_survive_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus_cache, "LEAST_BYTES", 0)
    path = posts(tmp_path / "a.csv", ["a", "b"])
    corpus(path)
    monkeypatch.setattr(loading, "read_sources", None)
    assert [user.site for user in corpus(path).users] == ["a", "b"]
