import bz2
import gzip
import hashlib
import json
import lzma
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedmental import InputError, inspect
from fedmental.config.settings import DataSettings
from fedmental.data import files
from fedmental.data.posts.loading import load_corpus
from tests.support import write_csv

HEADER = ["user_id", "text", "label"]
ROWS = [
    ["007", 'Said "no", twice; then\nleft', "control"],
    ["8", "café au lait", "depression"],
    ["007", "NA", "control"],
    ["NA", "a | b\tc", "depression"],
]
EXPECTED = {
    "007": ("control", ('Said "no", twice; then\nleft', "NA")),
    "8": ("depression", ("café au lait",)),
    "NA": ("depression", ("a | b\tc",)),
}


def read(path, **options):
    corpus = load_corpus(DataSettings(path=str(path), clean=False, **options))
    return {user.id: (user.label, user.posts) for user in corpus.users}


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


@pytest.fixture
def clean_csv(tmp_path):
    return write_csv(tmp_path / "clean" / "posts.csv", [HEADER, *ROWS])


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|"])
@pytest.mark.parametrize(
    "rows",
    [
        [HEADER, *ROWS],
        [["Posts, as exported; text and label"], [], HEADER, *ROWS],
        [HEADER, [], ROWS[0], ["", "", ""], *ROWS[1:], []],
        [HEADER, *ROWS[:2], HEADER, *ROWS[2:]],
        [["User ID ", "TEXT", " Label"], *([u + " ", t, label.upper()] for u, t, label in ROWS)],
        [["", "class", "id", "tweet", "author", ""], *([9, c, 1, t, u, ""] for u, t, c in ROWS)],
        [HEADER, ROWS[0], ROWS[1], ROWS[2][:2], ROWS[3]],
        [["", *row, ""] for row in [HEADER, *ROWS]],
        [HEADER, ROWS[0], ["8", "cafe\u0301 au lait", "depression"], *ROWS[2:]],
    ],
    ids=[
        "clean",
        "title",
        "gaps",
        "two-headers",
        "case",
        "other-names",
        "label-once",
        "margins",
        "nfd",
    ],
)
def test_tables_as_people_save_them(rows, delimiter, tmp_path):
    assert read(write_csv(tmp_path / "posts.txt", rows, delimiter=delimiter)) == EXPECTED


def test_a_label_is_the_same_in_any_number_format_and_a_spreadsheet_error_is_none(tmp_path):
    labels = ["1", "1.0", "1,00", "1e+00", "\uff11", "0", "#DIV/0!"]
    rows = [[f"u{number}", "words", label] for number, label in enumerate(labels)]
    summary = inspect(write_csv(tmp_path / "posts.csv", [HEADER, *rows]))
    assert summary["labels"] == {"0": 1, "1": 5}
    assert summary["dropped"] == {"users with no label": 1}


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_compressed(module, clean_csv, tmp_path):
    path = tmp_path / {gzip: "a.csv.gz", bz2: "a.csv.bz2", lzma: "A.CSV.XZ"}[module]
    path.write_bytes(module.compress(clean_csv.read_bytes()))
    assert read(path) == EXPECTED
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(InputError, match="cannot be read"):
        read(path)


def test_zip_holds_one_table(clean_csv, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(clean_csv, "export/posts.csv")
        archive.writestr("__MACOSX/._posts.csv", "")
    assert read(tmp_path / "a.zip") == EXPECTED
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.write(clean_csv, "more.csv")
    with pytest.raises(InputError, match="holds 2 files"):
        read(tmp_path / "a.zip")


def test_json_lines_parquet_and_a_folder(clean_csv, tmp_path):
    records = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
    (tmp_path / "a.jsonl").write_text("\n\n".join(map(json.dumps, records)))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "a.parquet")
    assert read(tmp_path / "a.jsonl") == read(tmp_path / "a.parquet") == EXPECTED
    assert read(clean_csv.parent) == EXPECTED


def test_workbooks(tmp_path):
    table = [["Title"], [], HEADER, *ROWS]
    assert read(write_workbook(tmp_path / "a.xlsx", About=[["x", "y"]], Data=table)) == EXPECTED
    two = write_workbook(tmp_path / "b.xlsx", Old=table[:5], New=table)
    with pytest.raises(InputError, match=r"--data.sheet.*Old, New"):
        read(two)
    assert read(two, sheet="new") == EXPECTED


def test_encodings(clean_csv, tmp_path):
    path, text = tmp_path / "a.csv", clean_csv.read_bytes().decode()
    path.write_bytes(text.encode("utf-8-sig"))
    assert read(path) == EXPECTED
    for encoding in ("cp1252", "utf-16", "utf-16-le"):
        path.write_bytes(text.encode(encoding))
        with pytest.raises(InputError, match=r"--data.encoding"):
            read(path)
        assert read(path, encoding=encoding) == EXPECTED


@pytest.mark.parametrize("as_text", [repr, json.dumps])
def test_a_row_a_user(as_text, tmp_path):
    rows = [[user, as_text(list(posts)), label] for user, (label, posts) in EXPECTED.items()]
    assert read(write_csv(tmp_path / "a.csv", [["User", "Post", "Label"], *rows])) == EXPECTED


