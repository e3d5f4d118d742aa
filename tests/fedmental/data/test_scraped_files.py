"""Posts as scrapers, notebooks and spreadsheets write them."""

import json

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from fedmental import InputError, inspect
from tests.fedmental.data.test_tables import read, write_workbook
from tests.support import made_up_posts, write_csv

HEADER, *ROWS = made_up_posts(12)
POST = st.text("ab \"',;[]é", min_size=1, max_size=12).map(lambda text: f"{text.strip()}z")
HISTORIES = st.lists(st.lists(POST, min_size=1, max_size=4), min_size=2, max_size=6)


def people(histories):
    return {
        f"user{number}": (("control", "depression")[number % 2], tuple(posts))
        for number, posts in enumerate(histories)
    }


def rows_of(users):
    return [[user, post, label] for user, (label, posts) in users.items() for post in posts]


def size(path, **options):
    summary = inspect(path, **options)
    return summary["users"], summary["posts"]


def write_unquoted(path, rows):
    path.write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")
    return path


def test_a_quotation_mark_in_an_unquoted_tsv_swallows_nobody(tmp_path):
    rows = [list(row) for row in ROWS]
    rows[2][1] = f'"{rows[2][1]}'
    rows[15][1] += '"'
    path = write_unquoted(tmp_path / "posts.tsv", [HEADER, *rows])
    assert size(path) == (12, 24)
    assert read(path)["person001"][1][0] == rows[2][1]


@given(HISTORIES, st.data())
def test_unquoted_tsv_keeps_every_post(tmp_path_factory, histories, data):
    ending = st.sampled_from(["", '"'])
    users = people([[post + data.draw(ending) for post in posts] for posts in histories])
    found = read(write_unquoted(tmp_path_factory.mktemp("t") / "a.tsv", [HEADER, *rows_of(users)]))

    def without_quotes(users):
        """A post that is wholly in quotation marks reads the same in both kinds of file."""
        return {
            user: (label, [post.replace('"', "").strip() for post in posts])
            for user, (label, posts) in users.items()
        }

    assert without_quotes(found) == without_quotes(users)


@pytest.mark.parametrize("form", ["{:.5E}", "{:.14e}", "{:.0f}.0"])
@settings(max_examples=5)
@given(st.lists(st.integers(10**17, 10**19), min_size=12, max_size=12, unique=True))
def test_rounded_ids_are_refused_and_whole_ones_read(tmp_path_factory, form, numbers):
    assume(any(number % 1000 for number in numbers))
    path = tmp_path_factory.mktemp("t") / "posts.csv"

    def write(form):
        rows = ([form.format(numbers[at // 2]), *row[1:]] for at, row in enumerate(ROWS))
        return write_csv(path, [HEADER, *rows])

    assert size(write("{}")) == (12, 24)
    with pytest.raises(InputError, match=r"line 2: .*rounded number"):
        inspect(write(form))


def test_a_stray_id_that_a_spreadsheet_took_for_a_number_is_read_unless_rows_share_it(tmp_path):
    def write(*strays):
        rows = [[f"u{at}x", *ROWS[at % len(ROWS)][1:]] for at in range(150)]
        rows += [[stray, *ROWS[0][1:]] for stray in strays]
        return write_csv(tmp_path / "posts.csv", [HEADER, *rows])

    assert size(write("1.20E+04")) == (151, 151)
    for strays in (["1.20E+04", "1.20E+04"], ["1.20E+04", "7.10E+09"]):
        with pytest.raises(InputError, match=r"line 152: .*rounded number"):
            inspect(write(*strays))


def test_ids_whose_last_digits_a_spreadsheet_zeroed_are_refused(tmp_path):
    rows = [[f"{123456789012345 + at // 2}0000", *row[1:]] for at, row in enumerate(ROWS)]
    with pytest.raises(InputError, match="rounded number"):
        inspect(write_csv(tmp_path / "posts.csv", [HEADER, *rows]))


NOBODY = ["[deleted]", "[Removed]", "None", "nan", "null", "#N/A", "#NAME?", "<NA>", "-", "unknown"]


@settings(max_examples=15)
@given(HISTORIES, st.lists(st.sampled_from(NOBODY), min_size=1, max_size=6), st.randoms())
def test_placeholders_are_dropped_and_counted(tmp_path_factory, histories, nobody, generator):
    rows = rows_of(people(histories))
    for name in nobody:
        row = [name, "whose?", generator.choice(["control", "depression"])]
        rows.insert(generator.randrange(len(rows)), row)
    path = write_csv(tmp_path_factory.mktemp("t") / "posts.csv", [HEADER, *rows])
    assert read(path) == people(histories)
    dropped = inspect(path)["dropped"]
    assert [count for what, count in dropped.items() if "placeholder" in what] == [len(nobody)]


@settings(max_examples=8)
@given(st.sets(st.integers(0, 7), min_size=1))
def test_users_with_two_labels_are_refused_unnamed_or_dropped(tmp_path_factory, both):
    again = [
        [f"person{number:03d}", "again", ("depression", "control")[number % 2]] for number in both
    ]
    path = write_csv(tmp_path_factory.mktemp("t") / "posts.csv", [HEADER, *ROWS, *again])
    with pytest.raises(InputError, match="conflicting_labels drop") as error:
        inspect(path)
    assert "person0" not in str(error.value)
    summary = inspect(path, conflicting_labels="drop")
    assert summary["users"] == 12 - len(both)
    assert list(summary["dropped"].values()) == [len(both)]


def test_a_row_a_user_warns_of_repeated_authors(tmp_path):
    path = write_csv(tmp_path / "posts.csv", [["author", "selftext", "label"], *ROWS])
    summary = inspect(path, row_per_user=True)
    assert summary["users"] == 24
    assert any("12 authors have several rows" in warning for warning in summary["warnings"])


def test_a_repeated_header_can_be_chosen(tmp_path):
    rows = [[*HEADER, "text"], *([*row, f"second {row[1]}"] for row in ROWS)]
    path = write_csv(tmp_path / "posts.csv", rows)
    assert read(path, text_column="text (2)")["person000"][1][0] == f"second {ROWS[0][1]}"
    with pytest.raises(InputError, match=r"text \(2\)"):
        inspect(path)


PRINTED = {
    "list": str,
    "numpy": lambda posts: np.array2string(np.array(posts), max_line_width=20),
    "numpy repr": lambda posts: repr(np.array(posts)),
    "objects": lambda posts: repr(np.array(posts, dtype=object)),
    "numpy scalars": lambda posts: str(list(np.array(posts))),
}


@pytest.mark.parametrize("printer", PRINTED)
@given(HISTORIES)
def test_lists_as_numpy_prints_them(tmp_path_factory, printer, histories):
    users = people(histories)
    rows = [[user, PRINTED[printer](list(posts)), label] for user, (label, posts) in users.items()]
    assert read(write_csv(tmp_path_factory.mktemp("t") / "posts.csv", [HEADER, *rows])) == users


def test_a_pandas_series_is_read_and_a_shortened_list_refused(tmp_path):
    series = "0    first post\n1        second\nName: text, dtype: object"
    rows = [HEADER, ["a", series, "control"], ["b", "only", "depression"]]
    assert read(write_csv(tmp_path / "posts.csv", rows))["a"][1] == ("first post", "second")
    rows[1][1] = str(np.array(["post"] * 2000))
    with pytest.raises(InputError, match=r"line 2: .*shortened"):
        inspect(write_csv(tmp_path / "posts.csv", rows))


def test_a_workbooks_escaped_line_break_is_one(tmp_path):
    rows = [HEADER, ["a", "one_x000D_\ntwo", "control"], ["b", "three", "depression"]]
    (post,) = read(write_workbook(tmp_path / "posts.xlsx", posts=rows))["a"][1]
    assert post.splitlines() == ["one", "two"]


def test_a_sheet_that_is_not_read_is_named(tmp_path):
    second = [["Author", "Message", "Group"], *ROWS[12:]]
    path = write_workbook(tmp_path / "posts.xlsx", spring=[HEADER, *ROWS[:12]], autumn=second)
    assert any("autumn" in warning for warning in inspect(path, sheet="spring")["warnings"])


def test_a_file_that_is_not_read_is_named(tmp_path):
    write_csv(tmp_path / "a.csv", [HEADER, *ROWS])
    (tmp_path / "notes.docx").write_bytes(b"notes")
    assert any("notes.docx" in warning for warning in inspect(tmp_path)["warnings"])


def test_plus_and_minus_are_two_classes(tmp_path):
    rows = [[*row[:2], "+" if row[2] == "depression" else "-"] for row in ROWS]
    summary = inspect(write_csv(tmp_path / "posts.csv", [HEADER, *rows]))
    assert (summary["labels"], summary["at_risk"]) == ({"+": 6, "-": 6}, ["+"])


@given(HISTORIES, st.sampled_from([None, 2]), st.booleans())
def test_json_arrays(tmp_path_factory, histories, indent, is_wrapped):
    records = [dict(zip(HEADER, row, strict=True)) for row in rows_of(people(histories))]
    path = tmp_path_factory.mktemp("t") / "posts.json"
    path.write_text(json.dumps({"data": records} if is_wrapped else records, indent=indent))
    assert read(path) == people(histories)


@given(HISTORIES, st.booleans())
def test_a_file_a_user(tmp_path_factory, histories, has_user_column):
    folder, users = tmp_path_factory.mktemp("t"), people(histories)
    for user in users:
        rows = [HEADER, *rows_of({user: users[user]})]
        write_csv(folder / f"{user}.csv", [row if has_user_column else row[1:] for row in rows])
    assert read(folder) == users