def test_long_numeric_ids_stay_apart(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text(
        '{"user": 12345678901234567890, "posts": ["a", "b"], "label": 1.0}\n'
        '{"user": 12345678901234567891, "posts": ["c"], "label": 0}\n'
    )
    assert read(path) == {
        "12345678901234567890": ("1", ("a", "b")),
        "12345678901234567891": ("0", ("c",)),
    }
    with pytest.raises(InputError, match="row 2: the user id was stored as a rounded number"):
        read(write_workbook(tmp_path / "a.xlsx", Data=[HEADER, [1.2345678901234568e19, "a", 1]]))


def test_a_list_cut_by_a_spreadsheet_keeps_its_posts(tmp_path):
    cut = repr(["first", "long " * 7000])[:32_759]
    rows = [HEADER, ["a", cut, "Attempt"], ["b", "['sic'] he wrote", "Supportive"]]
    path = write_csv(tmp_path / "a.csv", rows)
    assert read(path)["a"][1][0] == "first"
    assert read(path)["b"][1] == ("['sic'] he wrote",)
    assert inspect(path)["posts"] == 3
    assert list(inspect(path)["dropped"].values()) == [1]


def test_columns_by_option(tmp_path):
    rows = [["who", "head", "rest", "arm"], ["a", "x", "y", "yes"], ["b", "", "z", "no"]]
    path = write_csv(tmp_path / "a.csv", rows)
    options = {"text_column": ["head", "rest"], "label_column": "Arm"}
    assert read(path, user_column="who", **options) == {
        "a": ("yes", ("x\ny",)),
        "b": ("no", ("z",)),
    }
    assert list(read(path, row_per_user=True, **options)) == ["line-2", "line-3"]


def test_everything_left_out_is_counted(tmp_path):
    extra = [["8", " ", "depression"], ["mute", "", "control"], ["unrated", "hello", "N/A"]]
    assert inspect(write_csv(tmp_path / "a.csv", [["Title"], HEADER, *ROWS, *extra]))[
        "dropped"
    ] == {
        "rows above the header": 1,
        "rows with no text": 2,
        "users with no label": 1,
        "users with no posts": 1,
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("user,text,label\n", "no user has both a post and a label"),
        ("user,words,label\na,SECRET,1", r"no text column among user, words, label.*text_column"),
        ("text,label\nSECRET,1", r"no user column.*row_per_user"),
        ("a,my SECRET post,1\nb,another SECRET,0", "header row missing"),
        ("a,SECRET,1\nb,SECRET,0", "no text column"),
        ("user,text,body,label\na,SECRET,x,1", r"more than one column could be the text"),
        ("user,text,label\na,SECRET,1\nb,x,0\na,y,0", r"line 4: this user has two labels.*line 2"),
        ("user,text,label\na,SECRET,1\nb,x,1", "single class"),
        ("user,text,label\na,SECRET, unquoted,1", "line 2: more cells"),
        ('user,text,label\na,x,0\nb,"SECRET,1\nc,y,0', "line 3: a quotation mark is unclosed"),
        ("user,text,label\na,x,0\n,SECRET,1", "line 3: a post has no user id"),
        ("user,label,text\na," + "SECRET " * 20 + ",1", "these are not labels"),
    ],
)
def test_bad_tables_get_a_message_that_quotes_no_post(content, message, tmp_path):
    (tmp_path / "bad.csv").write_text(content)
    with pytest.raises(InputError, match=message) as error:
        read(tmp_path / "bad.csv")
    assert "bad.csv" in str(error.value)
    assert "SECRET" not in str(error.value)


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.jsonl", "a.zip", "a.csv.gz", "a.xls"])
def test_a_file_that_is_not_what_its_name_says(name, clean_csv):
    with pytest.raises(InputError, match=name):
        read(clean_csv.rename(clean_csv.with_name(name)))


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_LINE_CHARACTERS"])
def test_limits_also_hold_after_decompression(limit, tmp_path, monkeypatch):
    path = tmp_path / "a.csv.gz"
    path.write_bytes(gzip.compress(b"user,text,label\na," + b"x" * 5000 + b",1\nb,y,0\n"))
    assert len(read(path)) == 2
    monkeypatch.setattr(files, limit, 1000)
    with pytest.raises(InputError, match="than the limit"):
        read(path)


def test_a_file_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    with (path := tmp_path / "a.csv").open("wb") as file:
        file.truncate(files.MAX_FILE_BYTES + 1)

    def digest(file, name):
        assert file.name != str(path)
        return hashlib.new(name)

    monkeypatch.setattr(hashlib, "file_digest", digest)
    with pytest.raises(InputError, match="limit of 8 GiB"):
        read(path)


@given(
    posts=st.lists(
        st.text("ab ,;|\t\n\r\"'é", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=5
    ),
    delimiter=st.sampled_from(",;\t|"),
)
def test_any_text_survives_any_separator(posts, delimiter, tmp_path_factory):
    rows = [HEADER, *(["a", post, "1"] for post in posts), ["b", "x", "0"]]
    path = write_csv(tmp_path_factory.mktemp("table") / "a.csv", rows, delimiter=delimiter)
    assert read(path)["a"][1] == tuple(posts)
